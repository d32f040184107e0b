package runner

import (
	"context"
	"errors"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// renewInterval is how often unchanged offsets are committed again. A broker expires those of the
// redrive topic, to which the group is not subscribed, even while the group is running.
// The first time is soon, so that an app that never runs for an hour renews too.
const renewInterval, firstRenewal = time.Hour, time.Minute

func (x *session) commitRegularly() {
	ticker := time.NewTicker(x.stream.app.options.CommitInterval)
	defer ticker.Stop()
	renewed := time.Now().Add(firstRenewal - renewInterval)
	for more := false; x.ctx.Err() == nil; {
		if !more {
			select {
			case <-ticker.C:
			case <-x.ctx.Done():
				return
			}
		}
		renew := x.layout.redrive.Name != "" && time.Since(renewed) > renewInterval
		// Not x.ctx: a commit that is cut off might land after the session's last one.
		ctx, cancel := context.WithTimeout(x.held, requestTimeout)
		var err error
		if more, err = x.commit(ctx, renew); err == nil && renew {
			renewed = time.Now()
		}
		if x.ctx.Err() == nil {
			x.trouble(committing, err)
		}
		cancel()
	}
}

// commit commits whatever is new, and reports whether it had no room for all.
func (x *session) commit(ctx context.Context, renew bool) (more bool, err error) {
	select {
	case x.committing <- struct{}{}:
		defer func() { <-x.committing }()
	case <-ctx.Done():
		return false, handlers.Outage(ctx.Err())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var checkpoint *engine.Checkpoint
	x.with(func() {
		if x.ending == nil || !x.ending.stale {
			checkpoint, x.cancelCommit = x.core.Checkpoint(renew), cancel
		}
	})
	if checkpoint == nil {
		return false, nil
	}
	figures := x.stream.Plan.Core.Tally
	if err := x.client.Commit(ctx, checkpoint.Commit); err != nil {
		if figures.CommitFailures.Add(1); errors.Is(ctx.Err(), context.Canceled) {
			return false, errOvertaken
		}
		return false, err
	}
	figures.Commits.Add(1)
	x.with(func() { x.core.Committed(checkpoint) })
	return checkpoint.More, nil
}

// handover is the giving up of partitions.
type handover struct {
	partitions []kafka.Partition
	// patience is as for engine.Drain.
	patience, drainBy, commitBy time.Time
	// stale skips the drain and the commit.
	stale bool
}

// handOver lets what is in progress finish, commits, and drops the partitions. If ctx ends first,
// it returns at once and leaves them to the next caller.
func (x *session) handOver(ctx context.Context, h handover) (unconfirmed int, err error) {
	x.with(func() { x.core.Drain(h.partitions, h.patience) })
	if !h.stale {
		unconfirmed = x.awaitDrain(ctx, h.drainBy)
	}
	if !h.stale && x.transactor == nil { // A transaction's commit is part of the drain.
		err = x.commitLast(ctx, h.commitBy)
	}
	if ctx.Err() == nil {
		x.with(func() { x.core.Drop(h.partitions) })
	}
	return unconfirmed, err
}

func (x *session) awaitDrain(ctx context.Context, deadline time.Time) int {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		x.stream.mu.Lock()
		unconfirmed := 0
		if !x.panicked {
			unconfirmed = x.core.Unconfirmed()
		}
		x.stream.mu.Unlock()
		if unconfirmed == 0 || ctx.Err() != nil {
			return unconfirmed
		}
		select {
		case <-x.stepped:
		case <-ctx.Done():
		}
	}
}

// commitLast tries a few times, since there will be no next commit to make up for it.
func (x *session) commitLast(ctx context.Context, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for tries := 1; ; tries++ {
		more, err := x.commit(ctx, false)
		for more {
			more, err = x.commit(ctx, false)
		}
		if handlers.ClassOf(err) != handlers.ClassOutage || tries == 6 {
			return err
		}
		select {
		case <-time.After(backoff(50*time.Millisecond, time.Second, tries)):
		case <-ctx.Done():
			return err
		}
	}
}
