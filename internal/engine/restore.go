package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/internal/engine/policy"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// Restore is a log that a task must read before it runs: its partition of the parking topic.
type Restore struct {
	// From is the partition to read, from its start to its end.
	From  kafka.Partition
	input *input
	// expected is what the committed offset says the log holds, and found is what it does, by key.
	expected ParkedSummary
	found    map[string]*restored
}

type restored struct {
	envelope.Envelope
	details details
	err     error
}

// beginRestore reads the metadata of a new input's offset. For a source, it starts the task's restoring.
func beginRestore(in *input) {
	s := in.stream
	metadata, err := DecodeOffsetMetadata(in.committed.Metadata)
	if err != nil {
		failToRestore(in, fmt.Errorf("%s[%d]: %w", in.partition.Topic, in.partition.Number, err))
		return
	}
	// An offset that reading starts below was committed for another log.
	if in.isSubstitute && in.position >= in.committed.At {
		in.topicID = metadata.TopicID
	}
	r := &Restore{From: kafka.Partition{Topic: s.cfg.Parking.Name, Number: in.partition.Number}, input: in, expected: metadata.Parked, found: map[string]*restored{}}
	switch {
	case !in.isSource():
		s.cfg.Decisions.forgetCommitted(in)
	case r.From.Number < s.cfg.Parking.Partitions:
		s.effects.Restores = append(s.effects.Restores, r)
	default:
		r.apply()
	}
}

func failToRestore(in *input, err error) {
	in.stream.failWith(incident(&in.stream.cfg, handlers.StageRuntime, handlers.Fatal(errinfo.Plain(err))))
	in.stream.tasks.close(in.task)
}

// Outdated reports whether the task has been closed, so that the log need not be read.
func (r *Restore) Outdated() bool { return r.input.closed() }

// Add takes the log's next records. After a failed read, it may be given the log again from its start.
// It must be called outside the caller's lock.
func (r *Restore) Add(records []record.Record) {
	for _, stored := range records {
		if stored.Value == nil {
			delete(r.found, string(stored.Key))
			continue
		}
		found := &restored{}
		found.Envelope, found.err = envelope.Decode(stored.Value)
		if found.err == nil {
			found.details.findType(&r.input.stream.cfg, &found.Record)
		} else {
			found.err = fmt.Errorf("%s: %w; run the version of Spillway that wrote it, or delete it with a tombstone", stored.Origin(), found.err)
		}
		r.found[string(stored.Key)] = found
	}
}

// check says why the task cannot run with what was found, if that is so.
func (r *Restore) check() error {
	in, cfg := r.input, &r.input.stream.cfg
	for _, found := range r.found {
		if found.err != nil {
			return found.err
		}
	}
	if len(r.found) > 0 && in.stream.outbox.needsOffsetOrder() {
		return fmt.Errorf("topic %s still holds %d parked records, and a sink of this stream needs offset order; let the topology that parked them finish them first", r.From.Topic, len(r.found))
	}
	return r.expected.check(in.partition, in.committed.At, cfg.Parking, len(r.found))
}

// apply parks again what the partition's last owner left, whatever the byte limit, and lets the task run.
func (r *Restore) apply() {
	in, s := r.input, r.input.stream
	if err := r.check(); err != nil {
		failToRestore(in, err)
		return
	}
	// Records of a topic that has since been recreated are older than any of the present one.
	age := func(found *restored) string {
		if found.TopicID == in.topicID {
			return "present"
		}
		return "former " + found.TopicID
	}
	inOrder := slices.SortedFunc(maps.Values(r.found), func(a, b *restored) int {
		return cmp.Or(cmp.Compare(age(a), age(b)), cmp.Compare(a.Record.Offset, b.Record.Offset))
	})
	for i, found := range inOrder {
		if found.TopicID == in.topicID && found.Record.Offset >= in.restartAt {
			// Someone has moved the group back. The record will come again in its turn.
			in.parked.obsolete = append(in.parked.obsolete, envelope.Key(found.TopicID, found.Record.Offset))
			continue
		}
		w := &work{source: found.Record, offset: found.Record.Offset, seq: uint64(i + 1)}
		w.parked, w.trace = &parkedState{topicID: found.TopicID, stored: true, durable: true}, resumeTrace(&s.cfg, found.TraceParent)
		found.details.applyTo(w, s)
		in.admit(w)
		if !found.FirstFailure.IsZero() {
			w.retry = &policy.Retry{Attempts: found.Attempts, First: found.FirstFailure, Due: found.Due}
			if s.cfg.Decisions.has(w) {
				w.retry.Due = time.Time{}
			}
		}
		in.parked.add(w)
	}
	s.cfg.Decisions.forgetCommitted(in)
	in.task.run()
}
