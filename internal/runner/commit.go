package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
)

var errOvertaken = handlers.Outage(errinfo.Plain(fmt.Errorf("committing offsets: %w", kafka.ErrRebalancing)))

// commits carries out the commits and rollbacks that the engine asks for, which come one at a time.
type commits struct {
	session *session
	// transactor is the client, if the stream is ExactlyOnce. No other stream asks for a rollback.
	transactor kafka.Transactor
	// request is the latest that was sent. cancel ends it, and done is closed when it has. Stream.mu guards them.
	request *engine.CommitRequest
	cancel  context.CancelFunc
	done    chan struct{}
}

func (c *commits) commit(request *engine.CommitRequest) {
	x, done := c.session, make(chan struct{})
	defer close(done)
	ctx, cancel := context.WithTimeout(x.owning, kafka.RequestTimeout)
	defer cancel()
	err := errOvertaken
	x.locked(func() {
		if !x.isStale() && !request.Outdated() {
			err, c.request, c.cancel, c.done = nil, request, cancel, done
		}
	})
	if err == nil {
		err = x.client.Commit(ctx, request.Commit)
	}
	if err != nil && errors.Is(ctx.Err(), context.Canceled) && !errors.Is(err, kafka.ErrStale) {
		err = errOvertaken
	}
	if x.owning.Err() == nil {
		x.noteResult(committing, err)
	}
	x.with(func() { c.request = nil; x.engine.Committed(err) })
}

// cancelOutdated ends a commit that has partitions in it which have just been dropped. It must not
// outlive the rebalance, or it could land after the next owner's.
func (c *commits) cancelOutdated() {
	var done chan struct{}
	c.session.locked(func() {
		if c.request != nil && c.request.Outdated() {
			c.cancel()
			done = c.done
		}
	})
	if done != nil {
		select {
		case <-done:
		case <-c.session.owning.Done():
		}
	}
}

func (c *commits) rollBack() {
	x := c.session
	ctx, cancel := context.WithTimeout(x.owning, kafka.RequestTimeout)
	defer cancel()
	err := c.transactor.Rollback(ctx)
	if x.owning.Err() == nil {
		x.noteResult(rollingBack, err)
	}
	x.with(func() { x.engine.RolledBack(err) })
}
