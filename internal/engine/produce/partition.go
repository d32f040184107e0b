package produce

import (
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// Batch is records to send to one partition. Records is the engine's again after the answer.
type Batch struct {
	To      kafka.Partition
	Records []*record.Record
	bytes   int
	queue   any
}

// PartitionQueue is the queue for one destination partition. It has at most one batch in flight.
type PartitionQueue[T Item] struct {
	Queue[T]
	// SentAt is when the batch in flight was sent, and zero if there is none.
	SentAt time.Time

	topic  *Topic[T]
	batch  Batch
	search search
	active bool // It is in Producer.active.
}

// QueueOf returns the queue that a batch came from.
func QueueOf[T Item](b *Batch) *PartitionQueue[T] { return b.queue.(*PartitionQueue[T]) }

// InFlight reports whether a batch is waiting for its answer.
func (q *PartitionQueue[T]) InFlight() bool { return !q.SentAt.IsZero() }

// TopicReady reports whether the topic's partitions are still as they were when the queue was made.
func (q *PartitionQueue[T]) TopicReady() bool { return q.topic.Ready }

// NextBatch takes up to limit outputs from the front of the queue, which must not be busy.
func (q *PartitionQueue[T]) NextBatch(now time.Time, limit int) *Batch {
	maxRecords, maxBytes := q.search.limits(now)
	b := &q.batch
	b.Records, b.bytes = b.Records[:0], 0
	for i, item := range q.Items[:min(limit, maxRecords, len(q.Items))] {
		o := item.Base()
		if i > 0 && (b.bytes+o.Size+recordFraming > maxBytes || o.Isolated || (o.Retry != nil && now.Before(o.Retry.Due))) {
			break
		}
		b.Records = append(b.Records, &o.Record)
		b.bytes += o.Size + recordFraming
		if o.Isolated {
			break
		}
	}
	q.Busy, q.SentAt = len(b.Records), now
	return b
}

// Unacknowledged is the outputs that a batch's error, if it has one, is about.
type Unacknowledged struct {
	// Count is how many outputs at the front of the queue were not acknowledged.
	Count int
	// Alone is set if the batch had only that one.
	Alone bool
	// Searching is set if the error may be the fault of any one of them. Smaller batches will find out.
	Searching bool
}

// Answer takes the result of the batch in flight, and removes the outputs that were acknowledged.
// Nothing behind the first error counts as acknowledged, whatever the broker did with it.
func (q *PartitionQueue[T]) Answer(result kafka.SendResult, now time.Time) Unacknowledged {
	sent := len(q.batch.Records)
	clear(q.batch.Records)
	q.Busy, q.SentAt = 0, time.Time{}
	q.Shift(result.Acknowledged)
	if result.Acknowledged > 0 {
		q.EndOutage()
	}
	rest := Unacknowledged{Count: sent - result.Acknowledged, Alone: sent == 1}
	switch {
	case result.Err == nil:
		q.search.noteAcknowledged(sent, q.batch.bytes, now)
	case !MayBeRecordsFault(result.Err):
		q.topic.refresh() // It may be gone, or have been recreated with fewer partitions.
	default:
		q.Cause = nil
		rest.Searching = !q.search.noteRefused(sent, rest.Count, q.batch.bytes, result.Err)
	}
	return rest
}

// MayBeRecordsFault reports whether a client's error is neither an outage nor fatal.
func MayBeRecordsFault(err error) bool {
	class := handlers.ClassOf(err)
	return class != handlers.ClassOutage && class != handlers.ClassFatal
}

// Clear empties the queue and ends its search, after an abort.
func (q *PartitionQueue[T]) Clear() {
	q.Shift(len(q.Items))
	q.Cause, q.Due, q.search.candidates, q.search.limit = nil, time.Time{}, 0, 0
}
