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

// maxDeliveryRecords leaves the rest of a fetch with the client, where a record takes a third of the memory.
const maxDeliveryRecords = 2048

// delivery is what one Poll hands over. The next Poll reuses its slices.
type delivery struct {
	batches []kafka.Batch
	records []record.Record
	// polled counts the records and the transaction markers.
	polled int
}

func (c *client) Poll(ctx context.Context, deliver func([]kafka.Batch)) error {
	defer c.consumer.AllowRebalance()
	defer c.delivery.reset()
	err := c.fillDelivery(ctx)
	if c.consumer.BufferedFetchRecords() == 0 {
		c.limiter.forgetPolled()
	}
	if len(c.delivery.batches) > 0 {
		deliver(c.delivery.batches)
	}
	return err
}

// fillDelivery waits for one record, and adds others that the client holds, up to the limits of a delivery.
// franz-go polls by count, and the size of the records is known only once the first has come.
func (c *client) fillDelivery(ctx context.Context) error {
	d := &c.delivery
	if err := c.addFetches(c.consumer.PollRecords(ctx, 1)); err != nil || d.polled == 0 {
		return err
	}
	// Asking for one more also takes the empty partitions at the end of a fetch, which lets the next fetch begin.
	limit := min(maxDeliveryRecords, d.polled+int(c.consumer.BufferedFetchRecords())+1)
	room, counted := kafka.DeliveryBytes(c.cfg.BufferBytes), 0
	if int(c.consumer.BufferedFetchBytes()) <= room/2 {
		return c.addBuffered(limit - d.polled) // They all fit, so there is no need to add up their sizes.
	}
	for d.polled < limit {
		for ; counted < len(d.records); counted++ {
			room -= d.records[counted].Size()
		}
		if room <= 0 {
			break
		}
		before := d.polled
		if err := c.addBuffered(min(limit-d.polled, c.limiter.recordsIn(room))); err != nil || d.polled == before {
			return err
		}
	}
	return nil
}

// addBuffered adds at most count records without waiting. A second poll before AllowRebalance does not wait for a rebalance either.
func (c *client) addBuffered(count int) error {
	return c.addFetches(c.consumer.PollRecords(nil, count)) //nolint:staticcheck // A nil context is franz-go's way to poll without waiting.
}

// addFetches adds polled records to the delivery, and returns the most serious error among them.
func (c *client) addFetches(fetches kgo.Fetches) (err error) {
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		err = kafka.MoreSerious(err, c.explainFetch(p.Topic, p.Partition, p.Err))
		if loss, truncated := errors.AsType[*kgo.ErrDataLoss](p.Err); truncated {
			// The stream must hear where the log now ends, even if no record follows.
			c.delivery.batches = append(c.delivery.batches, kafka.Batch{Partition: kafka.Partition{Topic: p.Topic, Number: p.Partition}, Next: loss.ResetTo, End: loss.ResetTo})
		}
		if len(p.Records) > 0 {
			c.delivery.add(&p)
		}
	})
	return err
}

func (d *delivery) add(p *kgo.FetchTopicPartition) {
	partition, first := kafka.Partition{Topic: p.Topic, Number: p.Partition}, len(d.records)
	if last := len(d.batches) - 1; last >= 0 && d.batches[last].Partition == partition {
		first -= len(d.batches[last].Records) // These records continue the last batch.
		d.batches = d.batches[:last]
	}
	next := p.Records[len(p.Records)-1].Offset + 1
	for _, r := range p.Records {
		if !r.Attrs.IsControl() {
			d.records = append(d.records, imported(r))
		}
		r.Recycle()
	}
	d.polled += len(p.Records)
	d.batches = append(d.batches, kafka.Batch{Partition: partition, Records: d.records[first:], Next: next, End: p.LastStableOffset})
}

// reset lets go of the fetched bytes.
func (d *delivery) reset() {
	clear(d.records)
	clear(d.batches)
	d.records, d.batches, d.polled = d.records[:0], d.batches[:0], 0
}

func (c *client) Rewind(where func() map[kafka.Partition]int64) {
	// A poll whose context has ended takes no records, but holds off rebalances like any other.
	c.consumer.PollFetches(endedContext())
	defer c.consumer.AllowRebalance()
	c.consumer.SetOffsets(epochOffsets(where()))
}

// explainFetch returns nil for what needs no action.
func (c *client) explainFetch(topic string, partition int32, err error) error {
	if err == nil || errors.Is(err, errFetchFull) || (topic == "" && errors.Is(err, context.Canceled)) {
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
