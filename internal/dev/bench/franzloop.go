package main

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// franzLoop is the least that an at-least-once splitter can do on franz-go. It sends each fetched record
// on as it is, and once a second waits for the acknowledgements and commits. Any failure ends it.
func (c *contestant) franzLoop(ctx context.Context) error {
	var failed atomic.Pointer[error]
	fail := func(err error) { failed.CompareAndSwap(nil, &err) }
	acknowledged := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	commit := func(client *kgo.Client) {
		err := client.Flush(context.Background())
		if err == nil && failed.Load() == nil {
			err = client.CommitUncommittedOffsets(context.Background())
		}
		acknowledged(nil, err)
	}
	s := c.Streams[0]
	opts := []kgo.Opt{
		kgo.SeedBrokers(c.Broker), kgo.ConsumerGroup(s.Group), kgo.ConsumeTopics(s.Source), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableClientMetrics(), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, _ map[string][]int32) { commit(client) }),
	}
	if c.LowLatency {
		opts = append(opts, kgo.ProducerLinger(0))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()

	topics := routes(s)
	for ctx.Err() == nil && failed.Load() == nil {
		interval, cancel := context.WithTimeout(ctx, commitInterval)
		for interval.Err() == nil {
			fetches := client.PollFetches(interval)
			fetches.EachError(func(_ string, _ int32, err error) {
				if !errors.Is(err, interval.Err()) {
					fail(err)
				}
			})
			fetches.EachRecord(func(r *kgo.Record) {
				r.Topic = ""
				for _, h := range r.Headers {
					if h.Key == typeHeader {
						r.Topic = topics[string(h.Value)]
					}
				}
				client.Produce(context.Background(), r, acknowledged)
			})
			client.AllowRebalance()
		}
		cancel()
		commit(client)
	}
	if err := failed.Load(); err != nil {
		return *err
	}
	return nil
}
