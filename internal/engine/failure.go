package engine

import (
	"errors"
	"slices"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/observe/counters"
	"github.com/spillway-streams/spillway/internal/observe/tracing"
)

var (
	errNoSink = errinfo.Plain(errors.New("the handler wants a dead letter, but Policy.DeadLetters is not set"))
	errTypeOf = errinfo.Plain(errors.New("Config.MessageType failed, so the record has no type"))
)

// describe returns a failure of the entry. It has a clone of the record, for user code to keep.
func describe(cfg *Config, e *entry, node *graph.Node, stage handlers.Stage, err error) *handlers.Failure {
	f := &handlers.Failure{
		Record: e.source.Clone(), MessageType: e.messageType, TypeLabel: e.cell.Type,
		App: cfg.Env.App, Group: cfg.Env.Group, Stream: cfg.Graph.Name, Node: node.Name, Stage: stage, Err: err,
	}
	if span := e.openSpan(); span != nil {
		tracing.Identify(f, span)
	}
	setClass(f, handlers.ClassOf(err))
	return f
}

// describeOutput returns a failure to write o.
func (c *Core) describeOutput(o *output, err error) *handlers.Failure {
	stage, destination := handlers.StageProduce, o.Record.Topic
	if o.Node.Sink != nil {
		stage, destination = handlers.StageWrite, o.Node.Name
	}
	f := describe(&c.cfg, o.entry, o.Node, stage, err)
	f.Destination = destination
	o.trouble.stamp(f, c.now)
	return f
}

// incident returns a failure that concerns no record.
func (c *Core) incident(stage handlers.Stage, err error) *handlers.Failure {
	f := &handlers.Failure{App: c.cfg.Env.App, Group: c.cfg.Env.Group, Stream: c.cfg.Graph.Name, Stage: stage, Err: err, Attempt: 1, FirstFailure: c.now, Time: c.now}
	setClass(f, handlers.ClassOf(err))
	return f
}

// report counts a failed attempt of the entry, which is nil for an incident, and tells the observers.
func (c *Core) report(e *entry, v *verdict) {
	f := v.failure
	c.effects.Events = append(c.effects.Events, Event{Failure: f, Decision: v.decision})
	if e == nil {
		return
	}
	counted := counters.Failure{Labels: e.cell.Labels, Stage: f.Stage, Decision: v.label(), ErrorType: errinfo.Type(f.Err)}
	if errors.Is(f.Err, handlers.ErrIllegalTopic) {
		counted.Destination = counters.Other // The name may be anything that was in the record.
	} else if f.Stage == handlers.StageProduce || f.Stage == handlers.StageWrite {
		counted.Destination = f.Destination
	}
	c.cfg.Tally.Fail(counted, slices.IndexFunc(c.nodes, func(n *graph.Node) bool { return n.Name == f.Node }))
	if errors.Is(f.Err, handlers.ErrToleranceExceeded) && v.decision != handlers.DeadLetter() {
		c.cfg.Tally.ToleranceExceeded.Add(1)
	}
	if span := e.openSpan(); span != nil {
		tracing.Failed(span, f, v.decision, v.label())
	}
}

// reportOutput is report for a failure to write o.
func (c *Core) reportOutput(o *output, v *verdict) {
	if c.report(o.entry, v); o.span != nil {
		tracing.Failed(o.span, v.failure, v.decision, v.label())
	}
}

// label returns the decision as metrics name it. The runtime's own retry is a "wait".
func (v *verdict) label() string {
	if v.waits {
		return "wait"
	}
	return string(v.decision.Action())
}

// stopFor carries out a verdict of Fail or DeadLetterThenFail.
func (c *Core) stopFor(e *entry, v *verdict) {
	c.stopAt(e)
	if v.decision == handlers.DeadLetterThenFail() && e.outcome != counters.DeadLettered {
		c.postThenFail(e, v)
	} else {
		c.failAt(e, v.failure)
	}
}

// stopAt stops the entry's task there. Earlier entries still finish.
func (c *Core) stopAt(e *entry) {
	t := e.task
	t.barrier, c.unswept = min(t.barrier, e.arrival), true
	t.cancelJobs(t.barrier)
	if c.probe != nil && c.probe.task == t {
		c.probe = nil
	}
}

// failAt halts the partition or fails the stream. The task has stopped at e already.
func (c *Core) failAt(e *entry, f *handlers.Failure) {
	t := e.task
	switch {
	case t.gone:
	case c.cfg.HaltPartition && f.Class != handlers.ClassFatal:
		if t.halt == nil || t.barrier == e.arrival {
			t.halt = f
		}
	case c.failure != nil && e.arrival == t.barrier && c.failure.Record.Topic == f.Record.Topic && c.failure.Record.Partition == f.Record.Partition:
		c.failure = f // An earlier record failed during the drain. That is where the commit will stand.
	default:
		c.failStream(f)
	}
}

// failStream starts no more attempts. The caller sees Failure, and drains and ends the core.
func (c *Core) failStream(f *handlers.Failure) {
	if c.failure != nil {
		return
	}
	c.failure = f
	for _, t := range c.tasks {
		t.interrupt()
	}
}

// Failure returns why the stream must stop, or nil.
func (c *Core) Failure() *handlers.Failure { return c.failure }
