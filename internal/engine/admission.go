package engine

import (
	"iter"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/observe/counters"
)

// This file decides which entries enter a transaction.

// frontier returns the first entry in the task's list that is not in the transaction.
func (t *task) frontier() *entry {
	if t.lastEntered != nil {
		return t.lastEntered.next
	}
	return t.head
}

// candidates yields the entries whose turn may have come. It follows the frontier as that moves.
func (t *task) candidates() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := t.frontier(); e != nil; e = e.next {
			if !yield(e) {
				return
			}
			if !e.entered {
				break
			}
		}
		for _, e := range t.offside {
			if !e.entered && !yield(e) {
				return
			}
		}
	}
}

// mayEnter reports whether a candidate has nothing left to wait for but, perhaps, a retry of its outputs.
func (t *task) mayEnter(e *entry) bool {
	if !e.released || e.open > 0 || !e.wanted() {
		return false
	}
	if e.parked == nil {
		return true
	}
	// Only below the commit, or it would be read from the source again.
	line := e.parked.line
	return line.entries[line.entered] == e && (e.parked.durable || e.offset < t.safe())
}

// writes returns what the entry is to write to Kafka. An output that went to a sink has no Node.
func (e *entry) writes() []output {
	switch {
	case e.letter != nil:
		return e.letter.writes
	case e.outcome == counters.Processed:
		return e.outputs
	}
	return nil // A record that is skipped or dead-lettered emits nothing.
}

// history is what earlier transactions have shown about an entry's writes.
func (e *entry) history() (suspect bool, due time.Time, cause *handlers.Failure) {
	writes := e.writes()
	for i := range writes {
		o := &writes[i]
		if suspect = suspect || o.suspect; o.trouble != nil && o.trouble.due.After(due) {
			due, cause = o.trouble.due, o.trouble.last
		}
	}
	return suspect, due, cause
}

// fill enters all that can enter. A suspect, whose write has failed before, gets a transaction to
// itself, and those take turns with the others. So however often it fails, the rest get through.
func (c *Core) fill() {
	x := c.txn
	if x.phase == idle && !x.trial && c.tryAlone(c.admitAll(false)) {
		return
	}
	if suspect := c.admitAll(true); x.phase == idle {
		c.tryAlone(suspect)
	} else if suspect != nil {
		x.phase = sealed
	}
}

func (c *Core) tryAlone(suspect *entry) bool {
	if suspect != nil {
		c.enter(suspect)
		c.txn.phase, c.txn.trial = sealed, true
	}
	return suspect != nil
}

// admitAll returns the suspect that has been due for longest. With others, it enters those that are none.
func (c *Core) admitAll(others bool) (first *entry) {
	var firstDue time.Time
	for i, turn := 0, c.txn.turn; i < len(c.tasks); i++ {
		t := c.tasks[(turn+i)%len(c.tasks)]
		for e := range t.candidates() {
			if !t.mayEnter(e) || !c.cleared(e) {
				continue
			}
			suspect, due, _ := e.history()
			switch {
			case !due.IsZero() && t.draining && due.After(t.patience):
				c.giveUp(e)
			case !due.IsZero() && !c.reached(due):
			case suspect:
				if first == nil || due.Before(firstDue) {
					first, firstDue = e, due
				}
			case others && !c.transactionFull():
				c.enter(e)
			}
		}
	}
	return first
}

// cleared reports whether the entry can still enter as it is, and otherwise gives it the work that it lacks.
func (c *Core) cleared(e *entry) bool {
	if e.skip != nil && e.outcome != counters.DeadLettered {
		c.post(e, newLetter(&c.cfg, e, e.skip), e.skip)
		return false
	}
	if !c.relocate(e) {
		return true
	}
	// The destination may be gone. Those behind wait for the same look-up, and not one each.
	for behind := e.next; behind != nil && behind.released; behind = behind.next {
		if behind.open == 0 {
			c.relocate(behind)
		}
	}
	return false
}

// relocate has the entry wait for those of its destinations that need a look-up, and reports whether any does.
func (c *Core) relocate(e *entry) bool {
	writes := e.writes()
	for i := 0; e.letter == nil && i < len(writes); i++ {
		if o := &writes[i]; o.Node != nil && !c.destinationOf(o).ready {
			e.open++
			c.enqueue(o)
		}
	}
	return e.open > 0
}

// giveUp stops a draining task at an entry that would make it wait too long.
func (c *Core) giveUp(e *entry) {
	if e.standsIn() {
		e.arrival = e.letter.entry.arrival
	}
	c.stopAt(e)
}

func (c *Core) enter(e *entry) {
	x, t := c.txn, e.task
	if x.phase == idle {
		c.begin()
	}
	x.entries, e.entered = append(x.entries, e), true
	x.bytes, t.outBytes, t.entered = x.bytes+e.held, t.outBytes-e.held, t.entered+1
	if e.parked != nil {
		e.parked.line.entered++
	} else if !e.standsIn() {
		t.lastEntered = e
	}
	writes := e.writes()
	for i := range writes {
		if o := &writes[i]; e.letter != nil {
			c.push(c.letterLane(o), o)
		} else if o.Node != nil {
			c.push(c.destinationOf(o).laneFor(o), o)
		}
	}
}

// leave undoes enter, which is only ever done for all entries at once.
func (e *entry) leave() {
	e.entered, e.task.entered, e.task.lastEntered = false, 0, nil
	if e.parked != nil {
		e.parked.line.entered = 0
	}
}

// hold charges a released entry for what it keeps until the commit. Outputs to sinks have their own charge.
func (c *Core) hold(e *entry) {
	t := e.task
	for i := range e.outputs {
		if o := &e.outputs[i]; o.Node.Sink == nil {
			e.held, o.charge = e.held+o.charge, 0
		}
	}
	if e.parked != nil {
		t.offside = append(t.offside, e)
	} else if len(e.outputs) == 0 {
		e.held += e.size
		t.outBytes += e.size
	}
}

// holdForSuspects holds up each task whose next write waits for a retry, and returns how many those are.
func (c *Core) holdForSuspects() (held int) {
	for _, t := range c.tasks {
		for e := range t.candidates() {
			if !e.released || e.open > 0 {
				continue
			}
			if _, _, cause := e.history(); cause != nil {
				t.heldBy = cause
				held++
			}
		}
	}
	return held
}

// hurrySuspects ends the waits for outages.
func (c *Core) hurrySuspects() {
	c.txn.due = time.Time{}
	for _, t := range c.tasks {
		for e := range t.candidates() {
			if !e.released {
				continue
			}
			for _, o := range e.writes() {
				if o.trouble != nil && o.trouble.last.Class == handlers.ClassOutage {
					o.trouble.due = time.Time{}
				}
			}
		}
	}
}

// starved reports whether records that wait for a sink's flush are taking the room of new ones.
func (c *Core) starved() bool {
	held := 0
	for _, t := range c.tasks {
		held += t.outBytes
	}
	return held >= c.cfg.BufferBytes/8 || slices.ContainsFunc(c.tasks, func(t *task) bool { return t.outBytes >= c.outputBudget() })
}
