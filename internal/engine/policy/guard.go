package policy

import (
	"fmt"
	"runtime/debug"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

type panicError struct {
	value any
	stack []byte
}

func (p *panicError) Error() string { return fmt.Sprint("panic: ", p.value) }
func (p *panicError) Stack() []byte { return p.stack }
func (*panicError) Unwrap() error   { return handlers.ErrPanic }

// Recover is deferred around user code. It turns a panic into *err, and makes *err safe to inspect.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = &panicError{value: value, stack: debug.Stack()}
	} else if *err != nil {
		*err = errinfo.Sound(*err)
	}
}

// Guard calls user code under Recover.
func Guard(call func() error) (err error) {
	defer Recover(&err)
	return call()
}
