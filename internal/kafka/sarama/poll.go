package sarama

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
)

func (f *fetcher) Poll(ctx context.Context, deliver func([]kafka.Batch)) error {
	select {
	case <-f.arrived:
	case <-ctx.Done():
		return nil
	}
	select {
	case f.gate <- struct{}{}:
		defer func() { <-f.gate }()
	case <-ctx.Done():
		signal(f.arrived)
		return nil
	}
	var err error
	f.update(func() { err = f.take() })
	if len(f.batches) > 0 {
		deliver(f.batches)
	}
	clear(f.records)
	clear(f.batches)
	f.records, f.batches = f.records[:0], f.batches[:0]
	return err
}

// take turns the fetches that are ready into batches, and returns the error that needs the most action.
func (f *fetcher) take() (gravest error) {
	for _, job := range f.ready {
		delete(f.busy, job.address)
		for _, p := range job.parts {
			if f.cursors[p.partition] != p.cursor || p.cursor.offset != p.asked || f.paused[p.partition] {
				continue
			}
			if p.err != nil && gravity(p.err) >= gravity(gravest) {
				gravest = p.err
			}
			if p.block == nil {
				continue
			}
			if p.from < p.asked {
				p.cursor.written = -1
				gravest = firstError(gravest, errinfo.Plain(fmt.Errorf("fetching %s[%d]: %w: its new leader has other records from offset %d, and %d was next",
					p.partition.Topic, p.partition.Number, kafka.ErrTruncated, p.from, p.asked)))
			}
			first := len(f.records)
			if f.records, p.cursor.offset = appendRecords(f.records, p.partition, p.from, p.block); p.cursor.offset > p.from {
				p.cursor.written, p.cursor.read = lastEpoch(p.block, p.cursor.written), p.epoch
				f.batches = append(f.batches, kafka.Batch{Partition: p.partition, Records: f.records[first:], Next: p.cursor.offset, End: p.block.LastStableOffset})
			}
		}
	}
	f.ready = nil
	return gravest
}

func gravity(err error) int {
	switch {
	case handlers.ClassOf(err) == handlers.ClassFatal:
		return 2
	case errors.Is(err, kafka.ErrStale):
		return 1
	}
	return 0
}
