package core

import (
	"slices"

	"github.com/spillway-streams/spillway/internal/envelope"
	"github.com/spillway-streams/spillway/internal/port"
	"github.com/spillway-streams/spillway/record"
)

// Checkpoint is progress that is safe to commit, all or nothing.
type Checkpoint struct {
	port.Commit
	tasks []*task
	// versions has the parked entries that it brings up to date.
	versions map[*entry]int
}

// Checkpoint returns the progress that is not known to be committed, or nil if there is none.
// With all, it repeats every offset, which keeps the broker from expiring it.
//
// Checkpoints must be committed in the order in which they were made. One that fails is dropped.
func (c *Core) Checkpoint(all bool) *Checkpoint {
	cp := &Checkpoint{Commit: port.Commit{Offsets: map[port.Partition]int64{}}, versions: map[*entry]int{}}
	for _, t := range c.tasks {
		safe, before := t.safe(), len(cp.Parked)
		if safe < 0 {
			continue
		}
		c.addParked(cp, t, safe)
		// Even an unchanged offset goes with envelopes: it is what fences a member that has lost the partition.
		if all || safe != t.committed || len(cp.Parked) > before {
			cp.Offsets[t.partition] = safe
			cp.tasks = append(cp.tasks, t)
		}
	}
	if len(cp.Offsets) == 0 {
		return nil
	}
	return cp
}

func (c *Core) addParked(cp *Checkpoint, t *task, safe int64) {
	add := func(key, value []byte) {
		cp.Parked = append(cp.Parked, record.Record{Partition: t.partition.Number, Key: key, Value: value, Timestamp: c.now})
	}
	for _, key := range t.lot.obsolete {
		add(key, nil)
	}
	t.lot.changed = slices.DeleteFunc(t.lot.changed, func(e *entry) bool { return e.parked.retired && !e.parked.stored })
	for _, e := range t.lot.changed {
		p := e.parked
		switch {
		case p.retired:
			add(envelope.Key(p.topicID, e.offset), nil)
		case p.stored || e.offset < safe:
			// Only below the commit. One above it would be restored ahead of older records of its key.
			stored := envelope.Envelope{TopicID: p.topicID, Record: e.source, TraceParent: p.traceParent}
			if e.trouble != nil {
				stored.Attempts, stored.FirstFailure, stored.Due = e.trouble.attempts, e.trouble.first, e.trouble.due
			}
			add(envelope.Key(p.topicID, e.offset), envelope.Encode(&stored))
			p.stored = true // Even a commit that seems to fail may have happened.
		default:
			continue
		}
		cp.versions[e] = p.version
	}
}

// Committed notes that a checkpoint is durable.
func (c *Core) Committed(cp *Checkpoint) {
	for _, t := range cp.tasks {
		t.committed, t.lot.obsolete = cp.Offsets[t.partition], nil
		t.lot.changed = slices.DeleteFunc(t.lot.changed, func(e *entry) bool {
			version, written := cp.versions[e]
			e.parked.listed = !written || version != e.parked.version
			return !e.parked.listed
		})
	}
}
