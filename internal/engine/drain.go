package engine

import (
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/kafka"
)

// Partitions returns those that are assigned.
func (c *Core) Partitions() []kafka.Partition {
	partitions := make([]kafka.Partition, len(c.tasks))
	for i, t := range c.tasks {
		partitions[i] = t.partition
	}
	return partitions
}

// Drain cancels the callbacks of the partitions and starts no more. Outputs and letters on their way
// go on, but give up at any wait that would end after patience; a zero patience also cancels handlers.
func (c *Core) Drain(partitions []kafka.Partition, patience time.Time) {
	for _, partition := range partitions {
		if t := c.byName[partition]; t != nil {
			t.draining, t.patience = true, patience
			t.interrupt()
		}
	}
	for _, r := range c.rulings {
		if patience.IsZero() && slices.ContainsFunc(r.outputs, func(o *output) bool { return o.entry.task.draining }) {
			r.cancel()
		}
	}
}

// giveUpWaits stops each draining task at the first record that would make it wait too long.
func (c *Core) giveUpWaits() {
	if !slices.ContainsFunc(c.tasks, func(t *task) bool { return t.draining }) {
		return
	}
	impatient := func(e *entry, due time.Time) bool { return e.task.draining && due.After(e.task.patience) }
	for q := range c.queues() {
		if q.busy > 0 || q.fixed || len(q.outputs) == 0 || q.heldBy() == nil {
			continue
		}
		for _, o := range q.outputs {
			if o.entry.wanted() && impatient(o.entry, q.dueAt()) {
				c.stopAt(o.entry)
			}
		}
	}
	if b := &c.letters; b.busy == 0 && b.cause != nil {
		c.removeLetters(func(_ int, p *posted) bool {
			if !impatient(p.entry, b.due) {
				return false
			}
			c.stopAt(p.entry)
			return true
		})
	}
}

// Unconfirmed counts the outputs, letters and callbacks of draining partitions that are still in
// progress, as of the last Step. At zero, the drain is complete.
func (c *Core) Unconfirmed() int {
	count := 0
	for _, t := range c.tasks {
		if t.draining {
			if count += t.working; t.job != nil {
				count++
			} else if t.pool != nil {
				count += c.unfinished(t)
			}
			if c.txn != nil && c.owes(t) {
				count += max(t.entered, 1)
			}
		}
	}
	return count
}

// Drop forgets the partitions, and counts their pending records as given back.
// Take a Checkpoint first to keep their progress.
func (c *Core) Drop(partitions []kafka.Partition) {
	for _, partition := range partitions {
		if t := c.byName[partition]; t != nil {
			c.drop(t)
		}
	}
	c.tasks = slices.DeleteFunc(c.tasks, func(t *task) bool { return t.gone })
	c.removeLetters(func(place int, p *posted) bool { return place >= c.letters.busy && p.entry.task.gone })
	for _, l := range c.lanes {
		if l.inFlight && slices.ContainsFunc(l.outputs[:l.busy], func(o *output) bool { return o.entry.task.gone }) {
			c.effects.Abort = true
		}
	}
	c.unswept = true
	c.arena.abandon()
	c.holdTasks()
	c.publish()
}

func (c *Core) drop(t *task) {
	if t.gone = true; t.entered > 0 && c.txn.sending() {
		c.txn.phase = broken
	}
	delete(c.byName, t.partition)
	for e := range t.entries() {
		c.count(e.cell).Returned++
	}
	for line := range t.lot.lines {
		for _, e := range line.entries {
			c.parkedBytes -= parkedSize(e)
		}
	}
	t.cancelJobs(0)
	if j := t.job; j != nil {
		c.parkedBytes -= j.reserved
		j.reserved, j.lines = 0, nil
	}
	c.returnSpans(t)
	if c.probe != nil && c.probe.task == t {
		c.probe = nil
	}
	if t.fetchPaused {
		c.effects.Resume = append(c.effects.Resume, t.partition) // The client would remember the pause.
	}
}
