package engine

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/engine/policy"
)

// keyQueue is records of one key, in order. A record with a null key has a queue to itself.
type keyQueue struct {
	works []*work
	// processed is how many at the front need no further attempt, and inTxn how many of those are in the transaction.
	processed, inTxn int
	scheduled, inJob bool
	// outage is that of the next record, so that the successes of other keys cannot hide how long it lasts.
	outage policy.Outage
}

func (q *keyQueue) next() *work { return q.works[q.processed] }

// keyQueues lets the records of one key wait while those of others run. The zero value is empty.
type keyQueues struct {
	all   map[*keyQueue]struct{}
	byKey map[string]*keyQueue
	// ready has the queues that have a record to attempt and no job, the soonest first.
	ready dueHeap
	// bytes is the size of all their records.
	bytes int
}

// holds reports whether a record of the same key is queued.
func (ks *keyQueues) holds(w *work) bool {
	return len(ks.byKey) > 0 && w.source.Key != nil && ks.byKey[string(w.source.Key)] != nil
}

// add puts a record at the end of its key's queue.
func (ks *keyQueues) add(w *work) *keyQueue {
	if ks.all == nil {
		ks.all, ks.byKey = map[*keyQueue]struct{}{}, map[string]*keyQueue{}
	}
	key := w.source.Key
	q := ks.byKey[string(key)]
	if q == nil || key == nil {
		q = &keyQueue{}
		ks.all[q] = struct{}{}
		if key != nil {
			ks.byKey[string(key)] = q
		}
	}
	q.works = append(q.works, w)
	ks.bytes += w.size
	ks.schedule(q)
	return q
}

// removeFirst takes the first record out of a queue.
func (ks *keyQueues) removeFirst(q *keyQueue) {
	w := q.works[0]
	q.works[0], q.works, q.processed = nil, q.works[1:], max(q.processed-1, 0)
	ks.bytes -= w.size
	if len(q.works) == 0 {
		delete(ks.all, q)
		if w.source.Key != nil {
			delete(ks.byKey, string(w.source.Key))
		}
	}
}

func (ks *keyQueues) schedule(q *keyQueue) {
	if !q.scheduled && !q.inJob && q.processed < len(q.works) {
		q.scheduled = true
		heap.Push(&ks.ready, dueQueue{due: q.next().retry.DueAt(), seq: q.next().seq, queue: q})
	}
}

// checkDue returns the queue whose next record is due, or nil. It passes over those of a stopped
// input that are no longer wanted, until the next reorder.
func (ks *keyQueues) checkDue(clock *policy.Clock) *keyQueue {
	for len(ks.ready) > 0 && !ks.ready[0].queue.next().wanted() {
		heap.Pop(&ks.ready)
	}
	if len(ks.ready) == 0 || !clock.CheckDue(ks.ready[0].due) {
		return nil
	}
	return ks.ready[0].queue
}

// lend gives the queue that checkDue returned to a job, until takeBack.
func (ks *keyQueues) lend(q *keyQueue) {
	heap.Pop(&ks.ready)
	q.scheduled, q.inJob = false, true
}

func (ks *keyQueues) takeBack(q *keyQueue) {
	q.inJob = false
	ks.schedule(q)
}

// reorder is called when a due time has changed, or records are wanted again.
func (ks *keyQueues) reorder() {
	ks.ready = nil
	for q := range ks.all {
		q.scheduled = false
		ks.schedule(q)
	}
}

// dueQueue repeats what a queue is ordered by, since following pointers for each comparison is slow.
type dueQueue struct {
	due   time.Time
	seq   uint64
	queue *keyQueue
}

type dueHeap []dueQueue

func (h dueHeap) Len() int      { return len(h) }
func (h dueHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *dueHeap) Push(q any)   { *h = append(*h, q.(dueQueue)) }

func (h dueHeap) Less(i, j int) bool {
	return cmp.Or(h[i].due.Compare(h[j].due), cmp.Compare(h[i].seq, h[j].seq)) < 0
}

func (h *dueHeap) Pop() any {
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return nil
}
