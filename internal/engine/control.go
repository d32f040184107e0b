package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

// Pause starts no more attempts. Those in progress end, and their outputs are written.
func (c *Core) Pause() {
	c.paused = true
	for _, t := range c.tasks {
		if t.job != nil {
			t.job.yield.Store(true)
		}
	}
}

// Resume ends a pause, whether an operator's or one for tolerance, and cuts short any wait for an outage.
func (c *Core) Resume() {
	c.paused, c.probe = false, nil
	c.judge.tolerance.Reset()
	for _, t := range c.tasks {
		t.resumeAt = time.Time{}
	}
	for q := range c.queues() {
		q.due = time.Time{}
	}
	if c.letters.due = (time.Time{}); c.txn != nil {
		c.hurrySuspects()
	}
}

// Unhalt has each halted partition try its record again, and reports whether there was any.
func (c *Core) Unhalt() bool {
	found := false
	for _, t := range c.tasks {
		if t.halt != nil && !t.draining {
			found = true
			c.unhalt(t)
		}
	}
	return found
}

func (c *Core) unhalt(t *task) {
	c.sweepAll() // Whatever the barrier stopped must be aside, or some of it would overtake the rest.
	t.halt, t.barrier = nil, noBarrier
	// A later record whose letter is on its way will halt the partition in its turn.
	for p := range c.unstored() {
		if p.thenFail && p.entry.task == t {
			t.barrier = min(t.barrier, p.entry.arrival)
		}
	}
	byArrival := func(a, b *entry) int { return cmp.Compare(a.arrival, b.arrival) }
	for _, e := range slices.SortedFunc(t.entries(), byArrival) {
		for i := 0; e.released && i < len(e.outputs); i++ {
			if e.outputs[i].aside {
				c.enqueue(&e.outputs[i])
			}
		}
	}
}

// ErrNotFailing refuses a Skip, so that a mistyped offset cannot dead-letter a good record.
var ErrNotFailing = errors.New("no such record is failing on this instance")

// Skip dead-letters a record that is halted, parked, or waiting for a retry or an outage.
func (c *Core) Skip(partition int32, offset int64) error {
	c.now = c.cfg.Now()
	for _, t := range c.tasks {
		for e := range t.entries() {
			if e.source.Partition != partition || e.source.Offset != offset || t.draining {
				continue
			}
			if failing, last := e.lastFailure(); failing {
				c.skip(e, last)
				return nil
			}
		}
	}
	return fmt.Errorf("partition %d, offset %d: %w", partition, offset, ErrNotFailing)
}

// lastFailure reports whether the entry is failing, and how if that is still known.
func (e *entry) lastFailure() (failing bool, last *handlers.Failure) {
	if !e.released {
		if e.trouble == nil {
			return false, nil
		}
		return true, e.trouble.last
	}
	for i := range e.outputs {
		if t := e.outputs[i].trouble; t != nil {
			return true, t.last
		}
	}
	return false, nil
}

func (c *Core) skip(e *entry, last *handlers.Failure) {
	t := e.task
	if halted := t.halt != nil && t.barrier == e.arrival; halted {
		last = t.halt
		c.unhalt(t)
	}
	c.cfg.Skips[e.source.Origin()] = last
	if e.released {
		c.markIfSkipped(e)
		c.report(e, &verdict{failure: e.skip, decision: handlers.DeadLetter()})
		c.unswept = true
		return
	}
	// A job may be reading the entry, so it is marked when the next one is made.
	if t.job != nil {
		t.job.cancel()
	} else if t.pool != nil {
		t.pool.hurry(e)
	}
	t.resumeAt, e.trouble.due = time.Time{}, time.Time{}
	t.lot.ready.reorder()
}

// markIfSkipped marks the entry if an operator has skipped its record.
func (c *Core) markIfSkipped(e *entry) {
	last, skipped := c.cfg.Skips[e.source.Origin()]
	if !skipped {
		return
	}
	if last == nil {
		last = describe(&c.cfg, e, c.cfg.Graph.Root, handlers.StageProcess, handlers.ErrSkipped)
		e.trouble.stamp(last, c.now)
		last.Attempt--
	}
	f := *last
	f.Time = c.now
	e.skip = &f
}

// SkipFailed is Skip for a stream that failure has stopped. It takes effect in the next core that is given skips.
func SkipFailed(skips map[record.Origin]*handlers.Failure, failure *handlers.Failure, partition int32, offset int64) error {
	if failure == nil || failure.Record.Topic == "" {
		return fmt.Errorf("partition %d, offset %d: %w", partition, offset, ErrNotFailing)
	}
	origin := failure.Record.Origin()
	if origin.Partition != partition || origin.Offset != offset {
		return fmt.Errorf("partition %d, offset %d: %w; the stream stopped at %s", partition, offset, ErrNotFailing, origin)
	}
	if failure.Stage == handlers.StageDeadLetter {
		return fmt.Errorf("the dead-letter sink refused the letter of %s, and a skip would only write it again; mend the sink or give it a deadletter.Fallback, and restart the stream", origin)
	}
	skips[origin] = failure
	return nil
}
