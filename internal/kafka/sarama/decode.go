package sarama

import (
	"cmp"
	"encoding/binary"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// noTimestamp is Kafka's -1, which sarama reads as the zero time.
var noTimestamp = time.UnixMilli(-1)

// appendRecords adds the committed records of a block from an offset on, and returns where to fetch next.
func appendRecords(into []record.Record, p kafka.Partition, next int64, block *sarama.FetchResponseBlock) ([]record.Record, int64) {
	pending := slices.SortedFunc(slices.Values(block.AbortedTransactions), func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	for _, records := range block.RecordsSet {
		batch := records.RecordBatch
		if batch == nil {
			into, next = appendLegacy(into, p, next, records.MsgSet)
			continue
		}
		if batch.PartialTrailingRecord {
			return into, max(next, batch.FirstOffset) // Only empty batches can have come before it.
		}
		for ; len(pending) > 0 && pending[0].FirstOffset <= batch.LastOffset(); pending = pending[1:] {
			aborting[pending[0].ProducerID] = true
		}
		if isAbortMarker(batch) {
			delete(aborting, batch.ProducerID)
		} else if !batch.Control && (!batch.IsTransactional || !aborting[batch.ProducerID]) {
			into = appendBatch(into, p, next, batch)
		}
		next = max(next, batch.LastOffset()+1)
	}
	return into, max(next, afterEmpty(block))
}

// isAbortMarker reads a control record's key, which is a version and then a type.
func isAbortMarker(batch *sarama.RecordBatch) bool {
	return batch.Control && len(batch.Records) > 0 && len(batch.Records[0].Key) >= 4 && binary.BigEndian.Uint16(batch.Records[0].Key[2:]) == 0
}

func appendBatch(into []record.Record, p kafka.Partition, from int64, batch *sarama.RecordBatch) []record.Record {
	count := 0
	for _, r := range batch.Records {
		count += len(r.Headers)
	}
	headers, base := make([]zerocopy.Header, 0, count), batch.FirstTimestamp
	if base.IsZero() {
		base = noTimestamp
	}
	for _, r := range batch.Records {
		offset := batch.FirstOffset + r.OffsetDelta
		if offset < from {
			continue
		}
		converted := record.Record{Topic: p.Topic, Partition: p.Number, Offset: offset, Key: slices.Clip(r.Key), Value: slices.Clip(r.Value), Timestamp: batch.MaxTimestamp}
		if !batch.LogAppendTime {
			converted.Timestamp = base.Add(r.TimestampDelta)
		}
		if first := len(headers); len(r.Headers) > 0 {
			for _, h := range r.Headers {
				headers = append(headers, zerocopy.Header{Key: intern(h.Key, headers[:first], len(r.Headers)-(len(headers)-first)), Value: slices.Clip(h.Value)})
			}
			converted.Headers = record.Headers(zerocopy.Wrap(slices.Clip(headers[first:])))
		}
		into = append(into, converted)
	}
	return into
}

// intern returns key as a string that pins no fetch buffer. The record before usually has the same
// key in the same place, which is back from the end of earlier, and then nothing is allocated.
func intern(key []byte, earlier []zerocopy.Header, back int) string {
	if i := len(earlier) - back; i >= 0 && earlier[i].Key == string(key) {
		return earlier[i].Key
	}
	return string(key)
}

// appendLegacy reads the formats from before Kafka 0.11, which an old log can still hold.
func appendLegacy(into []record.Record, p kafka.Partition, next int64, set *sarama.MessageSet) ([]record.Record, int64) {
	for i := 0; set != nil && i < len(set.Messages); i++ {
		outer := set.Messages[i]
		inner := outer.Messages()
		for _, m := range inner {
			offset, timestamp := m.Offset, m.Msg.Timestamp
			if outer.Msg.Version >= 1 { // Offsets within a compressed message count from its first.
				offset += outer.Offset - inner[len(inner)-1].Offset
			}
			if outer.Msg.LogAppendTime {
				timestamp = outer.Msg.Timestamp
			} else if timestamp.IsZero() {
				timestamp = noTimestamp
			}
			if offset >= next {
				into = append(into, record.Record{Topic: p.Topic, Partition: p.Number, Offset: offset, Key: slices.Clip(m.Msg.Key), Value: slices.Clip(m.Msg.Value), Timestamp: timestamp})
				next = offset + 1
			}
		}
	}
	return into, next
}

// nextOffsetField is where sarama keeps the end of the last batch that it decoded, or nil if it no longer does.
var nextOffsetField = func() []int {
	if field, _ := reflect.TypeFor[sarama.FetchResponseBlock]().FieldByName("recordsNextOffset"); field.Type == reflect.TypeFor[*int64]() {
		return field.Index
	}
	return nil
}()

// afterEmpty returns the offset after a block that holds only empty batches, and otherwise -1.
// Compaction leaves such batches. sarama drops them, and a reader that cannot pass them is stuck for good.
func afterEmpty(block *sarama.FetchResponseBlock) int64 {
	if next := reflect.ValueOf(block).Elem().FieldByIndex(nextOffsetField); len(block.RecordsSet) == 0 && !next.IsNil() {
		return next.Elem().Int()
	}
	return -1
}
