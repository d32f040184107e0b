package core

import (
	"context"
	"slices"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/tally"
)

// ruling is the job that asks the production handler about refused outputs of one queue.
type ruling struct {
	judge  *judge
	queue  *queue
	ctx    context.Context
	cancel context.CancelFunc

	outputs  []*output
	failures []*handlers.Failure
	// verdicts may be fewer than failures, if the job was cancelled or one of them stops a task.
	verdicts []*verdict
}

// blame asks about the first n outputs of the queue, which all fail as first describes.
// It leaves out those whose retry is not due.
func (c *Core) blame(q *queue, n int, first *handlers.Failure) {
	r := &ruling{judge: c.judge, queue: q}
	for _, o := range q.outputs[:n] {
		if c.now.Before(o.trouble.dueAt()) {
			continue
		}
		f := c.describeOutput(o, first.Err)
		setClass(f, first.Class)
		r.outputs, r.failures = append(r.outputs, o), append(r.failures, f)
	}
	// Not the callbacks' context: a refusal that arrives during a drain still gets its answer.
	r.ctx, r.cancel = context.WithCancel(c.life)
	q.busy = n
	c.rulings = append(c.rulings, r)
	c.start(r)
}

func (r *ruling) run() {
	for _, f := range r.failures {
		v := r.judge.ask(r.ctx, f)
		if v == nil {
			return
		}
		r.verdicts = append(r.verdicts, v)
		if action := v.decision.Action(); v.waits || action == handlers.ActionFail || action == handlers.ActionDeadLetterThenFail {
			return
		}
	}
}

func (r *ruling) finish(c *Core) {
	cancelled := r.ctx.Err() != nil
	r.cancel()
	c.rulings = slices.DeleteFunc(c.rulings, func(other *ruling) bool { return other == r })
	for i, o := range r.outputs {
		switch {
		case !o.entry.wanted():
		case i < len(r.verdicts):
			c.applyToOutput(r.queue, o, r.verdicts[i])
		case cancelled && o.entry.task.draining:
			c.stopAt(o.entry) // To ask again would only hold up the drain again.
		}
	}
	r.queue.busy = 0
	c.sweep(r.queue)
}

func (c *Core) applyToOutput(q *queue, o *output, v *verdict) {
	e, action := o.entry, v.decision.Action()
	c.report(e, v)
	o.trouble = troubleAfter(v)
	switch {
	case v.waits:
		q.cause, q.due = v.failure, v.failure.Time.Add(v.decision.Delay())
	case action == handlers.ActionRetry:
	case action == handlers.ActionContinue:
		o.discarded, e.outcome = true, max(e.outcome, tally.Skipped)
	case action == handlers.ActionDeadLetter:
		o.discarded = true
		c.post(e, newLetter(&c.cfg, e, v.failure), v.failure)
	default:
		v.letter = newLetter(&c.cfg, e, v.failure)
		c.stopFor(e, v)
	}
}
