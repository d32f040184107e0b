package franz

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/errinfo"
	"github.com/spillway-streams/spillway/internal/port"
	"github.com/spillway-streams/spillway/record"
)

// producer is one franz-go client that writes. It is replaced, and not purged, when its state is
// stale: a new one has a new producer id, so no batch can be mistaken for a repeat of an old one.
type producer struct {
	*kgo.Client
	cancel context.CancelFunc
	// sends counts those in progress, under client.mu.
	sends int
	unanswered
	// owner is who its open transaction began under.
	owner identity
}

// unanswered is the hook that notices requests that were written and never answered.
type unanswered struct {
	// cuts counts the produce requests.
	cuts atomic.Int64
	// haunted is set by one of any kind, which may yet reach a broker.
	haunted atomic.Bool
}

func (p *unanswered) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if e2e.BytesWritten == 0 || e2e.Err() == nil {
		return
	}
	if p.haunted.Store(true); key == kmsg.Produce.Int16() {
		p.cuts.Add(1)
	}
}

func producing(maxBatch int32) []kgo.Opt {
	return []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(maxBatch),
		// The linger keeps a window in one batch. ProduceSync ends it once the window is buffered.
		kgo.ProducerLinger(20 * time.Millisecond),
		kgo.MaxBufferedRecords(1 << 30),
		// A leader's move is seen to at once, and anything longer is the core's to wait for. franz-go
		// still retries without limit when it cannot know whether a batch was written.
		kgo.RecordRetries(2),
		kgo.UnknownTopicRetries(2),
	}
}

func (c *client) maxRequest() int32 {
	size, _ := c.requests.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	return size
}

func (c *client) acquire() (*producer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.producer == nil && c.transactional() {
		return nil, errNoTransaction // Only Rollback begins one.
	} else if c.producer == nil {
		if _, err := c.openProducer(append(c.guarding(), kgo.ProducerOnDataLossDetected(c.reportLoss))); err != nil {
			return nil, err
		}
	}
	c.producer.sends++
	return c.producer, nil
}

// reportLoss is for a gap in the broker's count of batches, which franz-go mends and would keep to itself.
func (c *client) reportLoss(topic string, partition int32) {
	if c.member != nil {
		c.member.Failed(errinfo.Plain(fmt.Errorf("%w, or its count of them: acknowledged writes to %s[%d] may be gone", port.ErrTruncated, topic, partition)))
	}
}

// openProducer makes a new producer the current one. The caller holds the lock.
func (c *client) openProducer(options []kgo.Opt) (*producer, error) {
	if c.ctx.Err() != nil {
		return nil, kgo.ErrClientClosed
	}
	p := &producer{}
	ctx, cancel := context.WithCancel(c.ctx)
	// The core bounds each window, and only the broker knows a topic's limit.
	opened, err := c.open(ctx, nil, slices.Concat(producing(c.maxRequest()), options, []kgo.Opt{kgo.WithHooks(&p.unanswered)}))
	if err != nil {
		cancel()
		return nil, err
	}
	p.Client, p.cancel = opened, cancel
	c.producer, c.producers[p] = p, true
	return p, nil
}

// release ends a send. With retire, later sends get a new producer.
func (c *client) release(p *producer, retire bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if retire && c.producer == p {
		c.producer = nil
	}
	if p.sends--; p.sends == 0 && c.producer != p {
		c.discard(p)
	}
}

func (c *client) discard(p *producer) {
	if c.producers[p] {
		delete(c.producers, p)
		p.cancel()
		c.closing.Go(p.Close)
	}
}

func (c *client) Abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.producer = nil
	for p := range c.producers {
		c.discard(p)
	}
}

func (c *client) Send(to port.Partition, records []*record.Record, done func(int, error)) {
	p, err := c.acquire() // Now, so that an Abort that follows cannot miss it.
	if err == nil && c.transactional() {
		c.txn.open.Store(true)
	}
	go func() {
		if err != nil {
			done(0, c.explain(err, "producing"))
			return
		}
		cuts := p.cuts.Load()
		acknowledged, err := p.write(to, records)
		if err == nil {
			c.txn.wrote.Store(true)
			c.release(p, false)
			done(acknowledged, nil)
			return
		}
		p.ForceMetadataRefresh()
		explained := c.explain(err, fmt.Sprintf("producing %d bytes to %s[%d]", records[acknowledged].Size(), to.Topic, to.Number))
		class := handlers.ClassOf(explained)
		if class == handlers.ClassOutage && (p.cuts.Load() != cuts || errors.Is(err, kerr.UnknownServerError) || errors.Is(err, kgo.ErrClientClosed) || errors.Is(err, context.Canceled)) {
			explained = errinfo.Plain(fmt.Errorf("%w: %w", handlers.ErrUnconfirmed, explained))
		}
		// franz-go never forgets a topic's id, nor a fatal answer to its request for a producer id.
		stuck := class == handlers.ClassFatal || (class == handlers.ClassOutage && c.transactional())
		c.release(p, stuck || errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition))
		done(acknowledged, explained)
	}()
}

// slab is the client's form of a window.
type slab struct {
	records  []kgo.Record
	pointers []*kgo.Record
}

var slabs = sync.Pool{New: func() any { return new(slab) }}

func (p *producer) write(to port.Partition, records []*record.Record) (int, error) {
	s := slabs.Get().(*slab)
	s.records, s.pointers = slices.Grow(s.records[:0], len(records))[:len(records)], s.pointers[:0]
	defer func() {
		clear(s.records)
		slabs.Put(s)
	}()
	for i, r := range records {
		export(&s.records[i], r, to)
		s.pointers = append(s.pointers, &s.records[i])
	}
	results := p.ProduceSync(context.Background(), s.pointers...)
	if results.FirstErr() == nil {
		return len(records), nil
	}
	// Results come in the order of their answers, which need not be that of the records.
	failed := map[*kgo.Record]error{}
	for _, result := range results {
		failed[result.Record] = result.Err
	}
	first := slices.IndexFunc(s.pointers, func(r *kgo.Record) bool { return failed[r] != nil })
	return first, failed[s.pointers[first]]
}
