package sarama

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// maxMillis is the largest difference between a batch's timestamps that sarama can write, as it goes through nanoseconds.
const maxMillis = math.MaxInt64 / int64(time.Millisecond)

// slab is sarama's form of the records of one Send. It shares the records' bytes.
type slab struct {
	batch          sarama.RecordBatch
	bytes          int
	records        []sarama.Record
	pointers       []*sarama.Record
	headers        []sarama.RecordHeader
	headerPointers []*sarama.RecordHeader
}

var slabs = sync.Pool{New: func() any { return new(slab) }}

// fill makes one batch of records, or refuses them as a broker would.
func (s *slab) fill(records []*record.Record, config *sarama.Config) error {
	const recordFraming, headerFraming, requestFraming = 32, 10, 1024
	count := 0
	for _, r := range records {
		count += r.Headers.Len()
	}
	s.records, s.pointers = resized(s.records, len(records)), resized(s.pointers, len(records))
	s.headers, s.headerPointers = resized(s.headers, count), resized(s.headerPointers, count)
	s.bytes = requestFraming + len(records)*recordFraming + count*headerFraming

	now, used := time.Now().UnixMilli(), 0
	var base, latest int64
	for i, r := range records {
		at := now
		if !r.Timestamp.IsZero() {
			at = r.Timestamp.UnixMilli()
		}
		if i == 0 {
			base, latest = max(at, 0), at
		}
		if !kafka.CanWriteTimestamp(r.Timestamp) || at < base-maxMillis {
			return &codeError{kafka.ErrTimestampRange, sarama.ErrInvalidTimestamp}
		}
		latest, s.bytes = max(latest, at), s.bytes+r.Size()
		first := used
		for _, h := range zerocopy.Headers(r.Headers).List() {
			s.headers[used], s.headerPointers[used] = sarama.RecordHeader{Key: bytesOf(h.Key), Value: h.Value}, &s.headers[used]
			used++
		}
		into := &s.records[i]
		into.Key, into.Value, into.Headers = r.Key, r.Value, s.headerPointers[first:used]
		into.OffsetDelta, into.TimestampDelta = int64(i), time.Duration(at-base)*time.Millisecond
		s.pointers[i] = into
	}
	if s.bytes > int(sarama.MaxRequestSize) {
		return fmt.Errorf("%w (above sarama.MaxRequestSize)", codeOf(sarama.ErrMessageSizeTooLarge))
	}
	s.batch = sarama.RecordBatch{
		Version: 2, PartitionLeaderEpoch: -1, Codec: config.Producer.Compression, CompressionLevel: config.Producer.CompressionLevel,
		Records: s.pointers, LastOffsetDelta: int32(len(records) - 1), FirstTimestamp: time.UnixMilli(base),
	}
	if latest >= 0 {
		s.batch.MaxTimestamp = time.UnixMilli(latest)
	}
	return nil
}

func (s *slab) release() {
	clear(s.records)
	clear(s.headers)
	s.batch = sarama.RecordBatch{}
	slabs.Put(s)
}

func resized[T any](s []T, length int) []T { return slices.Grow(s[:0], length)[:length] }

// bytesOf is never nil, which sarama would write as null.
func bytesOf(text string) []byte {
	if text == "" {
		return []byte{}
	}
	return unsafe.Slice(unsafe.StringData(text), len(text))
}
