package engine

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/record"
)

// parkedOverhead is what a parked record takes in memory beyond an entry's size.
const parkedOverhead = 250

// lot holds the parked entries of a task.
type lot struct {
	lines map[*line]struct{}
	byKey map[string]*line
	// ready has the lines with an entry to attempt, the soonest first.
	ready lineHeap
	count int
	// lastArrival is the newest entry that has ever been parked.
	lastArrival uint64

	// changed has the entries whose envelope or tombstone is not known to be committed.
	changed []*entry
	// obsolete has the keys of envelopes whose records will be read from the source again.
	obsolete [][]byte
}

// line is the parked entries of one key, in order. A null key has a line to itself.
//
// An entry leaves only when it and all before it have their outcome. Otherwise a crash could bring
// back an older record of the key without the newer one, and the key would end on the older value.
type line struct {
	entries []*entry
	// released is how many at the front need no further attempt.
	// entered is how many of those are in the transaction.
	released, entered int
	inHeap, inJob     bool
}

// parked is what only a parked entry has.
type parked struct {
	line    *line
	topicID string
	// traceParent is a copy of the entry's, which a job may be writing.
	traceParent string
	// concluded is set once it has its outcome, and retired once it has left its line too.
	concluded, retired bool
	// stored is set once an envelope may be in the topic, and durable once one surely is.
	stored, durable bool
	listed          bool // in lot.changed
	// version counts its changes.
	version int32
}

func parkedSize(e *entry) int { return e.size + parkedOverhead }

// fits reports whether the entry can be parked in so much memory, and in the parking topic.
func fits(cfg *Config, e *entry, room int) bool {
	return parkedSize(e) <= room && envelope.MaxSize(&e.source) <= cfg.ParkingLimit
}

// canPark is false for redriven records, whose retries hold up only the redrive topic.
func (c *Core) canPark(t *task) bool {
	return c.cfg.Policy.Parking != nil && !t.isRedrive && t.partition.Number < c.cfg.ParkingPartitions
}

// blocks reports whether an earlier record of the entry's key is parked.
func (l *lot) blocks(e *entry) bool {
	return len(l.byKey) > 0 && e.source.Key != nil && l.byKey[string(e.source.Key)] != nil
}

func (l *lot) schedule(line *line) {
	if !line.inHeap && !line.inJob && line.released < len(line.entries) {
		line.inHeap = true
		heap.Push(&l.ready, line)
	}
}

// touch notes that what is stored about the entry is out of date.
func (l *lot) touch(e *entry) {
	if e.parked.version++; !e.parked.listed {
		e.parked.listed = true
		l.changed = append(l.changed, e)
	}
}

// forgetUnstored drops from changed the entries that are gone, and need no tombstone.
func (l *lot) forgetUnstored() {
	l.changed = slices.DeleteFunc(l.changed, func(e *entry) bool { return e.parked.retired && !e.parked.stored })
}

// park takes an entry out of its partition's way. It returns a copy to use from now on, since the
// entry would pin its slab.
func (c *Core) park(old *entry) *entry {
	t := old.task
	t.unlink(old)
	t.inBytes -= old.size
	e := new(*old)
	e.source, e.outputs, e.slab = e.source.Clone(), nil, nil
	if c.arena.give(old); c.probe == old {
		c.probe = e
	}
	if e.trouble != nil {
		e.trouble.last = nil
	}
	c.joinLine(e, t.topicID)
	t.lot.touch(e)
	return e
}

func (c *Core) joinLine(e *entry, topicID string) {
	l, key := &e.task.lot, e.source.Key
	if l.lines == nil {
		l.lines, l.byKey = map[*line]struct{}{}, map[string]*line{}
	}
	own := l.byKey[string(key)]
	if own == nil || key == nil {
		own = &line{}
		if l.lines[own] = struct{}{}; key != nil {
			l.byKey[string(key)] = own
		}
	}
	own.entries = append(own.entries, e)
	e.parked = &parked{line: own, topicID: topicID, traceParent: e.traceParent()}
	l.count, l.lastArrival = l.count+1, max(l.lastArrival, e.arrival)
	c.parkedBytes += parkedSize(e)
	l.schedule(own)
}

// takeParked adds to the job up to limit parked entries whose time has come.
func (c *Core) takeParked(j *attempts, limit int) {
	ready := &j.task.lot.ready
	for len(*ready) > 0 && len(j.entries) < limit && c.reached((*ready)[0].due) {
		l := heap.Pop(ready).(*line)
		l.inHeap, l.inJob = false, true
		j.lines = append(j.lines, l)
		for _, e := range l.entries[l.released:] {
			if len(j.entries) == limit || c.now.Before(e.trouble.dueAt()) {
				break
			}
			j.entries = append(j.entries, e)
		}
	}
}

// retire notes the outcome of a parked entry, and lets go of all at the front of its line that have one.
func (c *Core) retire(e *entry) {
	e.parked.concluded = true
	l, own, key := &e.task.lot, e.parked.line, e.source.Key
	for len(own.entries) > 0 && own.entries[0].parked.concluded {
		first := own.entries[0]
		own.entries[0], own.entries = nil, own.entries[1:]
		own.released--
		l.count--
		c.parkedBytes -= parkedSize(first)
		first.parked.retired, first.source, first.outputs = true, record.Record{}, nil
		l.touch(first)
	}
	if len(own.entries) == 0 {
		if delete(l.lines, own); key != nil {
			delete(l.byKey, string(key))
		}
	}
}

// restore parks again what the partition's last owner left, whatever the byte limit.
func (c *Core) restore(t *task, envelopes []envelope.Envelope) {
	// Records of a topic that has since been recreated are older than any of the present one.
	era := func(e *envelope.Envelope) int {
		if e.TopicID == t.topicID {
			return 1
		}
		return 0
	}
	slices.SortFunc(envelopes, func(a, b envelope.Envelope) int {
		return cmp.Or(cmp.Compare(era(&a), era(&b)), cmp.Compare(a.TopicID, b.TopicID), cmp.Compare(a.Record.Offset, b.Record.Offset))
	})
	for _, stored := range envelopes {
		if stored.TopicID == t.topicID && stored.Record.Offset >= t.position {
			// Someone has moved the group back. The record will come again in its turn.
			t.lot.obsolete = append(t.lot.obsolete, envelope.Key(stored.TopicID, stored.Record.Offset))
			continue
		}
		e := &entry{source: stored.Record, offset: stored.Record.Offset, trace: resuming(&c.cfg, stored.TraceParent)}
		if !stored.FirstFailure.IsZero() {
			e.trouble = &trouble{attempts: stored.Attempts, first: stored.FirstFailure, due: stored.Due}
		}
		c.admit(t, e)
		if _, skipped := c.cfg.Skips[e.source.Origin()]; skipped && e.trouble != nil {
			e.trouble.due = c.now
		}
		c.joinLine(e, stored.TopicID)
		e.parked.stored, e.parked.durable = true, true
	}
}
