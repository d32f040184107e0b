package engine

import (
	"cmp"
	"slices"

	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// Checkpoint is progress that is safe to commit, all or nothing.
type Checkpoint struct {
	kafka.Commit
	// More is set if it had no room for all, and the next should follow at once.
	More  bool
	tasks []*task
	// versions has the parked entries that it brings up to date.
	versions map[*entry]int32
}

// Outdated reports whether one of its partitions has been dropped since it was made.
func (cp *Checkpoint) Outdated() bool {
	return slices.ContainsFunc(cp.tasks, func(t *task) bool { return t.gone })
}

// Checkpoint returns the progress that is not known to be committed, or nil if there is none.
// With all, it repeats every offset, which keeps the broker from expiring it.
//
// Checkpoints must be committed in the order in which they were made. One that fails is dropped.
// Under ExactlyOnce they come as Effects.Commit instead, and this only passes all on to the next.
func (c *Core) Checkpoint(all bool) *Checkpoint {
	if c.txn != nil {
		c.txn.renew = c.txn.renew || all
		return nil
	}
	return c.checkpoint(all)
}

func (c *Core) checkpoint(all bool) *Checkpoint {
	cp := &Checkpoint{Commit: kafka.Commit{Offsets: map[kafka.Partition]kafka.Offset{}}, versions: map[*entry]int32{}}
	for _, t := range c.tasks {
		offset, before := t.safe(), len(cp.Parked)
		if offset < 0 {
			continue
		}
		if len(t.lot.changed)+len(t.lot.obsolete)+len(t.offside) > 0 {
			offset = c.addParked(cp, t, offset)
		}
		// Even an unchanged offset goes with envelopes: it is what fences a member that has lost the partition.
		if all || offset != t.committed || len(cp.Parked) > before || t.entered > 0 {
			cp.Offsets[t.partition] = kafka.Offset{At: offset, Replaces: t.committed >= 0, Metadata: c.metadata(cp, t).Encode()}
			cp.tasks = append(cp.tasks, t)
		}
	}
	if len(cp.Offsets) == 0 {
		return nil
	}
	return cp
}

// addParked adds the task's envelopes and tombstones, and returns the offset that goes with them.
// It copies only so much, since the copies are outside every limit on memory.
func (c *Core) addParked(cp *Checkpoint, t *task, offset int64) int64 {
	add := func(key, value []byte) {
		cp.Parked = append(cp.Parked, record.Record{Partition: t.partition.Number, Key: key, Value: value, Timestamp: c.now})
	}
	for _, key := range t.lot.obsolete {
		add(key, nil)
	}
	for _, e := range t.offside {
		if e.entered && e.parked != nil && e.parked.stored {
			add(envelope.Key(e.parked.topicID, e.offset), nil)
		}
	}
	t.lot.forgetUnstored()
	var fresh, outdated []*entry
	for _, e := range t.lot.changed {
		switch {
		case e.entered:
		case e.parked.retired:
			// All of them, or a key's newer record could go while its older one stays.
			add(envelope.Key(e.parked.topicID, e.offset), nil)
			cp.versions[e] = e.parked.version
		case e.parked.durable:
			outdated = append(outdated, e)
		case e.offset < offset:
			// Only below the commit. One above it would be restored ahead of older records of its key.
			fresh = append(fresh, e)
		}
	}

	room := max(c.cfg.BufferBytes/4/len(c.tasks), 1)
	store := func(e *entry) {
		add(envelope.Key(e.parked.topicID, e.offset), e.envelope())
		room -= e.size
		e.parked.stored = true // Even a commit that seems to fail may have happened.
		cp.versions[e] = e.parked.version
	}
	slices.SortFunc(fresh, func(a, b *entry) int { return cmp.Compare(a.offset, b.offset) })
	for _, e := range fresh {
		// A transaction's offset cannot go back, since the outputs below it are in it.
		if room <= 0 && e.offset >= t.offered && c.txn == nil {
			offset, cp.More = e.offset, true
			break
		}
		store(e)
	}
	t.offered = offset
	// These only bring attempts and due times up to date, so they can wait their turn.
	for _, e := range outdated {
		if room <= 0 {
			cp.More = cp.More || t.draining
			break
		}
		store(e)
	}
	return offset
}

// metadata counts the task's envelopes as they will be once the checkpoint is committed.
func (c *Core) metadata(cp *Checkpoint, t *task) (m OffsetMetadata) {
	if c.cfg.TopicIDs[t.partition.Topic] == "" {
		m.TopicID = t.topicID
	}
	for line := range t.lot.lines {
		for _, e := range line.entries {
			if _, written := cp.versions[e]; e.entered || (!written && !e.parked.durable) {
				continue
			}
			if m.Parked.Count == 0 || e.offset < m.Parked.Oldest {
				m.Parked.Oldest = e.offset
			}
			m.Parked.TopicID = c.cfg.ParkingTopicID
			m.Parked.Count++
		}
	}
	return m
}

func (e *entry) envelope() []byte {
	stored := envelope.Envelope{TopicID: e.parked.topicID, Record: e.source, TraceParent: e.parked.traceParent}
	if e.trouble != nil {
		stored.Attempts, stored.FirstFailure, stored.Due = e.trouble.attempts, e.trouble.first, e.trouble.due
	}
	return envelope.Encode(&stored)
}

// Committed notes that a checkpoint is durable.
func (c *Core) Committed(cp *Checkpoint) {
	for _, t := range cp.tasks {
		t.committed, t.lot.obsolete = cp.Offsets[t.partition].At, nil
		var again []*entry
		t.lot.changed = slices.DeleteFunc(t.lot.changed, func(e *entry) bool {
			version, written := cp.versions[e]
			if written {
				if e.parked.durable, e.parked.listed = true, version != e.parked.version; e.parked.listed {
					again = append(again, e)
				}
			}
			return written
		})
		t.lot.changed = append(t.lot.changed, again...)
	}
	if c.txn != nil {
		c.now = c.cfg.Now()
		c.concludeTransaction()
	}
}
