package sarama

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// Every message format starts with an offset and a length, and has its version, or magic byte, in the same place.
const (
	lengthEnd = 12
	magicAt   = 16
)

// The attributes of a record batch.
const (
	transactionalBit = 0x10
	controlBit       = 0x20
)

// noTimestamp is Kafka's -1.
var noTimestamp = time.UnixMilli(-1)

// block is one partition's share of a fetch response. Its batches stay compressed until they are delivered.
type block struct {
	batches    []byte
	lastStable int64
	// aborted has the aborted transactions that begin in later batches, in order. aborting has the producers of those that are open.
	aborted  []kmsg.FetchResponseTopicPartitionAbortedTransaction
	aborting map[int64]bool
}

// blocksOf returns each partition's block, or its error. A throttled fetch has neither.
func blocksOf(response *kmsg.FetchResponse) (map[kafka.Partition]*block, map[kafka.Partition]error) {
	blocks, errs := map[kafka.Partition]*block{}, map[kafka.Partition]error{}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			partition := kafka.Partition{Topic: topic.Topic, Number: answer.Partition}
			if err := codeOf(sarama.KError(answer.ErrorCode)); err != nil {
				errs[partition] = err
				continue
			}
			slices.SortFunc(answer.AbortedTransactions, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
				return cmp.Compare(a.FirstOffset, b.FirstOffset)
			})
			blocks[partition] = &block{batches: answer.RecordBatches, lastStable: answer.LastStableOffset, aborted: answer.AbortedTransactions}
		}
	}
	return blocks, errs
}

// firstBatch returns nil if no whole batch is left. A broker cuts the last one short at the fetch's limit.
func (b *block) firstBatch() []byte {
	if len(b.batches) <= magicAt {
		return nil
	}
	end := lengthEnd + int64(binary.BigEndian.Uint32(b.batches[lengthEnd-4:]))
	if end > int64(len(b.batches)) {
		return nil
	}
	return b.batches[:end]
}

// headerOf returns nil for the formats from before Kafka 0.11, which an old log can still hold.
func headerOf(batch []byte) *kmsg.RecordBatch {
	var header kmsg.RecordBatch
	if len(batch) <= magicAt || batch[magicAt] != 2 || header.ReadFrom(batch) != nil {
		return nil
	}
	return &header
}

// isCommitted reports whether a batch's records are to be delivered. It must be given each batch, in order.
func (b *block) isCommitted(header *kmsg.RecordBatch, records []*kgo.Record) bool {
	for len(b.aborted) > 0 && b.aborted[0].FirstOffset <= header.FirstOffset+int64(header.LastOffsetDelta) {
		if b.aborting == nil {
			b.aborting = map[int64]bool{}
		}
		b.aborting[b.aborted[0].ProducerID] = true
		b.aborted = b.aborted[1:]
	}
	if header.Attributes&controlBit == 0 {
		return header.Attributes&transactionalBit == 0 || !b.aborting[header.ProducerID]
	}
	// A marker's key is a version and then a type, which is 0 for an abort.
	if len(records) > 0 && len(records[0].Key) >= 4 && binary.BigEndian.Uint16(records[0].Key[2:]) == 0 {
		delete(b.aborting, header.ProducerID)
	}
	return false
}

// decoder turns batches into records, one batch at a time. It uses franz-go's parser, since sarama exports none.
type decoder struct {
	decompressor kgo.Decompressor
	// parsed is reused for each batch.
	parsed []kgo.Record
}

// newDecoder returns a decoder that keeps to sarama.MaxDecompressedBatchSize.
func newDecoder() (*decoder, error) {
	if sarama.MaxDecompressedBatchSize <= 0 {
		return &decoder{decompressor: kgo.DefaultDecompressor()}, nil
	}
	// franz-go makes a decompressor with a limit only for a client. This one connects to nothing.
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	owner, err := kgo.NewClient(kgo.WithContext(ctx), kgo.SeedBrokers("unused.invalid"), kgo.DisableClientMetrics(), kgo.MaxDecompressBatchBytes(int(sarama.MaxDecompressedBatchSize)))
	if err != nil {
		return nil, fmt.Errorf("sarama.MaxDecompressedBatchSize is invalid: %w", err)
	}
	defer owner.Close()
	decompressor, _ := owner.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	return &decoder{decompressor: decompressor}, nil
}

// GetRecords and PutRecords implement kgo.PoolRecords.
func (d *decoder) GetRecords(count int) []kgo.Record {
	d.parsed = resized(d.parsed, count)
	return d.parsed[:count:count]
}

func (*decoder) PutRecords([]kgo.Record) {}

// This compiles only while the two header types have the same layout, which appendBatch relies on.
var _ = zerocopy.Header(kgo.RecordHeader{})

// appendBatch takes the block's first batch, adds its committed records from the cursor on, and moves the cursor past it.
// It also returns about how much memory the batch takes.
func (d *decoder) appendBatch(into []record.Record, p kafka.Partition, at *cursor, b *block) (_ []record.Record, bytes int, err error) {
	batch := b.firstBatch()
	b.batches = b.batches[len(batch):]
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: at.offset, Pools: []kgo.Pool{d}}
	parsed, next := kgo.ProcessFetchPartition(options, &kmsg.FetchResponseTopicPartition{RecordBatches: batch}, d.decompressor, func(m kgo.FetchBatchMetrics) {
		bytes = m.UncompressedBytes + m.NumRecords*kafka.RecordOverhead
	})
	defer clear(d.parsed)
	if parsed.Err != nil {
		return into, bytes, parsed.Err
	}
	if len(batch) <= magicAt+1 { // franz-go passes over what is too short to have a header.
		return into, bytes, fmt.Errorf("a batch after offset %d is only %d bytes long", at.offset, len(batch))
	}
	var latestMillis int64
	if header := headerOf(batch); header != nil {
		if next <= header.FirstOffset+int64(header.LastOffsetDelta) {
			return into, bytes, fmt.Errorf("the batch at offset %d has fewer records than it says", header.FirstOffset)
		}
		at.written, latestMillis = header.PartitionLeaderEpoch, header.MaxTimestamp
		if !b.isCommitted(header, parsed.Records) {
			parsed.Records = nil
		}
	}
	at.offset = next
	for _, r := range parsed.Records {
		timestamp := noTimestamp
		if !r.Timestamp.IsZero() {
			timestamp = kafka.RestoreTimestamp(r.Timestamp, latestMillis)
		}
		headers := unsafe.Slice((*zerocopy.Header)(unsafe.SliceData(r.Headers)), len(r.Headers))
		into = append(into, record.Record{
			Topic: p.Topic, Partition: p.Number, Offset: r.Offset,
			Key: r.Key, Value: r.Value, Headers: record.Headers(zerocopy.Wrap(headers)), Timestamp: timestamp,
		})
	}
	return into, bytes, nil
}
