package engine

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/observe/counters"
	"github.com/spillway-streams/spillway/internal/observe/tracing"
)

// ruling is the job that asks the production handler about refused outputs of one queue.
type ruling struct {
	judge *judge
	// queue is nil if the outputs are those of an aborted transaction.
	queue  *queue
	ctx    context.Context
	cancel context.CancelFunc

	outputs  []*output
	failures []*handlers.Failure
	// spans has the span of each one's record, if there is a tracer.
	spans []trace.Span
	// verdicts may be fewer than failures, if the job was cancelled or one of them stops a task.
	verdicts []*verdict
}

// blame asks about the first n outputs of the queue, which all fail as first describes.
// It leaves out those whose retry is not due.
func (c *Core) blame(q *queue, n int, first *handlers.Failure) {
	r := &ruling{judge: c.judge, queue: q}
	for _, o := range q.outputs[:n] {
		if !c.now.Before(o.trouble.dueAt()) {
			c.charge(r, o, first)
		}
	}
	q.busy = n
	c.startRuling(r)
}

// charge adds an output that fails as like describes.
func (c *Core) charge(r *ruling, o *output, like *handlers.Failure) {
	f := c.describeOutput(o, like.Err)
	setClass(f, like.Class)
	r.outputs, r.failures, r.spans = append(r.outputs, o), append(r.failures, f), append(r.spans, o.entry.openSpan())
}

func (c *Core) startRuling(r *ruling) {
	// Not the callbacks' context: a refusal that arrives during a drain still gets its answer.
	r.ctx, r.cancel = context.WithCancel(c.life)
	c.rulings = append(c.rulings, r)
	c.start(r)
}

func (r *ruling) run() {
	for i, f := range r.failures {
		ctx := r.ctx
		if r.spans[i] != nil {
			ctx = tracing.Within(ctx, r.spans[i], &f.Record)
		}
		v := r.judge.ask(ctx, f)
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
	if r.queue == nil {
		for _, o := range r.outputs {
			c.confirm(o)
		}
		return
	}
	r.queue.busy = 0
	c.sweep(r.queue)
}

func (c *Core) applyToOutput(q *queue, o *output, v *verdict) {
	e, action := o.entry, v.decision.Action()
	c.reportOutput(o, v)
	o.trouble = troubleAfter(v)
	switch {
	case v.waits && q == nil:
		o.trouble.due = v.failure.Time.Add(v.decision.Delay())
	case v.waits:
		q.cause, q.due = v.failure, v.failure.Time.Add(v.decision.Delay())
	case action == handlers.ActionRetry:
	case action == handlers.ActionContinue:
		o.discarded, e.outcome = true, max(e.outcome, counters.Skipped)
	case action == handlers.ActionDeadLetter:
		o.discarded = true
		c.post(e, newLetter(&c.cfg, e, v.failure), v.failure)
	default:
		v.letter = newLetter(&c.cfg, e, v.failure)
		c.stopFor(e, v)
	}
}
