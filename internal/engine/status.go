package engine

import (
	"cmp"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/observe/counters"
)

// Condition returns whether the stream is paused, and what it waits for, if anything.
// A retry that a handler asked for is no such wait; it shows in its partition's progress.
func (c *Core) Condition() (paused bool, cause *handlers.Failure) {
	if cause, _ := c.judge.tolerance.state(); cause != nil || c.paused {
		return true, cause
	}
	for _, t := range c.tasks {
		cause = cmp.Or(cause, t.halt, t.cause)
		if c.txn != nil && t.heldBy != nil && t.heldBy.Class == handlers.ClassOutage {
			cause = cmp.Or(cause, t.heldBy)
		}
	}
	for q := range c.queues() {
		cause = cmp.Or(cause, q.cause)
	}
	return false, cmp.Or(cause, c.letters.cause)
}

// cell holds what has been counted for one partition and message type since the last publish.
type cell = counters.Counts

// count returns the cell, for a count to be added to it. Only the core's goroutine does so, which
// keeps atomic operations off the hot path.
func (c *Core) count(counts *cell) *cell {
	if !counts.Changed {
		counts.Changed = true
		c.changed = append(c.changed, counts)
	}
	return counts
}

func (c *Core) publish() {
	c.progress = c.progress[:0]
	for _, t := range c.tasks {
		p := counters.Progress{
			Partition: t.partition, Committed: t.committed, Pending: t.pending, Parked: t.lot.count,
			Halted: t.halt != nil, Cause: cmp.Or(t.halt, t.cause, t.heldBy),
		}
		if safe := t.safe(); safe >= 0 {
			p.Lag = max(t.end-safe, 0)
		}
		if t.head != nil {
			p.Oldest = time.Unix(0, t.head.fetched)
		}
		if retried := t.retried(); p.Cause == nil && retried != nil {
			p.Cause = retried.last
		}
		c.progress = append(c.progress, p)
	}
	c.cfg.Tally.Publish(c.progress, c.changed)
	clear(c.changed)
	c.changed = c.changed[:0]
}

// retried returns the history of a record that holds up the partition or its key, if there is one.
func (t *task) retried() *trouble {
	switch {
	case t.pool == nil && t.next != nil:
		return t.next.trouble
	case t.pool == nil || t.head == nil:
	case !t.head.released && t.head.trouble != nil:
		return t.head.trouble
	case len(t.pool.waiting) > 0:
		return t.pool.waiting[0].entries[0].trouble
	}
	return nil
}
