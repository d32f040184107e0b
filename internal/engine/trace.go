package engine

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/spillway-streams/spillway/internal/observe/counters"
	"github.com/spillway-streams/spillway/internal/observe/tracing"
)

// traced is an entry's place in a trace. An entry has none unless the stream has a tracer.
type traced struct {
	// span is open from the first attempt to the outcome. Parking ends it, since a hundred thousand
	// open spans would take memory that nothing counts; the next attempt starts one under parent.
	span   trace.Span
	parent string
}

// resuming returns the place of an entry that was in a trace before it was stored.
func resuming(cfg *Config, parent string) *traced {
	if cfg.Tracer == nil || parent == "" {
		return nil
	}
	return &traced{parent: parent}
}

// openSpan returns nil if the entry has none.
func (e *entry) openSpan() trace.Span {
	if e.trace == nil {
		return nil
	}
	return e.trace.span
}

// enterSpan returns ctx within the entry's span, which it starts if need be.
func (e *entry) enterSpan(ctx context.Context, tracer *tracing.Tracer) context.Context {
	if e.trace == nil {
		e.trace = &traced{}
	}
	if e.trace.span == nil {
		e.trace.span = tracer.Process(&e.source, e.messageType, e.trace.parent)
		if e.trace.parent == "" || e.parked == nil {
			e.trace.parent = tracing.Parent(e.trace.span)
		}
	}
	return tracing.Within(ctx, e.trace.span, &e.source)
}

// traceParent returns what an envelope or a letter keeps, so that the trace can go on.
func (e *entry) traceParent() string {
	if e.trace == nil {
		return ""
	}
	return e.trace.parent
}

// endSpans ends the spans of the entry and of its outputs.
func (e *entry) endSpans(outcome string) {
	span := e.openSpan()
	if span == nil {
		return
	}
	for i := range e.outputs {
		if o := &e.outputs[i]; o.span != nil {
			tracing.End(o.span, outcome)
			o.span = nil
		}
	}
	tracing.End(span, outcome)
	e.trace.span = nil
}

// endSends ends the spans of outputs that a transaction has written.
func (e *entry) endSends() {
	for i := 0; e.trace != nil && e.outcome == counters.Processed && i < len(e.outputs); i++ {
		if o := &e.outputs[i]; o.span != nil {
			o.span.End()
			o.span = nil
		}
	}
}

// returnSpans ends the spans of a task that is gone, once no job has its entries.
func (c *Core) returnSpans(t *task) {
	if c.cfg.Tracer != nil && t.gone && t.job == nil && (t.pool == nil || len(t.pool.jobs) == 0) {
		for e := range t.entries() {
			e.endSpans("returned")
		}
	}
}
