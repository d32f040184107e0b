package runner

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// lentProducer is the handlers.Producer that a stream lends to its dead-letter sink.
type lentProducer struct {
	client kafka.Client

	mu sync.Mutex
	// topics caches look-ups, until one is a minute old or a write fails.
	topics  map[string]kafka.Topic
	expires time.Time
}

func (p *lentProducer) Produce(ctx context.Context, records []record.Record) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expire()
	each := make(handlers.BatchError, len(records))
	lanes := map[kafka.Partition][]int{}
	for i, r := range records {
		topic := p.topic(ctx, r.Topic)
		if each[i] = topic.Err; topic.Err != nil {
			continue
		}
		to := kafka.Partition{Topic: r.Topic, Number: kafka.ForLetter(r.Key, r.Partition, topic.Partitions)}
		lanes[to] = append(lanes[to], i)
	}
	var sending sync.WaitGroup
	for to, indexes := range lanes {
		sending.Go(func() { p.sendAll(ctx, to, records, indexes, each) })
	}
	sending.Wait()
	err := batch.Join(each)
	if err != nil {
		p.expires = time.Time{}
	}
	return err
}

func (p *lentProducer) expire() {
	if time.Now().After(p.expires) {
		p.topics, p.expires = map[string]kafka.Topic{}, time.Now().Add(time.Minute)
	}
}

// lookUp is for the core, which lends a producer of its own under ExactlyOnce.
func (p *lentProducer) lookUp(ctx context.Context, name string) kafka.Topic {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expire()
	topic := p.topic(ctx, name)
	if soon := time.Now().Add(100 * time.Millisecond); topic.Err != nil && p.expires.After(soon) {
		p.expires = soon // Not at once, or each letter of a batch would wait for the same failure.
	}
	return topic
}

func (p *lentProducer) topic(ctx context.Context, name string) kafka.Topic {
	if _, known := p.topics[name]; !known {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		p.topics[name] = p.client.Topics(ctx, name)[0]
	}
	return p.topics[name]
}

// sendAll writes some of the records to one partition, in order, and notes their errors in each.
// It halves a window that is refused until the record at fault is alone.
func (p *lentProducer) sendAll(ctx context.Context, to kafka.Partition, records []record.Record, indexes []int, each []error) {
	for limit := len(indexes); len(indexes) > 0; {
		var window []*record.Record
		for bytes := 0; len(window) < min(limit, len(indexes)); {
			r := &records[indexes[len(window)]]
			if bytes += r.Size() + 10*r.Headers.Len() + 24; bytes > engine.MaxWindowBytes && len(window) > 0 {
				break
			}
			window = append(window, r)
		}
		acknowledged, err := p.send(ctx, to, window)
		indexes = indexes[acknowledged:]
		switch {
		case err == nil:
			limit = min(limit*2, len(indexes))
		case handlers.ClassOf(err) != handlers.ClassBadRecord:
			for _, i := range indexes {
				each[i] = err
			}
			return
		case len(window) == 1:
			each[indexes[0]], indexes = err, indexes[1:]
		default:
			limit = len(window) / 2
		}
	}
}

func (p *lentProducer) send(ctx context.Context, to kafka.Partition, window []*record.Record) (int, error) {
	type result struct {
		acknowledged int
		err          error
	}
	if ctx.Err() == nil {
		answer := make(chan result, 1)
		p.client.Send(to, window, func(acknowledged int, err error) { answer <- result{acknowledged, err} })
		p.client.Flush()
		select {
		case r := <-answer:
			return r.acknowledged, r.err
		case <-ctx.Done():
		}
	}
	return 0, handlers.Outage(fmt.Errorf("%w: %w", handlers.ErrUnconfirmed, ctx.Err()))
}
