package franz

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// maxDelivery leaves the rest of a fetch with the client, where a record takes a third of the memory.
const maxDelivery = 2048

// lending is the memory that Poll lends out, again and again.
type lending struct {
	batches []kafka.Batch
	records []record.Record
}

func (c *client) Poll(ctx context.Context, deliver func([]kafka.Batch)) error {
	fetches := c.consumer.PollRecords(ctx, maxDelivery)
	defer c.consumer.AllowRebalance()

	lent := &c.lent
	if count := fetches.NumRecords(); count > cap(lent.records) {
		lent.records = make([]record.Record, 0, count+count/4)
	}
	var gravest error
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if err := c.explainFetch(p.Topic, p.Partition, p.Err); err != nil && gravity(err) >= gravity(gravest) {
			gravest = err
		}
		if len(p.Records) == 0 {
			return
		}
		first, next := len(lent.records), p.Records[len(p.Records)-1].Offset+1
		for _, r := range p.Records {
			if !r.Attrs.IsControl() {
				lent.records = append(lent.records, imported(r))
			}
			r.Recycle()
		}
		lent.batches = append(lent.batches, kafka.Batch{
			Partition: kafka.Partition{Topic: p.Topic, Number: p.Partition}, Records: lent.records[first:],
			Next: next, End: p.LastStableOffset,
		})
	})
	if len(lent.batches) > 0 {
		deliver(lent.batches)
	}
	clear(lent.records)
	lent.records, lent.batches = lent.records[:0], lent.batches[:0]
	return gravest
}

func (c *client) Rewind(where func() map[kafka.Partition]int64) {
	// A poll whose context has ended takes no records, but holds off rebalances like any other.
	c.consumer.PollFetches(endedContext())
	defer c.consumer.AllowRebalance()
	c.consumer.SetOffsets(epochOffsets(where()))
}

// gravity ranks the errors of one poll, so that the one that needs the most action is returned.
func gravity(err error) int {
	switch {
	case handlers.ClassOf(err) == handlers.ClassFatal:
		return 3
	case errors.Is(err, kafka.ErrStale):
		return 2
	case errors.Is(err, kafka.ErrRejoin):
		return 1
	}
	return 0
}

func (c *client) explainFetch(topic string, partition int32, err error) error {
	if err == nil || (topic == "" && errors.Is(err, context.Canceled)) {
		return nil
	}
	if group, ok := errors.AsType[*kgo.ErrGroupSession](err); ok {
		return c.explain(group.Err, "taking part in group "+c.subscription.Group)
	}
	doing := fmt.Sprintf("fetching %s[%d]", topic, partition)
	plain := func(format string, args ...any) error {
		return errinfo.Plain(fmt.Errorf(doing+": "+format, args...))
	}
	if _, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
		return plain("%w: %w", kafka.ErrTruncated, err)
	}
	if _, ok := errors.AsType[*kgo.ErrDecompressTooLarge](err); ok {
		return handlers.Fatal(plain("%w; raise kgo.MaxDecompressBatchBytes", err))
	}
	explained := c.explain(err, doing)
	switch {
	case handlers.ClassOf(explained) == handlers.ClassFatal:
		return explained
	case errors.Is(err, kerr.UnknownTopicID):
		return plain("%w", kafka.ErrRecreated)
	}
	// The client may have stopped fetching the partition. A new one starts from the commit, which is
	// also when an offset that is out of range is dealt with.
	return plain("%w: %w", kafka.ErrRejoin, err)
}
