package engine

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

const noBarrier = math.MaxUint64

// task is one assignment of one partition. A partition that is revoked and assigned again gets a
// new task, so results that come late find only the old one, and move nothing.
type task struct {
	partition kafka.Partition
	topicID   string
	isRedrive bool
	types     map[string]messageType
	cells     map[string]*cell

	// head to tail are the entries without an outcome that are not parked, in order of offset.
	// next is the first of them that is not released; none after it is. With a pool, next is the first that has not joined it.
	head, next, tail *entry
	lot              lot
	// entered counts its entries in the transaction. Those in the list go from head to lastEntered.
	// offside has the others that are to enter one: parked entries that are released, and stand-ins.
	entered     int
	lastEntered *entry
	offside     []*entry
	// position is the offset after all that was received, and -1 until that is known.
	position, committed, end int64
	// offered is the highest offset that has been in a checkpoint with envelopes.
	offered int64

	// inBytes is charged for entries from next on, and outBytes for outputs and letters.
	inBytes, outBytes int
	// pending counts entries without an outcome. working counts outputs and letters in queues.
	pending, working int

	// A task has either a pool, or one job at a time.
	pool *pool
	job  *attempts
	// outage and sampled are the job's while there is one.
	outage  outage
	sampled uint
	// resumeAt and cause are set while callbacks wait out an outage.
	resumeAt time.Time
	cause    *handlers.Failure
	// heldBy is why an output of the task cannot be written, if that is so.
	heldBy *handlers.Failure

	// barrier is the arrival of the entry that the task has stopped at. It starts no more attempts,
	// and outputs from there on are set aside. halt is why, if an operator can lift it.
	barrier uint64
	halt    *handlers.Failure

	fetchPaused bool
	// rewinding is set while the client is ahead of position. What it delivers is ignored.
	rewinding bool
	// draining is set once the task is to be given up. It sits out no wait that ends after patience.
	draining bool
	patience time.Time
	gone     bool
}

type messageType struct {
	name string
	cell *cell
}

// Assignment is where a partition starts.
type Assignment struct {
	Partition kafka.Partition
	// Position is the offset that reading starts at, and Committed the group's. Each is -1 if unknown.
	Position, Committed int64
	// End is the partition's last stable offset, if known.
	End int64
	// TopicID is OffsetMetadata.TopicID of the committed offset.
	TopicID string
	// Parked holds the committed envelopes of the partition.
	Parked []envelope.Envelope
}

// Assign starts a task, unless the partition has one.
func (c *Core) Assign(a Assignment) {
	if c.byName[a.Partition] != nil {
		return
	}
	c.now = c.cfg.Now()
	t := &task{
		partition: a.Partition, topicID: cmp.Or(c.cfg.TopicIDs[a.Partition.Topic], a.TopicID), isRedrive: a.Partition.Topic != c.cfg.Graph.Topic(),
		types: map[string]messageType{}, position: a.Position, committed: a.Committed, end: a.End, barrier: noBarrier,
		cells: map[string]*cell{},
	}
	// Records that were parked before Concurrency was turned on keep the partition in order.
	if c.cfg.Concurrency > 1 && len(a.Parked) == 0 {
		t.pool = &pool{byKey: map[string]*chain{}}
	}
	c.tasks = append(c.tasks, t)
	c.byName[a.Partition] = t
	c.restore(t, a.Parked)
}

// Receive takes fetched records. It keeps their bytes, but not the slice. It ignores those of a
// partition that it is giving up or rewinding, and reports whether it took them.
func (c *Core) Receive(b kafka.Batch) bool {
	t := c.byName[b.Partition]
	if t == nil || t.draining || t.rewinding {
		return false
	}
	c.now = c.cfg.Now()
	if t.topicID == "" && len(b.Records) > 0 {
		var former []string
		for e := range t.entries() {
			former = append(former, e.topicID())
		}
		t.topicID = substituteID(&b.Records[0], former)
	}
	for i := range b.Records {
		if i%warmRun == 0 {
			warmHeaders(b.Records[i:min(i+warmRun, len(b.Records))])
		}
		e := c.arena.take()
		e.source, e.offset = b.Records[i], b.Records[i].Offset
		if t.isRedrive {
			c.unwrap(e)
		}
		c.admit(t, e)
		t.inBytes += e.size
		t.link(e)
	}
	t.position, t.end = b.Next, b.End
	return true
}

