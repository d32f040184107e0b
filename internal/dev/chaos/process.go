//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// process is a child that cannot outlive this one.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
	// err is how it ended. It is written before done is closed.
	err error
}

// spawn starts cmd, and appends to the file log whatever output cmd does not send elsewhere.
func spawn(cmd *exec.Cmd, log string) (*process, error) {
	file, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	cmd.Stderr = file
	if cmd.Stdout == nil {
		cmd.Stdout = file
	}
	// Its own group keeps Ctrl-C from looking like a crash. Pdeathsig covers even kill -9 of this process.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

// signal does nothing to a process that has ended.
func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.done
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sleep returns false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// patience limits each wait for something that must happen. It is long, since the machine may be busy.
const patience = 4 * time.Minute

// await calls try until it returns nil, for at most patience.
func await(ctx context.Context, what string, try func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; {
		attempt, cancel := context.WithTimeout(ctx, 15*time.Second)
		err := try(attempt)
		cancel()
		switch {
		case err == nil:
			return nil
		case !sleep(ctx, 200*time.Millisecond):
			return context.Cause(ctx)
		case time.Now().After(deadline):
			return fmt.Errorf("waited %v for %s: %w", patience, what, err)
		}
	}
}
