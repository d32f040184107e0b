package engine

import (
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/observe/counters"
	"github.com/spillway-streams/spillway/record"
)

// What a record and an output take in memory beyond their bytes, here and in the client.
const (
	entryOverhead  = 650
	headerOverhead = 48
	outputOverhead = 200
)

func footprint(r *record.Record) int { return r.Size() + headerOverhead*r.Headers.Len() }

// entry is a source record that has no outcome yet. The fields that an acknowledgement needs are
// together, so that they share cache lines.
type entry struct {
	task       *task
	prev, next *entry
	// arrival orders the entries of a task.
	arrival uint64
	cell    *cell
	size    int
	// open counts the outputs and the letter that are not yet confirmed.
	open int32
	// released is set once an attempt has settled the record's fate. It is never attempted again.
	released bool
	// entered is set while it is in the transaction, and done once that has committed.
	entered, done bool
	// slab and slot are its place in the arena. A parked entry has none.
	slot uint8
	// While a job has the entry, the fields from here to verdict are the job's.
	outcome  counters.Outcome
	deferred bool // An earlier record of its key is parked, and the job is to park this one in its turn.
	outputs  []output
	trace    *traced
	verdict  *verdict

	// held is its charge until the transaction commits, and letter its staged letter.
	held   int
	letter *posted

	slab    *slab
	parked  *parked
	trouble *trouble
	// skip is set if an operator wants it dead-lettered.
	skip *handlers.Failure

	// source is what callbacks see. offset is where it was read, which differs after a redrive.
	source      record.Record
	offset      int64
	messageType string
	fetched     int64 // Unix nanoseconds
	redrives    int
	// unreadable is set for a record of the redrive topic whose headers are damaged.
	unreadable error
}

// output is one write that an entry waits for.
type output struct {
	graph.Output
	entry *entry
	// bytes is its size on the wire, and charge its share of the buffer.
	bytes, charge int
	// hash is its key's, worked out while that was in the cache.
	hash    uint32
	trouble *trouble
	span    trace.Span
	// discarded is set when a handler has let it go, until it is swept from its queue.
	discarded bool
	// aside is set while it is in no queue because its task has stopped at or before its entry.
	aside bool
	// suspect is set once it has made a transaction abort.
	suspect bool
}

// trouble is the history of an entry or an output that has failed.
type trouble struct {
	attempts   int
	first, due time.Time
	// last is not kept for parked records, whose memory is counted.
	last *handlers.Failure
}

// dueAt returns when the next attempt may start. It is zero if nothing has failed.
func (t *trouble) dueAt() time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.due
}

// stamp fills in what a failure at now inherits from earlier ones.
func (t *trouble) stamp(f *handlers.Failure, now time.Time) {
	f.Time, f.FirstFailure, f.Attempt = now, now, 1
	if t != nil {
		f.FirstFailure, f.Attempt = t.first, t.attempts+1
	}
}

// troubleAfter returns the history that a verdict leaves.
func troubleAfter(v *verdict) *trouble {
	t := &trouble{attempts: v.failure.Attempt, first: v.failure.FirstFailure, last: v.failure}
	if v.waits {
		t.attempts--
	} else if v.decision.Action() == handlers.ActionRetry {
		t.due = v.failure.Time.Add(v.decision.Delay())
	}
	return t
}

// wanted reports whether the entry's outputs should still be written.
func (e *entry) wanted() bool { return !e.task.gone && e.arrival < e.task.barrier }

func (e *entry) topicID() string {
	if e.parked != nil {
		return e.parked.topicID
	}
	return e.task.topicID
}

// confirm notes that an output, which is in no queue any more, needs no more work.
// For one that a transaction is to write, that means only that its topic is known.
func (c *Core) confirm(o *output) {
	e := o.entry
	e.task.working--
	e.task.outBytes -= o.charge
	if c.txn != nil && o.Node.Sink == nil {
		c.settle(e)
		return
	}
	if o.span != nil {
		o.span.End()
	}
	if e.open > 1 || e.parked != nil || c.txn != nil {
		*o = output{} // It may point into a fetch buffer, and the entry is to stay.
	}
	c.settle(e)
}

// settle notes that one thing fewer stands between the entry and its outcome.
func (c *Core) settle(e *entry) {
	if e.open--; e.open == 0 && !e.task.gone && c.txn == nil {
		c.conclude(e)
	}
}

// conclude gives an entry its outcome. This is the only way for the commit to pass it, parking aside.
func (c *Core) conclude(e *entry) {
	c.count(e.cell).Ended[e.outcome]++
	e.task.pending--
	if e.trace != nil {
		e.endSpans(e.outcome.String())
	}
	if len(c.cfg.Skips) > 0 {
		delete(c.cfg.Skips, e.source.Origin())
	}
	if c.probe == e {
		c.probe = nil
	}
	if e.outcome == counters.Processed && c.judge.tolerance != nil {
		c.judge.tolerance.succeeded(c.now)
	}
	if e.parked != nil {
		c.retire(e)
		return
	}
	e.task.unlink(e)
	c.arena.give(e)
}
