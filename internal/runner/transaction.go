package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// Under ExactlyOnce the core says when to commit and when to roll back, one at a time.

var errOvertaken = handlers.Outage(errinfo.Plain(fmt.Errorf("committing offsets: %w", kafka.ErrRebalancing)))

// transact completes the core's settings, and returns Subscription.Run.
func (x *session) transact(cfg *engine.Config, lent *lentProducer) string {
	if !cfg.ExactlyOnce {
		return ""
	}
	x.transactor = x.client.(kafka.Transactor) // New has refused any other client.
	cfg.TransactionTimeout, cfg.LookUp = x.transactor.TransactionTimeout(), lent.lookUp
	cfg.CommitInterval = min(cfg.CommitInterval, cfg.TransactionTimeout/3)
	return x.stream.runID
}

func (x *session) rollBack() {
	ctx, cancel := context.WithTimeout(x.held, requestTimeout)
	defer cancel()
	err := x.transactor.Rollback(ctx)
	if x.held.Err() == nil {
		x.trouble(rollingBack, err)
	}
	x.with(func() { x.core.RolledBack(err) })
}

func (x *session) commitTransaction(checkpoint *engine.Checkpoint) {
	figures := x.stream.Plan.Core.Tally
	x.committing <- struct{}{} // Any other holder gives it up at once.
	defer func() { <-x.committing }()
	ctx, cancel := context.WithTimeout(x.held, requestTimeout)
	defer cancel()
	err := errOvertaken
	x.with(func() {
		if (x.ending == nil || !x.ending.stale) && !checkpoint.Outdated() {
			err = nil
		}
		// A rebalance that takes none of its partitions need not make it abort.
		x.cancelCommit = func() {
			if checkpoint.Outdated() {
				cancel()
			}
		}
	})
	if err == nil {
		err = x.client.Commit(ctx, checkpoint.Commit)
	}
	if err != nil && errors.Is(ctx.Err(), context.Canceled) && !errors.Is(err, kafka.ErrStale) {
		err = errOvertaken
	}
	if x.held.Err() == nil {
		x.trouble(committing, err)
	}
	if err != nil {
		figures.CommitFailures.Add(1)
		x.with(func() { x.core.CommitFailed(err) })
		return
	}
	figures.Commits.Add(1)
	x.with(func() { x.core.Committed(checkpoint) })
}

// renewRegularly stands in for commitRegularly.
func (x *session) renewRegularly() {
	for wait := firstRenewal; x.layout.redrive.Name != ""; wait = renewInterval {
		select {
		case <-time.After(wait):
			x.with(func() { x.core.Checkpoint(true) })
		case <-x.ctx.Done():
			return
		}
	}
}
