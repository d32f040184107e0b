package sarama

import (
	"context"
	"fmt"
	"slices"
	"time"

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

// take decompresses the fetches that are ready into batches, up to the size of a delivery, and returns the most serious
// error among them. What is left over waits behind the other partitions and brokers.
func (f *fetcher) take() (err error) {
	room := kafka.DeliveryBytes(f.client.bufferBytes)
	for len(f.ready) > 0 && room > 0 {
		job := f.ready[0]
		for len(job.parts) > 0 && room > 0 {
			p := job.parts[0]
			job.parts = job.parts[1:]
			if f.cursors[p.partition] != p.cursor || p.cursor.offset != p.asked || f.paused[p.partition] {
				continue
			}
			if p.block == nil {
				err = kafka.MoreSerious(err, p.err)
				continue
			}
			bytes, partErr := f.takePart(&p, room)
			room, err = room-bytes, kafka.MoreSerious(err, partErr)
			if p.block.firstBatch() != nil {
				p.asked, p.from = p.cursor.offset, p.cursor.offset
				job.parts = append(job.parts, p)
			}
		}
		f.ready = slices.Delete(f.ready, 0, 1)
		if len(job.parts) > 0 {
			f.ready = append(f.ready, job)
		} else {
			delete(f.busy, job.address)
		}
	}
	if len(f.ready) > 0 {
		signal(f.arrived)
	}
	return err
}

// takePart adds a partition's batches to the delivery until they fill the room, and returns their size.
func (f *fetcher) takePart(p *part, room int) (bytes int, err error) {
	if p.from < p.asked {
		p.cursor.written = -1
		err = errinfo.Plain(fmt.Errorf("fetching %s[%d]: %w: its new leader has other records from offset %d, and %d was next",
			p.partition.Topic, p.partition.Number, kafka.ErrTruncated, p.from, p.asked))
	}
	p.cursor.offset = p.from
	first := len(f.records)
	for bytes < room && p.block.firstBatch() != nil {
		records, size, decodeErr := f.decoder.appendBatch(f.records, p.partition, p.cursor, p.block)
		f.records, bytes = records, bytes+size
		if decodeErr != nil {
			p.block.batches, p.cursor.notBefore = nil, time.Now().Add(refetchAfter)
			err = kafka.MoreSerious(err, f.explain(p.partition, decodeErr))
		}
	}
	if p.cursor.offset > p.from {
		p.cursor.read = p.epoch
		f.batches = append(f.batches, kafka.Batch{Partition: p.partition, Records: f.records[first:], Next: p.cursor.offset, End: p.block.lastStable})
	}
	return bytes, err
}
