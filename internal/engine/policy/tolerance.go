package policy

import (
	"fmt"
	"sync"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// Tolerance counts a stream's skips and letters. It outlives an engine, or a stream that restarts
// itself would be allowed as many again each time. A nil one allows everything.
type Tolerance struct {
	rule handlers.Tolerance

	mu sync.Mutex
	// recent has the times of those within the window, oldest first.
	recent []time.Time
	// cause is set while the stream is paused. From reopens on, one more record may go through.
	cause   *handlers.Failure
	reopens time.Time
}

// NewTolerance returns nil if the rule sets no cap.
func NewTolerance(rule *handlers.Tolerance) *Tolerance {
	if rule == nil || rule.Max < 0 {
		return nil
	}
	return &Tolerance{rule: *rule}
}

// review counts a decision to skip or dead-letter, or changes it if it would be one too many.
func (t *Tolerance) review(d *Decision) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	f := d.Failure
	for len(t.recent) > 0 && f.Time.Sub(t.recent[0]) >= t.rule.Window {
		t.recent = t.recent[1:]
	}
	switch {
	case t.cause == nil && len(t.recent) < t.rule.Max:
		t.recent = append(t.recent, f.Time)
		return
	case t.cause != nil && !f.Time.Before(t.reopens):
		t.reopens = f.Time.Add(t.rule.CoolDown)
		return
	}

	exceeded := fmt.Errorf("%w: more than %d records were to be skipped or dead-lettered within %v", handlers.ErrToleranceExceeded, t.rule.Max, t.rule.Window)
	f.Err = fmt.Errorf("%w: %w", errinfo.Plain(exceeded), f.Err)
	if t.rule.CoolDown == 0 {
		SetClass(f, handlers.ClassFatal)
		d.Decision = handlers.Fail()
		return
	}
	if t.cause == nil {
		t.cause, t.reopens = f, f.Time.Add(t.rule.CoolDown)
	}
	d.Decision, d.Waits = handlers.Retry(t.reopens.Sub(f.Time)), true
}

// NoteSuccess ends a pause. A success during the cool-down does not: that record was started before it.
func (t *Tolerance) NoteSuccess(now time.Time) {
	if cause, reopens := t.Paused(); cause != nil && !now.Before(reopens) {
		t.Reset()
	}
}

// CoolDown starts the cool-down of a paused stream anew.
func (t *Tolerance) CoolDown(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reopens = now.Add(t.rule.CoolDown)
}

// Reset ends a pause, and starts the count again.
func (t *Tolerance) Reset() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cause, t.recent = nil, nil
}

// Paused returns why the stream is paused, if it is, and when one record may go through.
func (t *Tolerance) Paused() (cause *handlers.Failure, reopens time.Time) {
	if t == nil {
		return nil, time.Time{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cause, t.reopens
}
