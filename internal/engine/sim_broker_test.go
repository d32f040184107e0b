package engine_test

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/observe/counters"
	"github.com/spillway-streams/spillway/record"
)

// This file is the simulation's broker, and the checks on what reaches it.

var (
	errRefused = handlers.BadRecord(handlers.ErrTooLarge)
	errDown    = handlers.Outage(errScripted)
	errUnknown = handlers.Outage(handlers.ErrUnconfirmed)
)

func (w *world) write(destination string, key, value []byte) {
	o := parseOutput(value)
	s := w.scripts[o.partition][o.offset]
	if !w.succeeded[o.attempt] {
		w.failf("G6: an output of a failed attempt of %s reached %s", s.Origin(), destination)
	}
	once := w.cfg.ExactlyOnce && destination != table
	if s.written[destination]++; once {
		w.checkOnce(s, destination)
	}
	if key == nil {
		return
	}
	at := destination + "/" + string(key)
	if last, seen := w.latest[at]; (w.calm || once) && seen && last >= o.offset {
		w.failf("G9: with no crash, revoke or lost reply, %s followed offset %d in %s", s.Origin(), last, at)
	}
	w.latest[at] = o.offset
}

// produce splits a window into batches, as a client may, and refuses any batch as a whole.
func (w *world) produce(window *engine.Window) (acknowledged int, err error) {
	topic := window.To.Topic
	if w.troubled && w.chance(0.08) {
		return 0, errDown
	}
	for rest := window.Records; len(rest) > 0; {
		batch := rest[:len(rest)-w.rand.IntN(len(rest))*w.rand.IntN(2)]
		rest = rest[len(batch):]
		refused := len(batch) > w.maxBatch
		for _, r := range batch {
			if topic == letterTopic {
				refused = refused || w.refusesLetter(r)
				continue
			}
			o := parseOutput(r.Value)
			if s := w.scripts[o.partition][o.offset]; s.refuses(topic) {
				if refused = true; len(window.Records) == 1 {
					s.refusals[topic]--
					w.blamed[blame{s, topic}] = true
				}
			}
		}
		if refused && err == nil {
			err = errRefused
		}
		// Batches behind a refused one can overtake it.
		if refused || (err != nil && (!w.stormy || w.chance(0.5))) {
			continue
		}
		for _, r := range batch {
			w.accept(topic, r)
		}
		if err == nil && w.stormy && w.chance(0.04) {
			err = errUnknown
		} else if err == nil {
			acknowledged += len(batch)
		}
	}
	return acknowledged, err
}

func (w *world) lookUp(topic string) kafka.Topic {
	switch {
	case w.troubled && w.chance(0.2):
		return kafka.Topic{Name: topic, Err: errDown}
	case topic == topicB && w.now.Before(w.createdB):
		return kafka.Topic{Name: topic, Err: handlers.ErrUnknownTopic}
	}
	return kafka.Topic{Name: topic, Partitions: w.outputPartitions}
}

// settledAt reports whether the record needs nothing more from a destination.
func (s *script) settledAt(destination string) bool {
	return s.filtered || s.written[destination] > 0 || (!s.reaches(destination) && (s.skipped || s.lettered))
}

func (s *script) settled() bool {
	return !slices.ContainsFunc(destinations, func(d string) bool { return !s.settledAt(d) })
}

func (w *world) commit(commit kafka.Commit) {
	for _, r := range commit.Parked {
		if _, fenced := commit.Offsets[kafka.Partition{Topic: source, Number: r.Partition}]; !fenced {
			w.failf("G10: an envelope was committed without its partition's offset")
		}
		if w.parked[r.Partition][string(r.Key)] = r.Value; r.Value == nil {
			delete(w.parked[r.Partition], string(r.Key))
		}
	}
	for partition, committed := range commit.Offsets {
		offset := committed.At
		if m, err := engine.DecodeOffsetMetadata(committed.Metadata); err != nil || m.Parked.Count != len(w.parked[partition.Number]) {
			w.failf("the metadata %q was committed with %d envelopes: %v", committed.Metadata, len(w.parked[partition.Number]), err)
		}
		if offset < w.committed[partition.Number] {
			w.failf("the commit of partition %d went back to %d", partition.Number, offset)
		}
		w.committed[partition.Number] = offset
		for _, s := range w.scripts[partition.Number] {
			_, parked := w.parked[partition.Number][string(envelope.Key("id", s.Offset))]
			if s.Offset < offset && !parked && !s.settled() {
				w.failf("G2: offset %d was committed, and %s has no outcome", offset, s.Origin())
			} else if s.Offset >= offset && parked {
				w.failf("G10: %s is stored as parked, and the commit is only at %d", s.Origin(), offset)
			}
		}
	}
}

