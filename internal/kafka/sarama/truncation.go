package sarama

import (
	"context"
	"sort"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A leader that was elected while out of sync lacks records that were read, and writes others at
// their offsets. sarama has no request that asks where an epoch ends, so the log itself is searched.

// resumeAt returns where to go on reading from a new leader: p.from, unless its log parts from the old one before that.
func (c *client) resumeAt(ctx context.Context, address string, p *part) (int64, error) {
	spans, err := c.spansAt(ctx, address, p.partition)
	span := spans[p.partition]
	if err != nil || p.from <= span.Start {
		return p.from, err
	}
	// newer returns the start of the batch that is read at an offset, if a later leader wrote it, or else -1.
	newer := func(offset int64) int64 {
		var batch *kmsg.RecordBatch
		if err == nil {
			batch, err = c.batchAt(ctx, address, p, offset)
		}
		if batch == nil || batch.PartitionLeaderEpoch <= p.written {
			return -1
		}
		return batch.FirstOffset
	}
	end := min(p.from, span.End)
	if end > span.Start && newer(end-1) >= 0 {
		before := sort.Search(int(end-1-span.Start), func(i int) bool { return newer(span.Start+int64(i)) >= 0 })
		if first := newer(span.Start + int64(before)); first >= 0 {
			end = min(end, max(first, span.Start))
		}
	}
	if err != nil {
		return p.from, err
	}
	return end, nil
}

// batchAt returns nil if there is no batch, or one of an old format that has no epoch.
func (c *client) batchAt(ctx context.Context, address string, p *part, offset int64) (*kmsg.RecordBatch, error) {
	request := &sarama.FetchRequest{Version: fetchVersion, MaxBytes: 1, SessionEpoch: -1} // A broker gives the first batch whole.
	request.AddBlock(p.partition.Topic, p.partition.Number, offset, 1, p.epoch)
	response, err := c.fetchBatches(ctx, address, 0, request)
	if err != nil {
		return nil, err
	}
	blocks, errs := blocksOf(response)
	if block := blocks[p.partition]; block != nil {
		return headerOf(block.firstBatch()), nil
	}
	return nil, firstError(errs[p.partition], codeOf(sarama.ErrThrottlingQuotaExceeded))
}
