// Package produce writes records to Kafka in order: it looks topics up, keeps a queue for each
// destination partition, and searches a refused batch for the record at fault.
//
// It must never let a record overtake an earlier one of its partition, nor blame a record that was
// refused together with others.
package produce

import (
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine/policy"
	"github.com/spillway-streams/spillway/record"
)

// Output is what this package needs to know about one write.
type Output struct {
	Record record.Record
	Size   int
	Retry  *policy.Retry
	// Hash, modulo the number of partitions, is the partition. A write names its partition by giving
	// that number. With Spread, any partition will do.
	Hash   uint32
	Spread bool
	// Isolated is set once it has been refused. From then on it is sent in a batch of its own.
	Isolated bool
	// Pinned is set while it is in a transaction. It then stays in its queue until it is written or aborted.
	Pinned bool
}

// Base returns o. A type that embeds Output is thereby an Item.
func (o *Output) Base() *Output { return o }

// Item is the caller's own type for an output.
type Item interface{ Base() *Output }

// Queue is outputs on their way to one place, in order. Only the first ones are ever being written,
// and none is passed over, which is what keeps each key's order through refusals.
type Queue[T Item] struct {
	Items []T
	// Busy is how many at the front a batch or a job has. They stay in the queue until its result.
	Busy int
	// Cause is set from an outage until the next answer. Nothing is tried before Due.
	Cause  *handlers.Failure
	Due    time.Time
	Outage policy.Outage
}

// HeldBy returns the outage or the retry that the queue is waiting for, or nil.
func (q *Queue[T]) HeldBy() *handlers.Failure {
	if q.Cause == nil && len(q.Items) > 0 {
		if retry := q.Items[0].Base().Retry; !retry.DueAt().IsZero() {
			return retry.Last
		}
	}
	return q.Cause
}

// DueAt returns when the first output may be tried.
func (q *Queue[T]) DueAt() time.Time {
	if len(q.Items) > 0 && q.Items[0].Base().Retry.DueAt().After(q.Due) {
		return q.Items[0].Base().Retry.Due
	}
	return q.Due
}

// Pinned reports whether the queue holds a transaction's outputs.
func (q *Queue[T]) Pinned() bool { return len(q.Items) > 0 && q.Items[0].Base().Pinned }

// Hold makes the queue wait for an outage.
func (q *Queue[T]) Hold(wait *policy.Decision) { q.Cause, q.Due = wait.Failure, wait.RetryAt() }

// EndOutage is called when a write has succeeded.
func (q *Queue[T]) EndOutage() { q.Cause, q.Due, q.Outage = nil, time.Time{}, policy.Outage{} }

// Shift removes the first n outputs.
func (q *Queue[T]) Shift(n int) { q.Items = slices.Delete(q.Items, 0, n) }
