package franz

import (
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// This compiles only while the two header types have the same fields, and so the same layout.
// That is what lets a slice of one be read as a slice of the other, and saves two allocations a record.
var _ = zerocopy.Header(kgo.RecordHeader{})

// checkTimestamps refuses a batch, as a broker would, if franz-go would write one of its records with another time.
func checkTimestamps(records []kgo.Record) error {
	for i := range records {
		if !kafka.CanWriteTimestamp(records[i].Timestamp) {
			return kafka.ErrTimestampRange
		}
	}
	return nil
}

// export fills in franz-go's form of a record. The two share their bytes.
func export(into *kgo.Record, r *record.Record, to kafka.Partition) {
	headers := zerocopy.Headers(r.Headers).List()
	into.Topic, into.Partition, into.Key, into.Value, into.Timestamp = to.Topic, to.Number, r.Key, r.Value, r.Timestamp
	into.Headers = unsafe.Slice((*kgo.RecordHeader)(unsafe.SliceData(headers)), len(headers))
}

// imported returns Spillway's form of a fetched record. The two share their bytes.
func imported(r *kgo.Record) record.Record {
	headers := unsafe.Slice((*zerocopy.Header)(unsafe.SliceData(r.Headers)), len(r.Headers))
	return record.Record{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
		Key: r.Key, Value: r.Value, Headers: record.Headers(zerocopy.Wrap(headers)), Timestamp: kafka.RestoreTimestamp(r.Timestamp, 0),
	}
}

func byTopic(partitions []kafka.Partition) map[string][]int32 {
	grouped := map[string][]int32{}
	for _, p := range partitions {
		grouped[p.Topic] = append(grouped[p.Topic], p.Number)
	}
	return grouped
}

func flattened(grouped map[string][]int32) []kafka.Partition {
	var partitions []kafka.Partition
	for topic, numbers := range grouped {
		for _, number := range numbers {
			partitions = append(partitions, kafka.Partition{Topic: topic, Number: number})
		}
	}
	return partitions
}

func epochOffsets(offsets map[kafka.Partition]int64) map[string]map[int32]kgo.EpochOffset {
	grouped := map[string]map[int32]kgo.EpochOffset{}
	for p, offset := range offsets {
		if grouped[p.Topic] == nil {
			grouped[p.Topic] = map[int32]kgo.EpochOffset{}
		}
		grouped[p.Topic][p.Number] = kgo.EpochOffset{Epoch: -1, Offset: offset}
	}
	return grouped
}
