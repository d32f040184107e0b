package sarama

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// fetchVersion is the last that sarama has.
const fetchVersion = 12

// refetchAfter is how long a partition rests after a fetch that failed.
const refetchAfter = 200 * time.Millisecond

// fetcher keeps one fetch in progress or waiting for Poll, for each broker.
type fetcher struct {
	client  *client
	decoder *decoder
	// gate is held during a delivery, a rewind and each call to the member.
	gate chan struct{}
	// changed wakes fetchAll, and arrived wakes Poll.
	changed, arrived chan struct{}
	// batches and records are what one Poll hands over. The next Poll reuses them.
	batches []kafka.Batch
	records []record.Record

	mu      sync.Mutex
	cursors map[kafka.Partition]*cursor
	paused  map[kafka.Partition]bool
	// busy has the brokers whose fetch has not been delivered to its end.
	busy  map[string]bool
	ready []*fetch
	// stale means that a leader is unknown or has moved, and looking that a look-up is in progress.
	stale, looking bool
}

// cursor is the place in an assigned partition.
type cursor struct {
	// offset is the next to deliver, or -1 for the partition's start.
	offset    int64
	notBefore time.Time
	// written is the leader epoch of the last batch read, or -1, and read that of the leader that served it.
	written, read int32
}

// fetch is one request to a broker, and its result.
type fetch struct {
	address string
	parts   []part
}

// part is one partition of a fetch. It is of use only if its cursor is still at asked.
type part struct {
	partition kafka.Partition
	cursor    *cursor
	epoch     int32
	// written is the cursor's, if the leader has changed since it last read, and otherwise -1.
	written int32
	// from differs from asked once a start has been looked up, or the log has been found truncated.
	asked, from int64
	block       *block
	err         error
}

// movesCursor reports whether the part has records, or another place to read from.
func (p *part) movesCursor() bool {
	return p.block != nil && (p.block.firstBatch() != nil || p.from != p.asked)
}

func newFetcher(c *client, decoder *decoder) *fetcher {
	return &fetcher{
		client: c, decoder: decoder, gate: make(chan struct{}, 1), changed: make(chan struct{}, 1), arrived: make(chan struct{}, 1),
		cursors: map[kafka.Partition]*cursor{}, paused: map[kafka.Partition]bool{}, busy: map[string]bool{},
	}
}

func (f *fetcher) exclusively(do func()) {
	f.gate <- struct{}{}
	defer func() { <-f.gate }()
	do()
}

// update runs change under the lock, and then has fetchAll look for work.
func (f *fetcher) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	signal(f.changed)
}

func (f *fetcher) assign(starts map[kafka.Partition]int64) {
	f.update(func() {
		for p, offset := range starts {
			f.cursors[p] = &cursor{offset: offset, written: -1}
		}
	})
}

func (f *fetcher) unassign(partitions []kafka.Partition) {
	f.update(func() {
		for _, p := range partitions {
			delete(f.cursors, p)
		}
	})
}

func (f *fetcher) Pause(partitions []kafka.Partition) {
	f.update(func() {
		for _, p := range partitions {
			f.paused[p] = true
		}
	})
}

func (f *fetcher) Resume(partitions []kafka.Partition) {
	f.update(func() {
		for _, p := range partitions {
			delete(f.paused, p)
		}
	})
}

func (f *fetcher) Rewind(where func() map[kafka.Partition]int64) {
	f.exclusively(func() {
		offsets := where()
		f.update(func() {
			for p, offset := range offsets {
				if f.cursors[p] != nil {
					f.cursors[p] = &cursor{offset: offset, written: -1}
				}
			}
		})
	})
}

