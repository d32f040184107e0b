// Package devbroker is an in-memory Kafka broker for demos and tests. It listens only on loopback,
// and keeps nothing when it stops.
package devbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/record"
)

// Start starts a cluster of one broker on a free port, unless options say otherwise.
func Start(options ...kfake.Opt) (*kfake.Cluster, error) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(0)}, options...)...)
	if err != nil {
		return nil, fmt.Errorf("starting the embedded broker: %w", err)
	}
	return cluster, nil
}

// Write produces each record to its Topic and Partition, on any cluster.
func Write(ctx context.Context, connect []kgo.Opt, records ...record.Record) error {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.UnknownTopicRetries(50), kgo.ProducerBatchMaxBytes(1048588),
	}, connect...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	converted := make([]*kgo.Record, len(records))
	for i, r := range records {
		converted[i] = &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		for _, h := range r.Headers.All() {
			converted[i].Headers = append(converted[i].Headers, kgo.RecordHeader(h))
		}
	}
	return client.ProduceSync(ctx, converted...).FirstErr()
}

// Read returns the committed records that a topic holds now, partition by partition, on any cluster.
func Read(ctx context.Context, connect []kgo.Opt, topic string) ([]record.Record, error) {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.FetchMaxWait(50 * time.Millisecond),
	}, connect...)...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	starts, startErr := admin.ListStartOffsets(ctx, topic)
	ends, endErr := admin.ListCommittedOffsets(ctx, topic)
	if err := errors.Join(startErr, endErr, starts.Error(), ends.Error()); err != nil {
		return nil, fmt.Errorf("reading %s: %w", topic, err)
	}
	unread := map[int32]int64{}
	for partition, end := range ends[topic] {
		if end.Offset > starts[topic][partition].Offset {
			unread[partition] = end.Offset
		}
	}
	var records []record.Record
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("reading %s: %w", topic, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset < unread[r.Partition] && !r.Attrs.IsControl() {
				records = append(records, convert(r))
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	slices.SortStableFunc(records, func(a, b record.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	return records, nil
}

func convert(r *kgo.Record) record.Record {
	headers := make([]record.Header, len(r.Headers))
	for i, h := range r.Headers {
		headers[i] = record.Header(h)
	}
	return record.Record{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
		Key: r.Key, Value: r.Value, Headers: record.NewHeaders(headers...), Timestamp: r.Timestamp,
	}
}
