package produce

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// SinkProducer is the handlers.Producer of a dead-letter sink whose letters are in no transaction.
// Unlike the rest of this package, it calls the client and blocks.
type SinkProducer struct {
	Client kafka.Client

	mu sync.Mutex
	// topics caches look-ups for a minute, or until a write fails.
	topics  map[string]kafka.Topic
	expires time.Time
}

// Produce implements handlers.Producer.
func (p *SinkProducer) Produce(ctx context.Context, records []record.Record) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().After(p.expires) {
		p.topics, p.expires = map[string]kafka.Topic{}, time.Now().Add(time.Minute)
	}
	each := make(handlers.BatchError, len(records))
	byPartition := map[kafka.Partition][]int{}
	for i, r := range records {
		topic := p.lookUp(ctx, r.Topic)
		each[i] = topic.Err
		if topic.Err == nil {
			to := kafka.Partition{Topic: r.Topic, Number: int32(kafka.LetterHash(r.Key, r.Partition) % uint32(topic.Partitions))}
			byPartition[to] = append(byPartition[to], i)
		}
	}
	var sending sync.WaitGroup
	for to, indexes := range byPartition {
		own := make([]*record.Record, len(indexes))
		for i, index := range indexes {
			own[i] = &records[index]
		}
		sending.Go(func() {
			done, err := SendAll(own,
				func(first, end int) (int, error) { return p.send(ctx, to, own[first:end]) },
				func(err error) bool { return handlers.ClassOf(err) == handlers.ClassBadRecord },
				func(i int, err error) { each[indexes[i]] = err })
			for _, index := range indexes[done:] {
				each[index] = err
			}
		})
	}
	sending.Wait()
	err := batch.Join(each)
	if err != nil {
		p.expires = time.Time{}
	}
	return err
}

func (p *SinkProducer) lookUp(ctx context.Context, name string) kafka.Topic {
	if _, known := p.topics[name]; !known {
		ctx, cancel := context.WithTimeout(ctx, kafka.RequestTimeout)
		defer cancel()
		p.topics[name] = p.Client.Topics(ctx, name)[0]
	}
	return p.topics[name]
}

func (p *SinkProducer) send(ctx context.Context, to kafka.Partition, records []*record.Record) (int, error) {
	if ctx.Err() == nil {
		answer := make(chan kafka.SendResult, 1)
		p.Client.Send(to, records, func(result kafka.SendResult) { answer <- result })
		p.Client.Flush()
		select {
		case result := <-answer:
			return result.Acknowledged, result.Err
		case <-ctx.Done():
		}
	}
	return 0, handlers.Outage(fmt.Errorf("%w: %w", handlers.ErrUnconfirmed, ctx.Err()))
}