func (f *fetcher) fetchAll(ctx context.Context) {
	for {
		var again <-chan time.Time
		if f.dispatch(ctx) {
			again = time.After(refetchAfter / 2)
		}
		select {
		case <-f.changed:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// dispatch starts a fetch at each broker that is idle and has something to give. It reports whether a partition is resting.
func (f *fetcher) dispatch(ctx context.Context) (resting bool) {
	c, now := f.client, time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	parts := map[string][]part{}
	for p, at := range f.cursors {
		if f.paused[p] || now.Before(at.notBefore) {
			resting = resting || !f.paused[p]
			continue
		}
		if found, err := c.cluster.known(p.Topic).leaderOf(p.Number); err != nil {
			f.stale, at.notBefore, resting = true, now.Add(refetchAfter), true
		} else if !f.busy[found.address] {
			one := part{partition: p, cursor: at, epoch: found.epoch, written: -1, asked: at.offset, from: at.offset}
			if found.epoch != at.read {
				one.written = at.written
			}
			parts[found.address] = append(parts[found.address], one)
		}
	}
	for address, some := range parts {
		f.busy[address] = true
		c.workers.Go(func() {
			done := &fetch{address: address, parts: some}
			f.finish(done, f.request(ctx, done))
		})
	}
	if f.stale && !f.looking {
		f.stale, f.looking = false, true
		c.workers.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
			defer cancel()
			_, _ = c.lookUp(ctx, c.group.topics()...) // The stream's own look-ups report an outage.
			f.update(func() { f.looking = false })
		})
	}
	return resting
}

func (f *fetcher) request(ctx context.Context, job *fetch) error {
	c := f.client
	for i := range job.parts {
		if p := &job.parts[i]; p.from < 0 {
			spans, err := c.spansAt(ctx, job.address, p.partition)
			p.from, p.err = spans[p.partition].Start, err
		} else if p.written >= 0 {
			p.from, p.err = c.resumeAt(ctx, job.address, p)
		}
	}
	if err := c.fetchAt(ctx, job.address, job.parts); err != nil {
		return err
	}
	for _, p := range job.parts {
		if p.movesCursor() {
			// sarama fetches by name, so only this shows that the records are not those of a new topic.
			topics, err := c.lookUpAt(ctx, job.address, c.group.topics())
			if err != nil {
				return err
			}
			return kafka.CheckIDs(c.group.Topics, c.topicsOf(c.group.topics(), topics, nil))
		}
	}
	return nil
}

// fetchAt gives each part that has no error yet its block, or an error.
func (c *client) fetchAt(ctx context.Context, address string, parts []part) error {
	settings, size := &c.config.Consumer, kafka.FetchBytes(c.bufferBytes)
	request := &sarama.FetchRequest{
		Version: fetchVersion, MaxWaitTime: millis(settings.MaxWaitTime), MinBytes: settings.Fetch.Min, MaxBytes: size,
		Isolation: sarama.ReadCommitted, SessionEpoch: -1,
	}
	for _, p := range parts {
		if p.err == nil {
			// A broker exceeds the limit for the first partition only. sarama's order is random, so each has its turn.
			request.AddBlock(p.partition.Topic, p.partition.Number, p.from, size/2, p.epoch)
		}
	}
	response, err := c.fetchBatches(ctx, address, settings.MaxWaitTime, request)
	if err != nil {
		return err
	}
	if err := codeOf(sarama.KError(response.ErrorCode)); err != nil {
		return err
	}
	blocks, errs := blocksOf(response)
	for i := range parts {
		if p := &parts[i]; p.err == nil {
			p.block, p.err = blocks[p.partition], errs[p.partition]
		}
	}
	return nil
}

// finish keeps a fetch for Poll, if it has anything to tell.
func (f *fetcher) finish(job *fetch, err error) {
	f.update(func() {
		news := false
		for i := range job.parts {
			p := &job.parts[i]
			if err != nil {
				p.block, p.err = nil, err
			}
			if p.err != nil {
				f.stale, p.cursor.notBefore = true, time.Now().Add(refetchAfter)
				p.err = f.explain(p.partition, p.err)
			}
			news = news || p.err != nil || p.movesCursor()
			if p.block != nil && p.from == p.asked {
				p.cursor.read = p.epoch
			}
		}
		if news {
			f.ready = append(f.ready, job)
			signal(f.arrived)
		} else {
			delete(f.busy, job.address)
		}
	})
}

// explain returns nil for what fetching again will mend.
func (f *fetcher) explain(p kafka.Partition, err error) error {
	doing := fmt.Sprintf("fetching %s[%d]", p.Topic, p.Number)
	switch explained := f.client.explain(err, doing); {
	case errors.Is(err, kgo.ErrMaxDecompress):
		return handlers.Fatal(errinfo.Plain(fmt.Errorf("%s: %w; raise sarama.MaxDecompressedBatchSize", doing, sarama.ErrDecompressedBatchTooLarge)))
	case oversized(err): // Not fatal, since a proxy's error page during an outage reads the same.
		err = fmt.Errorf("%w; if a batch is that large, raise sarama.MaxResponseSize", err)
	case handlers.ClassOf(explained) == handlers.ClassFatal || errors.Is(err, kafka.ErrStale):
		return explained
	case handlers.ClassOf(explained) == handlers.ClassOutage && transient(err):
		return nil
	}
	// A new session starts from the commit, which is also when an offset that is out of range is dealt with.
	return errinfo.Plain(fmt.Errorf("%s: %w: %w", doing, kafka.ErrRejoin, err))
}
