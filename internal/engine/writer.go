package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spillway-streams/spillway/internal/engine/policy"
)

// serialWriter guards a user's writer: it is opened when needed, its calls never overlap, and a panic is an error.
type serialWriter[W io.Closer] struct {
	name string
	open func(context.Context) (W, error)

	mu             sync.Mutex
	writer         W
	isOpen, closed bool
}

// use opens the writer if need be, and passes it to call unless that is nil.
func (o *serialWriter[W]) use(ctx context.Context, call func(W) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return context.Canceled
	}
	if !o.isOpen {
		err := policy.Guard(func() (err error) {
			o.writer, err = o.open(ctx)
			if err == nil && any(o.writer) == nil {
				return errors.New("its Open returned no writer")
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("opening %s: %w", o.name, err)
		}
		o.isOpen = true
	}
	if call == nil {
		return nil
	}
	return policy.Guard(func() error { return call(o.writer) })
}

// reset closes the writer, so that the next use opens another.
func (o *serialWriter[W]) reset() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.isOpen {
		return nil
	}
	o.isOpen = false
	if err := policy.Guard(o.writer.Close); err != nil {
		return fmt.Errorf("closing %s: %w", o.name, err)
	}
	return nil
}

func (o *serialWriter[W]) close() error {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	return o.reset()
}
