package handlers

import (
	"context"
	"time"
)

// Handler decides what becomes of a record that failed.
//
// Calls for one stream never overlap; calls for different streams may. The context ends when the
// stream gives the record back, and the answer is then ignored. A panic means Fail.
type Handler interface {
	Handle(ctx context.Context, f Failure) Decision
}

// Func is a function used as a Handler.
type Func func(ctx context.Context, f Failure) Decision

// Handle calls fn.
func (fn Func) Handle(ctx context.Context, f Failure) Decision { return fn(ctx, f) }

// Action is the kind of a Decision, as metrics name it.
type Action string

// The actions, one for each function that makes a Decision.
const (
	ActionContinue           Action = "continue"
	ActionDeadLetter         Action = "dead_letter"
	ActionDeadLetterThenFail Action = "dead_letter_then_fail"
	ActionRetry              Action = "retry"
	ActionFail               Action = "fail"
)

// Decision is a handler's answer. It is also a Handler that always gives that answer.
// Decisions can be compared with ==. The zero value is Fail.
type Decision struct {
	action Action // empty for Fail
	delay  time.Duration
}

// Continue skips the record and counts it.
func Continue() Decision { return Decision{action: ActionContinue} }

// DeadLetter continues once the policy's sink has stored the record as a letter.
func DeadLetter() Decision { return Decision{action: ActionDeadLetter} }

// DeadLetterThenFail stores the letter, and then stops the stream at the record.
func DeadLetterThenFail() Decision { return Decision{action: ActionDeadLetterThenFail} }

// Retry tries again after the delay, whatever the failure's class.
func Retry(after time.Duration) Decision { return Decision{action: ActionRetry, delay: max(after, 0)} }

// Fail stops the stream at the record, which stays uncommitted.
func Fail() Decision { return Decision{} }

// Handle returns d.
func (d Decision) Handle(context.Context, Failure) Decision { return d }

// Action returns the kind of decision.
func (d Decision) Action() Action {
	if d.action == "" {
		return ActionFail
	}
	return d.action
}

// Delay returns how long a Retry waits. It is zero for other decisions.
func (d Decision) Delay() time.Duration { return d.delay }

// String returns the action, and a retry's delay.
func (d Decision) String() string {
	if d.action == ActionRetry {
		return "retry after " + d.delay.String()
	}
	return string(d.Action())
}
