package engine

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// stallAfter is how long a write may go unanswered before the stream says that it is waiting.
const stallAfter = 5 * time.Second

// queue is outputs on their way to one place, in order. Only the first ones are ever being written,
// and none is passed over, which is what keeps each key's order through refusals.
type queue struct {
	outputs []*output
	// busy is how many at the front a window or a job has. They stay in the queue until its result.
	busy int
	// fixed is set for a transaction's lane. Its outputs are written or aborted, and never swept.
	fixed bool

	// cause is set from an outage until the next answer. Nothing is tried before due.
	cause  *handlers.Failure
	due    time.Time
	outage outage
	// unsure is set while some of the outputs may have been written without our knowing.
	unsure bool

	// owners has the tasks of the first counted outputs. It is kept only while the queue is held.
	owners  []*task
	counted int
}

// heldBy returns why the queue cannot move, or nil.
func (q *queue) heldBy() *handlers.Failure {
	if q.cause == nil && len(q.outputs) > 0 && !q.outputs[0].trouble.dueAt().IsZero() {
		return q.outputs[0].trouble.last
	}
	return q.cause
}

// dueAt returns when the first output may be tried.
func (q *queue) dueAt() time.Time {
	if due := q.outputs[0].trouble.dueAt(); due.After(q.due) {
		return due
	}
	return q.due
}

// recovered forgets an outage.
func (q *queue) recovered() { q.cause, q.due, q.outage, q.unsure = nil, time.Time{}, outage{}, false }

// replace sets the outputs after any change but an append.
func (q *queue) replace(outputs []*output) { q.outputs, q.owners, q.counted = outputs, nil, 0 }

// shift removes the first n outputs.
func (q *queue) shift(n int) {
	rest := copy(q.outputs, q.outputs[n:])
	clear(q.outputs[rest:])
	q.replace(q.outputs[:rest])
}

// queues yields every queue that can hold outputs.
func (c *Core) queues() iter.Seq[*queue] {
	return func(yield func(*queue) bool) {
		for _, d := range c.unresolved {
			if !yield(&d.unplaced) {
				return
			}
		}
		for _, l := range c.lanes {
			if !yield(&l.queue) {
				return
			}
		}
		for _, s := range c.sinks {
			if !yield(&s.queue) {
				return
			}
		}
	}
}

func (c *Core) enqueue(o *output) {
	if o.aside = !o.entry.wanted(); o.aside {
		return
	}
	o.entry.task.working++
	if o.Node.Sink == nil {
		c.place(c.destinationOf(o), o)
		return
	}
	s := c.sinks[slices.IndexFunc(c.sinks, func(s *sinkLane) bool { return s.node == o.Node })]
	s.outputs = append(s.outputs, o)
}

// holdTasks holds up every task that has an output in a queue that cannot move. Were they to go on,
// each such output could pin a whole fetch buffer.
func (c *Core) holdTasks() {
	for _, t := range c.tasks {
		t.heldBy = nil
	}
	held := 0
	for q := range c.queues() {
		cause := q.heldBy()
		if cause == nil {
			continue
		}
		held += len(q.outputs)
		for _, o := range q.outputs[q.counted:] {
			if !slices.Contains(q.owners, o.entry.task) {
				q.owners = append(q.owners, o.entry.task)
			}
		}
		q.counted = len(q.outputs)
		for _, t := range q.owners {
			t.heldBy = cause
		}
	}
	if c.txn != nil {
		held += c.holdForSuspects()
	}
	c.cfg.Tally.RetryQueue.Store(int64(held))
}

func (c *Core) sweepAll() {
	if !c.unswept {
		return
	}
	c.unswept = false
	for _, s := range c.sinks {
		s.recheck = true
	}
	for q := range c.queues() {
		c.sweep(q)
	}
}

// sweep removes the outputs that are not being written and are no longer to be.
func (c *Core) sweep(q *queue) {
	if q.fixed {
		return
	}
	kept := q.outputs[:q.busy]
	for _, o := range q.outputs[q.busy:] {
		switch e := o.entry; {
		case o.discarded:
			c.confirm(o)
		case !e.wanted():
			o.aside = true
			e.task.working--
		case e.skip != nil:
			c.post(e, newLetter(&c.cfg, e, e.skip), e.skip)
			c.confirm(o)
		default:
			kept = append(kept, o)
		}
	}
	clear(q.outputs[len(kept):])
	if q.replace(kept); len(kept) == 0 {
		q.cause, q.due = nil, time.Time{}
	}
}

// refused deals with an error in writing the queue's first output. It returns the failure if that
// is for the production handler, and nil if it was an outage to wait for, or fatal.
func (c *Core) refused(q *queue, err error) *handlers.Failure {
	o := q.outputs[0]
	f := c.describeOutput(o, err)
	c.judge.classify(f)
	if errors.Is(err, handlers.ErrUnconfirmed) {
		q.unsure = true
	}
	v := c.judge.presume(f, &q.outage, q.cause == nil && o.trouble == nil)
	if v == nil && f.Class == handlers.ClassOutage && q.unsure {
		v = c.overdue(f)
	}
	if v == nil {
		q.cause = nil
		return f
	}
	c.reportOutput(o, v)
	if o.trouble = troubleAfter(v); v.waits {
		q.cause, q.due = f, c.now.Add(v.decision.Delay())
	} else {
		c.stopFor(o.entry, v)
	}
	return nil
}

// overdue returns the verdict on a write whose result is still unknown at the outage limit.
// It cannot be taken back, so no handler may skip it or dead-letter it.
func (c *Core) overdue(f *handlers.Failure) *verdict {
	why := fmt.Errorf("%w after Policy.OutageLimit of %v", handlers.ErrUnconfirmed, c.cfg.Policy.OutageLimit)
	f.Err = fmt.Errorf("%w: %w", errinfo.Plain(why), f.Err)
	setClass(f, handlers.ClassFatal)
	return &verdict{failure: f, decision: handlers.Fail()}
}

// watch reports a write that has been in progress since started, if that is too long.
// describe returns the failure that stands for it.
func (c *Core) watch(q *queue, started time.Time, describe func(error) *handlers.Failure) {
	silent := func() *handlers.Failure {
		return describe(handlers.Outage(errinfo.Plain(fmt.Errorf("%w: no answer since %s", handlers.ErrUnconfirmed, started.UTC().Format(time.RFC3339)))))
	}
	if q.cause == nil && c.reached(started.Add(stallAfter)) {
		q.cause = silent()
		c.report(nil, &verdict{failure: q.cause, decision: handlers.Retry(0), waits: true})
	}
	limit := c.cfg.Policy.OutageLimit
	if limit > 0 && c.failure == nil && c.reached(started.Add(max(limit, stallAfter))) {
		v := c.overdue(silent())
		c.report(nil, v)
		c.failStream(v.failure)
	}
}
