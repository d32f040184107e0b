package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// verdict is a failure and what is to be done about it.
type verdict struct {
	failure  *handlers.Failure
	decision handlers.Decision
	// waits is set if the Retry is the runtime's own. It uses no attempt, and holds up the partition.
	waits bool
	// parks is set if the Retry lets the partition go on.
	parks  bool
	letter *handlers.Letter
}

// releases reports whether the verdict on an attempt lets its record go, to be skipped or dead-lettered.
func (v *verdict) releases() bool {
	return v.decision.Action() == handlers.ActionContinue || v.decision.Action() == handlers.ActionDeadLetter
}

// judge applies a stream's policy. It is shared by the core and its jobs.
type judge struct {
	root      context.Context
	policy    *handlers.Policy
	tolerance *Tolerance
	// turn is held during a handler's call. Unlike a mutex, the wait for it can be cancelled.
	turn chan struct{}

	randMu sync.Mutex
	rand   *rand.Rand
}

func newJudge(root context.Context, cfg *Config) *judge {
	return &judge{
		root: root, policy: &cfg.Policy, tolerance: cfg.Tolerance,
		turn: make(chan struct{}, 1), rand: rand.New(rand.NewPCG(cfg.Seed, 1)),
	}
}

// stopping also asks the root, since a callback that watches the app's own context can see it end
// before the cancellation reaches ctx.
func (j *judge) stopping(ctx context.Context) bool { return ctx.Err() != nil || j.root.Err() != nil }

// classify lets the policy overrule the class of f.
func (j *judge) classify(f *handlers.Failure) {
	if j.policy.Classify == nil {
		return
	}
	var class handlers.Class
	err := guarded(func() error { class = j.policy.Classify(*f); return nil })
	switch class {
	case "":
	case handlers.ClassBadRecord, handlers.ClassUnknown, handlers.ClassOutage, handlers.ClassFatal:
		setClass(f, class)
	default:
		err = errinfo.Plain(fmt.Errorf("it returned %q, which is no class that it may give", class))
	}
	if err != nil {
		f.Err = fmt.Errorf("Policy.Classify failed: %w; it was asked about: %w", err, f.Err)
		setClass(f, handlers.ClassFatal)
	}
}

func setClass(f *handlers.Failure, class handlers.Class) {
	f.Class, f.Retriable = class, class != handlers.ClassBadRecord && class != handlers.ClassFatal
}

// presume returns the verdict on a failure that no handler is asked about, and otherwise nil.
// fresh says that the record has not failed before.
func (j *judge) presume(f *handlers.Failure, o *outage, fresh bool) *verdict {
	switch f.Class {
	case handlers.ClassFatal:
		return &verdict{failure: f, decision: handlers.Fail()}
	case handlers.ClassOutage:
		lasted := o.note(f.Time, fresh)
		if limit := j.policy.OutageLimit; limit <= 0 {
			return j.wait(f, o.delay())
		} else if lasted < limit {
			return j.wait(f, min(o.delay(), limit-lasted))
		}
	default:
		*o = outage{}
	}
	return nil
}

// wait returns the verdict to wait for up to ceiling, with jitter so that replicas do not retry in step.
func (j *judge) wait(f *handlers.Failure, ceiling time.Duration) *verdict {
	j.randMu.Lock()
	defer j.randMu.Unlock()
	delay := ceiling - time.Duration(j.rand.Float64()*0.25*float64(ceiling))
	return &verdict{failure: f, decision: handlers.Retry(delay), waits: true}
}

// ask returns the handler's verdict, or nil if ctx ended first.
func (j *judge) ask(ctx context.Context, f *handlers.Failure) *verdict {
	select {
	case j.turn <- struct{}{}:
		defer func() { <-j.turn }()
	case <-ctx.Done():
		return nil
	}
	v := &verdict{failure: f}
	if handler := j.handlerFor(f.Stage); handler != nil && ctx.Err() == nil {
		if err := guarded(func() error { v.decision = handler.Handle(ctx, *f); return nil }); err != nil {
			f.Err = fmt.Errorf("the handler failed: %w; it was asked about: %w", err, f.Err)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	action := v.decision.Action()
	if (action == handlers.ActionDeadLetter || action == handlers.ActionDeadLetterThenFail) && j.policy.DeadLetters == nil {
		f.Err = fmt.Errorf("%w: %w", errNoSink, f.Err)
		v.decision = handlers.Fail()
	} else if action == handlers.ActionContinue || action == handlers.ActionDeadLetter {
		j.tolerance.review(v)
	}
	return v
}

func (j *judge) handlerFor(stage handlers.Stage) handlers.Handler {
	switch stage {
	case handlers.StageDeserialize:
		return j.policy.Deserialization
	case handlers.StageProcess, handlers.StageSerialize:
		return j.policy.Inner
	}
	return j.policy.Production
}

// outage is a run of failures of class outage.
type outage struct {
	since, last time.Time
	tries       int
}

// note adds a failure, and returns how long the outage has lasted.
func (o *outage) note(now time.Time, fresh bool) time.Duration {
	// With no record in between, nothing showed that the last outage ended. After a while, assume so.
	const forgetAfter = time.Minute
	if o.tries == 0 || (fresh && now.Sub(o.last) > forgetAfter) {
		*o = outage{since: now}
	}
	o.last = now
	o.tries++
	return now.Sub(o.since)
}

func (o *outage) delay() time.Duration {
	const first, longest = 100 * time.Millisecond, 10 * time.Second
	return min(first<<min(max(o.tries-1, 0), 10), longest)
}