func (w *world) envelopes(partition int32) []envelope.Envelope {
	var all []envelope.Envelope
	for _, key := range slices.Sorted(maps.Keys(w.parked[partition])) {
		stored, err := envelope.Decode(w.parked[partition][key])
		if err != nil {
			w.failf("%v", err)
		}
		all = append(all, stored)
	}
	return all
}

// checkCounts holds the metrics against the simulation's own count of what it handed to the core.
func (w *world) checkCounts() {
	var consumed, accounted int64
	for _, counts := range w.tally.Counts() {
		consumed += counts.Consumed
		accounted += counts.Returned
		for _, ended := range counts.Ended {
			accounted += ended
		}
	}
	for _, progress := range w.tally.Progress() {
		accounted += int64(progress.Pending)
	}
	if consumed != w.delivered || accounted != w.delivered {
		w.failf("G13: %d records were delivered, %d counted as consumed, and %d as ended, pending or given back", w.delivered, consumed, accounted)
	}
}

func (w *world) checkEnd() {
	newest, outcomes := map[string]int64{}, [counters.Outcomes]int64{}
	for _, scripts := range w.scripts {
		for _, s := range scripts {
			if !s.settled() {
				w.failf("G2: %s was lost", s.Origin())
			}
			outcomes[s.outcome()]++
			for _, destination := range destinations {
				if s.reaches(destination) && s.Key != nil {
					newest[destination+"/"+string(s.Key)] = s.Offset
				}
				if w.calm && s.written[destination] > 1 {
					w.failf("G9: with no crash, revoke or lost reply, %s was repeated in %s", s.Origin(), destination)
				}
			}
		}
	}
	if !maps.Equal(newest, w.latest) {
		w.failf("G9: keys end on\n%v\nand their newest values are\n%v", w.latest, newest)
	}
	if !w.calm {
		return
	}
	var counted [counters.Outcomes]int64
	for _, counts := range w.tally.Counts() {
		for outcome, ended := range counts.Ended {
			counted[outcome] += ended
		}
	}
	failures := int64(0)
	for labels, count := range w.tally.Failures() {
		if labels.Stage == handlers.StageProcess {
			failures += count
		}
	}
	if counted != outcomes || failures != w.callbackFailures {
		w.failf("G13: counted outcomes %v and %d failures; there were %v and %d", counted, failures, outcomes, w.callbackFailures)
	}
}

func (s *script) outcome() counters.Outcome {
	switch {
	case s.filtered:
		return counters.Filtered
	case s.lettered:
		return counters.DeadLettered
	case s.skipped:
		return counters.Skipped
	}
	return counters.Processed
}

func (w *world) writeScripts(once bool) {
	w.scripts = make([][]*script, 1+w.rand.IntN(3))
	keys, bad := 1+w.rand.IntN(6), w.rand.Float64()*0.15
	for partition := range w.scripts {
		w.parked, w.committed = append(w.parked, map[string][]byte{}), append(w.committed, -1)
		for offset := range 10 + w.rand.IntN(50) {
			s := &script{
				Record: record.Record{
					Topic: source, Partition: int32(partition), Offset: int64(offset), Timestamp: w.now,
					Value: fmt.Appendf(nil, "value %d", offset), Headers: record.NewHeaders(record.Text("message-type", fmt.Sprint(offset%3))),
				},
				filtered: w.chance(0.1), poison: w.chance(bad), skips: w.chance(0.3), once: once,
				guilty: map[string]bool{}, refusals: map[string]int{}, written: map[string]int{},
			}
			if !w.chance(0.1) {
				s.Key = fmt.Appendf(nil, "%d-%d", partition, w.rand.IntN(keys))
			}
			if w.chance(0.2) {
				s.flaky = 1 + w.rand.IntN(4)
			}
			for _, destination := range destinations {
				if w.chance(bad / 2) {
					s.guilty[destination] = true
				} else if w.chance(bad) {
					s.refusals[destination] = 1 + w.rand.IntN(3)
				}
			}
			w.scripts[partition] = append(w.scripts[partition], s)
		}
	}
}
