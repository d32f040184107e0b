package runner

import (
	"context"
	"time"

	"github.com/spillway-streams/spillway/internal/base/backoff"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// watchInterval is how often a stream asks where its partitions end, which also shows that Kafka is there.
const watchInterval = 3 * time.Second

// poller feeds the engine with records, and with what no fetch shows.
type poller struct {
	session *session
	wanted  chan struct{}
	// mayFetch and mustSeek are the engine's last word, and stop interrupts a poll. Stream.mu guards them.
	mayFetch, mustSeek bool
	stop               context.CancelFunc
}

// direct passes on the effects of a step. The caller holds the lock.
func (p *poller) direct(fetch, seek bool) {
	if seek && p.stop != nil {
		p.stop()
	}
	p.mayFetch, p.mustSeek = fetch, p.mustSeek || seek
	if p.mayFetch || p.mustSeek {
		signal(p.wanted)
	}
}

// run fetches whenever the engine has room.
func (p *poller) run() {
	for {
		select {
		case <-p.wanted:
			p.pollOnce()
		case <-p.session.ctx.Done():
			return
		}
	}
}

func (p *poller) pollOnce() {
	x := p.session
	ctx, cancel := context.WithCancel(x.ctx)
	defer cancel()
	var mayFetch, mustSeek bool
	x.locked(func() { mayFetch, mustSeek, p.mustSeek, p.stop = p.mayFetch, p.mustSeek, false, cancel })
	if mustSeek {
		x.client.Rewind(func() (offsets map[kafka.Partition]int64) {
			x.with(func() { offsets = x.engine.Seeks() })
			return offsets
		})
	} else if mayFetch { // Otherwise the signal is from before the last delivery.
		if err := x.client.Poll(ctx, p.deliver); err != nil && x.ctx.Err() == nil {
			x.noteResult(joining, err)
		}
		signal(x.woken)
	}
}

func (p *poller) deliver(batches []kafka.Batch) {
	x, prepared := p.session, make([]engine.Fetched, len(batches))
	for i, batch := range batches {
		prepared[i] = x.engine.Prepare(batch)
	}
	x.with(func() {
		p.mayFetch = false
		for _, fetched := range prepared {
			x.engine.Receive(fetched)
		}
	})
}

// watch notices lag on paused partitions, a cluster that has gone away, and changes to the stream's topics.
func (p *poller) watch() {
	for x := p.session; backoff.Sleep(x.ctx, watchInterval); {
		ranges, err := p.inspect()
		complete := false
		x.locked(func() { complete = x.engine.SetEnds(ranges) })
		if complete && ranges != nil {
			err = nil // Trouble with another member's partitions is not this one's.
		}
		if x.ctx.Err() == nil {
			x.noteResult(watching, err)
		}
	}
}

func (p *poller) inspect() (map[kafka.Partition]kafka.OffsetRange, error) {
	x := p.session
	ctx, cancel := context.WithTimeout(x.ctx, kafka.RequestTimeout/2)
	defer cancel()
	if err := x.topics.checkUnchanged(ctx, x.client); err != nil {
		return nil, err
	}
	var positions map[kafka.Partition]kafka.Offset
	x.locked(func() { positions = x.engine.Positions() })
	if err := x.subscription.CheckOffsets(ctx, x.client, positions); err != nil {
		return nil, err
	}
	return x.client.OffsetRanges(ctx, kafka.Names(x.topics.inputs)...)
}