// Positions returns how far each partition has been read.
func (c *Core) Positions() map[kafka.Partition]kafka.Offset {
	positions := map[kafka.Partition]kafka.Offset{}
	for _, t := range c.tasks {
		positions[t.partition] = kafka.Offset{At: t.position, Replaces: t.committed >= 0}
	}
	return positions
}

// Ends tells the core where a partition ends, which no fetch does while it is paused.
func (c *Core) Ends(partition kafka.Partition, end int64) {
	if t := c.byName[partition]; t != nil {
		t.end = end
	}
}

// unwrap turns a letter on the redrive topic back into its record. Anything else there stays as it is.
func (c *Core) unwrap(e *entry) {
	if _, isLetter := zerocopy.Headers(e.source.Headers).Last("spillway.version"); !isLetter {
		return
	}
	letter, err := deadletter.FromRecord(e.source)
	if e.unreadable = err; err == nil {
		e.source, e.redrives, e.trace = letter.Record, letter.Redrives+1, resuming(&c.cfg, letter.TraceParent)
	}
}

// admit counts an entry as consumed.
func (c *Core) admit(t *task, e *entry) {
	kind := c.typeOf(t, &e.source)
	e.task, e.messageType, e.cell = t, kind.name, kind.cell
	e.size, e.fetched = footprint(&e.source)+entryOverhead, c.now.UnixNano()
	c.arrivals++
	e.arrival = c.arrivals
	c.count(e.cell).Consumed++
	t.pending++
}

func (c *Core) typeOf(t *task, r *record.Record) messageType {
	const maxCached, maxCachedLength = 256, 255
	var raw []byte
	if c.cfg.TypeOf == nil {
		raw, _ = zerocopy.Headers(r.Headers).Last(c.cfg.TypeHeader)
	} else if err := guarded(func() error { raw = []byte(c.cfg.TypeOf(r.Clone())); return nil }); err != nil {
		f := c.incident(handlers.StageRuntime, errors.Join(errTypeOf, err))
		c.effects.Events = append(c.effects.Events, Event{Failure: f, Decision: handlers.Continue()})
	}
	kind, cached := t.types[string(raw)]
	if cached {
		return kind
	}
	key := string(raw)
	if kind.name = key; key == "" {
		kind.name = record.NoType
	}
	labels := c.cfg.Tally.Labels(t.partition, kind.name)
	if t.cells[labels.Type] == nil {
		t.cells[labels.Type] = &cell{Labels: labels}
	}
	kind.cell = t.cells[labels.Type]
	if len(t.types) < maxCached && len(key) <= maxCachedLength {
		t.types[key] = kind
	}
	return kind
}

func (t *task) link(e *entry) {
	if e.prev = t.tail; t.tail == nil {
		t.head = e
	} else {
		t.tail.next = e
	}
	t.tail = e
	if t.next == nil {
		t.next = e
	}
}

func (t *task) unlink(e *entry) {
	if t.next == e {
		t.next = e.next
	}
	if e.prev == nil {
		t.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		t.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
}

// entries yields every entry without an outcome, in no particular order.
func (t *task) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := t.head; e != nil; e = e.next {
			if !yield(e) {
				return
			}
		}
		for line := range t.lot.lines {
			for _, e := range line.entries {
				if !e.parked.concluded && !yield(e) {
					return
				}
			}
		}
	}
}

// safe returns the offset below which every record has its outcome, is parked, or is in the transaction.
func (t *task) safe() int64 {
	if e := t.frontier(); e != nil {
		return e.offset
	}
	return t.position
}
