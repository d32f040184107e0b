package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/record"
)

// An envelope that only brings attempts and due times up to date is written at about this many bytes a
// second, unless it is small. A large record that is retried often would otherwise flood the parking topic.
const rewriteBytesPerSecond, smallEnvelope = 1 << 10, 4 << 10

// wantsCommit reports whether a commit at that offset would write the record's envelope or tombstone.
func (ps *parkedSet) wantsCommit(w *work, offset int64) bool {
	switch {
	case w.state == inTransaction:
		return false // Its tombstone is part of the transaction.
	case w.parked.removed:
		return w.parked.stored
	case w.parked.durable:
		return ps.input.task.phase == draining || ps.input.stream.clock.CheckDue(w.parked.rewriteAt)
	}
	// Only below the commit. One above it would be restored ahead of older records of its key.
	return w.offset < offset
}

func (ps *parkedSet) uncommitted(offset int64) bool {
	ps.changed = slices.DeleteFunc(ps.changed, func(w *work) bool { return w.parked.removed && !w.parked.stored })
	return len(ps.obsolete) > 0 || slices.ContainsFunc(ps.changed, func(w *work) bool { return ps.wantsCommit(w, offset) })
}

// addTo adds envelopes and tombstones to a commit, and returns the offset that goes with them. It copies
// only so much, since the copies are outside every limit on memory. To keep to that, a partial commit
// may stop short of offset.
func (ps *parkedSet) addTo(req *CommitRequest, offset int64, partial bool) int64 {
	in, s := ps.input, ps.input.stream
	add := func(key, value []byte) {
		req.Records = append(req.Records, record.Record{Topic: s.cfg.Parking.Name, Partition: in.partition.Number, Key: key, Value: value, Timestamp: s.clock.Now})
	}
	room := max(s.cfg.BufferBytes/4/len(s.tasks.inputs), 1)
	store := func(w *work) {
		add(envelope.Key(w.parked.topicID, w.offset), envelopeOf(w))
		room -= w.size
		w.parked.stored = true // Even a commit that seems to fail may have happened.
		req.versions[w] = w.parked.version
		if w.size > smallEnvelope {
			w.parked.rewriteAt = s.clock.Now.Add(time.Duration(w.size/rewriteBytesPerSecond) * time.Second)
		}
	}

	for _, key := range ps.obsolete {
		add(key, nil)
	}
	for _, w := range in.awaitingTxn {
		if w.state == inTransaction && w.parked != nil && w.parked.stored {
			add(envelope.Key(w.parked.topicID, w.offset), nil)
		}
	}
	var fresh, outdated []*work
	for _, w := range ps.changed {
		switch {
		case !ps.wantsCommit(w, offset):
		case w.parked.removed: // Tombstones never wait, or a key's newer record could go while its older one stays.
			add(envelope.Key(w.parked.topicID, w.offset), nil)
			req.versions[w] = w.parked.version
		case w.parked.durable:
			outdated = append(outdated, w)
		default:
			fresh = append(fresh, w)
		}
	}
	slices.SortFunc(fresh, func(a, b *work) int { return cmp.Compare(a.offset, b.offset) })
	for _, w := range fresh {
		if room <= 0 && partial && w.offset >= ps.offered {
			offset, req.partial = w.offset, true
			break
		}
		store(w)
	}
	ps.offered = offset
	for i := 0; room > 0 && i < len(outdated); i++ {
		store(outdated[i])
	}
	return offset
}

func envelopeOf(w *work) []byte {
	stored := envelope.Envelope{TopicID: w.parked.topicID, Record: w.source, TraceParent: w.parked.traceParent}
	if w.retry != nil {
		stored.Attempts, stored.FirstFailure, stored.Due = w.retry.Attempts, w.retry.First, w.retry.Due
	}
	return envelope.Encode(&stored)
}

// summary counts the envelopes that the parking topic will hold once the request is committed.
func (ps *parkedSet) summary(req *CommitRequest) (summary ParkedSummary) {
	for w := range ps.works {
		if _, written := req.versions[w]; w.state == inTransaction || (!written && !w.parked.durable) {
			continue
		}
		if summary.Count == 0 || w.offset < summary.Oldest {
			summary.Oldest = w.offset
		}
		summary.TopicID = ps.input.stream.cfg.Parking.ID
		summary.Count++
	}
	return summary
}

// committed notes that the request is durable. A record that has changed since goes to the back of changed.
func (ps *parkedSet) committed(req *CommitRequest) {
	var again []*work
	ps.changed = slices.DeleteFunc(ps.changed, func(w *work) bool {
		version, written := req.versions[w]
		if written {
			w.parked.durable, w.parked.changed = true, version != w.parked.version
		}
		if written && w.parked.changed {
			again = append(again, w)
		}
		return written
	})
	ps.changed, ps.obsolete = append(ps.changed, again...), nil
}
