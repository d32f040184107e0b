package engine

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// Job is a call into user code: callbacks, a handler or a sink.
type Job struct {
	work     work
	returned bool
}

// work is split so that run touches only what the core has lent it, and finish does the rest.
type work interface {
	run()
	finish(c *Core)
}

// Run may block, and may be called from any goroutine.
func (j *Job) Run() {
	j.work.run()
	j.returned = true
}

func (c *Core) start(w work) { c.effects.Jobs = append(c.effects.Jobs, &Job{work: w}) }

var errExited = handlers.Fatal(errinfo.Plain(errors.New("user code ended its goroutine with runtime.Goexit")))

// Finish takes back a job whose Run has ended.
func (c *Core) Finish(j *Job) {
	c.now = c.cfg.Now()
	j.work.finish(c)
	if !j.returned {
		c.failStream(c.incident(handlers.StageRuntime, errExited))
	}
}

type panicError struct {
	value any
	stack []byte
}

func (p *panicError) Error() string { return fmt.Sprint("panic: ", p.value) }
func (p *panicError) Stack() []byte { return p.stack }
func (*panicError) Unwrap() error   { return handlers.ErrPanic }

// guard is deferred around user code. It turns a panic into *err, and makes *err safe to inspect.
func guard(err *error) {
	if value := recover(); value != nil {
		*err = &panicError{value: value, stack: debug.Stack()}
	} else if *err != nil {
		*err = errinfo.Sound(*err)
	}
}

func guarded(call func() error) (err error) {
	defer guard(&err)
	return call()
}
