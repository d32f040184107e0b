package sarama

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// ReadLogs is called only for a parking topic that the default client has left. Finishing a parked record
// takes a transaction, so it fails if a partition still holds one, and otherwise has no records to visit.
func (c *client) ReadLogs(ctx context.Context, from map[kafka.Partition]int64, visit func([]kafka.Batch)) (err error) {
	var empty []kafka.Batch
	for partition := range from {
		if failed := c.checkNothingParked(ctx, partition); failed != nil {
			err = kafka.MoreSerious(err, failed)
		} else {
			empty = append(empty, kafka.Batch{Partition: partition})
		}
	}
	visit(empty)
	return err
}

func (c *client) checkNothingParked(ctx context.Context, from kafka.Partition) error {
	doing := fmt.Sprintf("reading %s[%d]", from.Topic, from.Number)
	found, err := c.leaderOf(ctx, from, true)
	if err != nil {
		return c.explain(err, doing)
	}
	spans, err := c.spansAt(ctx, found.address, from)
	if err != nil {
		return c.explain(err, doing)
	}
	live, decoder := map[string]bool{}, &decoder{decompressor: c.decoder.decompressor}
	// Up to End and not Stable, so that an open transaction is waited for.
	for at := (&cursor{offset: spans[from].Start}); at.offset < spans[from].End; {
		parts := []part{{partition: from, epoch: found.epoch, from: at.offset}}
		if err := firstError(c.fetchAt(ctx, found.address, parts), parts[0].err); isAny(err, sarama.ErrOffsetOutOfRange) {
			return handlers.Outage(c.explain(err, doing)) // The log's start has moved.
		} else if err != nil {
			return c.explain(err, doing)
		}
		var records []record.Record
		for b := parts[0].block; b != nil && b.firstBatch() != nil; {
			if records, _, err = decoder.appendBatch(records, from, at, b); err != nil {
				return c.explain(err, doing)
			}
		}
		for _, r := range records {
			live[string(r.Key)] = true
			if r.Value == nil {
				delete(live, string(r.Key))
			}
		}
	}
	if len(live) > 0 {
		return handlers.Fatal(errinfo.Plain(fmt.Errorf("%s[%d] still holds %d parked records, which sarama cannot finish; run the stream on the default client until none is left",
			from.Topic, from.Number, len(live))))
	}
	return nil
}
