package runner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
)

const (
	requestTimeout = 10 * time.Second
	// watchInterval is how often a stream asks where its partitions end, which also shows that Kafka is there.
	watchInterval = 3 * time.Second
)

// loop steps the core and starts what it asks for. Nothing that it starts is waited for here.
func (x *session) loop() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		effects, state, cause, closed := x.step()
		if !closed {
			x.carryOut(&effects)
		}
		for _, event := range effects.Events {
			x.stream.Monitor.Report(event.Failure, event.Decision)
		}
		if closed {
			return
		}
		if state != "" {
			x.stream.Monitor.Set(state, cause)
		}
		signal(x.stepped)
		if timer.Stop(); !effects.Wake.IsZero() {
			timer.Reset(time.Until(effects.Wake))
		}
		select {
		case <-x.poked:
		case <-timer.C:
		}
	}
}

// step returns no state once the session is ending.
func (x *session) step() (effects engine.Effects, state State, cause *handlers.Failure, closed bool) {
	x.stream.mu.Lock()
	defer x.stream.mu.Unlock()
	if x.panicked {
		return effects, "", nil, x.closed
	}
	defer x.survive()
	effects = x.core.Step()
	if f := x.core.Failure(); f != nil {
		x.end(ending{failure: f})
	}
	if effects.Rewind && x.stopPoll != nil {
		x.stopPoll()
	}
	if x.mayFetch, x.mustRewind = effects.Fetch, x.mustRewind || effects.Rewind; x.mayFetch || x.mustRewind {
		signal(x.fetch)
	}
	if x.ctx.Err() == nil {
		var paused bool
		paused, cause = x.core.Condition()
		if !paused {
			cause = cmp.Or(cause, cmp.Or(x.troubles[:]...))
		}
		if state = StateOf(paused, cause); state == Running && !x.joined {
			state = Starting
		}
	}
	return effects, state, cause, x.closed
}

func (x *session) carryOut(effects *engine.Effects) {
	if effects.Abort {
		x.client.Abort()
	}
	if effects.Rollback {
		x.workers.Go(x.rollBack)
	}
	if checkpoint := effects.Commit; checkpoint != nil {
		x.workers.Go(func() { x.commitTransaction(checkpoint) })
	}
	for _, job := range effects.Jobs {
		go func() {
			defer func() {
				if value := recover(); value != nil {
					x.with(func() { x.crashed(value) })
				} else {
					x.with(func() { x.core.Finish(job) })
				}
			}()
			job.Run()
		}()
	}
	for names := range slices.Chunk(effects.Lookups, 1000) {
		go x.lookUp(names)
	}
	if len(effects.Resume) > 0 {
		x.client.Resume(effects.Resume)
	}
	if len(effects.Pause) > 0 {
		x.client.Pause(effects.Pause)
	}
	// Last, since it takes a while, and the jobs can run meanwhile.
	for _, window := range effects.Windows {
		x.client.Send(window.To, window.Records, func(acknowledged int, err error) {
			x.with(func() { x.core.Sent(window, acknowledged, err) })
		})
	}
	if len(effects.Windows) > 0 {
		x.client.Flush()
	}
}

func (x *session) lookUp(names []string) {
	ctx, cancel := context.WithTimeout(x.held, requestTimeout)
	defer cancel()
	answers := x.client.Topics(ctx, names...)
	x.with(func() {
		for _, answer := range answers {
			x.core.Resolved(answer)
		}
	})
}

// poll fetches whenever the core has room.
func (x *session) poll() {
	for {
		select {
		case <-x.fetch:
		case <-x.ctx.Done():
			return
		}
		x.pollOnce()
	}
}

func (x *session) pollOnce() {
	ctx, cancel := context.WithCancel(x.ctx)
	defer cancel()
	x.stream.mu.Lock()
	mayFetch, mustRewind := x.mayFetch, x.mustRewind
	x.mustRewind, x.stopPoll = false, cancel
	x.stream.mu.Unlock()
	if mustRewind {
		x.client.Rewind(func() (offsets map[kafka.Partition]int64) {
			x.with(func() { offsets = x.core.Rewinds() })
			return offsets
		})
		return
	}
	if !mayFetch {
		return // The signal is from before the last delivery.
	}
	err := x.client.Poll(ctx, func(batches []kafka.Batch) {
		x.with(func() {
			x.mayFetch = false
			for _, batch := range batches {
				x.core.Receive(batch)
			}
		})
	})
	if err != nil && x.ctx.Err() == nil {
		x.trouble(joining, err)
	}
	x.poke()
}

// watch notices what no fetch shows: lag on paused partitions, a cluster that has gone away, and
// changes to the stream's topics.
func (x *session) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-x.ctx.Done():
			return
		}
		if err := x.inspect(); x.ctx.Err() == nil {
			x.trouble(watching, err)
		}
	}
}

func (x *session) inspect() error {
	ctx, cancel := context.WithTimeout(x.ctx, requestTimeout/2)
	defer cancel()
	known := x.layout.topics()
	now := lookUp(ctx, x.client, kafka.Names(known)...)
	if err := kafka.CheckIDs(known, now); err != nil {
		return err
	}
	for i := 1; i < len(known); i++ { // The group sees to the source's new partitions.
		if now[i].Partitions > known[i].Partitions {
			return errinfo.Plain(fmt.Errorf("%w: topic %s has new partitions", kafka.ErrRejoin, now[i].Name))
		}
	}
	var positions map[kafka.Partition]kafka.Offset
	x.with(func() { positions = x.core.Positions() })
	if err := x.subscription.CheckOffsets(ctx, x.client, positions); err != nil {
		return err
	}
	spans, err := x.client.OffsetRanges(ctx, x.sources()...)
	complete := true
	x.with(func() {
		for _, partition := range x.core.Partitions() {
			span, known := spans[partition]
			if complete = complete && known; known {
				x.core.Ends(partition, span.Stable)
			}
		}
	})
	if complete {
		return nil // Trouble with another member's partitions is not this one's.
	}
	return err
}

func (x *session) sources() []string {
	if x.layout.redrive.Name == "" {
		return []string{x.layout.source.Name}
	}
	return []string{x.layout.source.Name, x.layout.redrive.Name}
}
