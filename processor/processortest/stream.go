package processortest

import (
	"context"
	"maps"
	"math"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/runner"
	"github.com/spillway-streams/spillway/record"
)

// stream carries out one core's effects at once, on the caller's goroutine.
type stream struct {
	*runner.Stream
	d      *Driver
	inputs []string

	// committed and parked are what a broker would keep.
	committed map[kafka.Partition]int64
	parked    map[int32]map[string][]byte

	// core is nil while the stream is not running. It is then to start at wake, if that is set.
	core        *engine.Core
	wake        time.Time
	positions   map[kafka.Partition]int64
	fetchPaused map[kafka.Partition]bool
	paused      bool
	failure     *handlers.Failure
	failures    int
	closeErr    error

	// uncommitted is what the open transaction holds, and letterTopics are those that the sink writes to.
	uncommitted  []record.Record
	letterTopics map[string]bool
}

func newStream(d *Driver, inner *runner.Stream) *stream {
	cfg := &inner.Plan.Core
	s := &stream{Stream: inner, d: d, inputs: []string{cfg.Env.Topic}, committed: map[kafka.Partition]int64{}, parked: map[int32]map[string][]byte{}}
	if cfg.Policy.Redrive != nil {
		s.inputs = append(s.inputs, cfg.Policy.Redrive.Topic)
	}
	if cfg.Policy.DeadLetters != nil {
		cfg.Policy.DeadLetters = watchedSink{d: d, sink: cfg.Policy.DeadLetters}
	}
	cfg.Now, cfg.Graph, cfg.Env.Producer = d.Now, d.withFaults(cfg.Graph), producer{d}
	cfg.ParkingPartitions, cfg.ParkingLimit = math.MaxInt32, math.MaxInt32
	cfg.CommitInterval, cfg.TransactionTimeout, s.letterTopics = 0, time.Hour, map[string]bool{}
	cfg.LookUp = func(_ context.Context, topic string) kafka.Topic {
		s.letterTopics[topic] = true
		return d.lookUp(topic)
	}
	cfg.TopicIDs = map[string]string{}
	for _, topic := range s.inputs {
		cfg.TopicIDs[topic] = "test." + topic
	}
	return s
}

func (s *stream) source(partition int32) kafka.Partition {
	return kafka.Partition{Topic: s.inputs[0], Number: partition}
}

func (s *stream) committedAt(partition kafka.Partition) int64 {
	if offset, found := s.committed[partition]; found {
		return offset
	}
	return -1
}

func (s *stream) start() {
	s.Monitor.Set(runner.Starting, nil)
	s.core, s.failure, s.wake = engine.New(context.Background(), s.Plan.Core), nil, time.Time{}
	s.positions, s.fetchPaused = map[kafka.Partition]int64{}, map[kafka.Partition]bool{}
	if s.paused {
		s.core.Pause()
	}
	err := s.core.Open(context.Background())
	if err == nil {
		return
	}
	s.discard()
	if handlers.ClassOf(err) == handlers.ClassOutage {
		f := s.Incident(handlers.ClassOutage, errinfo.Plain(err))
		s.Monitor.Report(f, handlers.Retry(time.Second))
		s.Monitor.Set(runner.Waiting, f)
		s.wake = s.d.Now().Add(time.Second)
		return
	}
	f := s.Incident(handlers.ClassFatal, errinfo.Plain(err))
	s.Monitor.Report(f, handlers.Fail())
	s.fail(f)
}

func (s *stream) fail(f *handlers.Failure) {
	s.failure, s.wake = f, time.Time{}
	if s.failures++; s.Plan.RestartOnFail {
		s.wake = s.d.Now().Add(runner.RestartDelay(s.failures))
	}
	s.Monitor.Set(runner.Failed, f)
}

// step does one round of work, and reports whether there was any.
func (s *stream) step() bool {
	if s.core == nil {
		due := !s.wake.IsZero() && !s.d.Now().Before(s.wake)
		if due {
			s.start()
		}
		return due
	}
	busy, room := s.carryOut()
	if s.core.Failure() != nil {
		s.finish()
		return true
	}
	if s.fetch(room) || busy || s.commit() {
		return true
	}
	paused, cause := s.core.Condition()
	s.Monitor.Set(runner.StateOf(paused, cause), cause)
	return false
}

func (s *stream) carryOut() (busy, room bool) {
	effects := s.core.Step()
	s.wake = effects.Wake
	for _, event := range effects.Events {
		s.Monitor.Report(event.Failure, event.Decision)
	}
	for _, partition := range effects.Resume {
		delete(s.fetchPaused, partition)
	}
	for _, partition := range effects.Pause {
		s.fetchPaused[partition] = true
	}
	if effects.Rewind {
		maps.Copy(s.positions, s.core.Rewinds())
	}
	for _, job := range effects.Jobs {
		job.Run()
		s.core.Finish(job)
	}
	for _, window := range effects.Windows {
		acknowledged, err := s.send(window)
		s.core.Sent(window, acknowledged, err)
	}
	if effects.Rollback {
		s.uncommitted = nil
		s.core.RolledBack(nil)
	}
	if effects.Commit != nil {
		s.store(effects.Commit)
	}
	for _, topic := range effects.Lookups {
		s.core.Resolved(s.d.lookUp(topic))
	}
	again := effects.Rollback || effects.Commit != nil || (!s.wake.IsZero() && !s.wake.After(s.d.Now()))
	return again || len(effects.Jobs)+len(effects.Windows)+len(effects.Lookups) > 0, effects.Fetch
}

// fetch assigns new partitions, and delivers some records of each if there is room.
func (s *stream) fetch(room bool) (busy bool) {
	const maxRecords = 256
	for _, topic := range s.inputs {
		for number, log := range s.d.topic(topic).logs {
			partition := kafka.Partition{Topic: topic, Number: int32(number)}
			if _, assigned := s.positions[partition]; !assigned {
				s.assign(partition)
				busy = true
			}
			s.core.Ends(partition, int64(len(log)))
			from := s.positions[partition]
			if next := min(from+maxRecords, int64(len(log))); room && next > from && !s.fetchPaused[partition] {
				fetched := make([]record.Record, 0, next-from)
				for _, r := range log[from:next] {
					fetched = append(fetched, r.Clone())
				}
				s.core.Receive(kafka.Batch{Partition: partition, Records: fetched, Next: next, End: int64(len(log))})
				s.positions[partition], busy = next, true
			}
		}
	}
	return busy
}

func (s *stream) assign(partition kafka.Partition) {
	committed := s.committedAt(partition)
	a := engine.Assignment{Partition: partition, Position: max(committed, 0), Committed: committed}
	if partition == s.source(partition.Number) {
		for _, value := range s.parked[partition.Number] {
			stored, err := envelope.Decode(value)
			if err != nil {
				s.d.t.Fatal(err)
			}
			a.Parked = append(a.Parked, stored)
		}
	}
	s.positions[partition] = a.Position
	s.core.Assign(a)
}

func (s *stream) commit() bool {
	checkpoint := s.core.Checkpoint(false)
	if checkpoint != nil {
		s.store(checkpoint)
	}
	return checkpoint != nil
}

func (s *stream) store(checkpoint *engine.Checkpoint) {
	for _, r := range s.uncommitted {
		s.d.append(r)
	}
	s.uncommitted = nil
	for partition, offset := range checkpoint.Offsets {
		s.committed[partition] = offset.At
	}
	for _, r := range checkpoint.Parked {
		if s.parked[r.Partition] == nil {
			s.parked[r.Partition] = map[string][]byte{}
		}
		if s.parked[r.Partition][string(r.Key)] = r.Value; r.Value == nil {
			delete(s.parked[r.Partition], string(r.Key))
		}
	}
	s.core.Committed(checkpoint)
	s.Plan.Core.Tally.Commits.Add(1)
}

// finish drains, commits and ends the core, if there is one.
func (s *stream) finish() {
	if s.core == nil {
		return
	}
	s.core.Drain(s.core.Partitions(), time.Time{})
	for busy := true; busy; {
		busy, _ = s.carryOut()
	}
	for more := true; more; {
		more = s.commit()
	}
	failure := s.core.Failure()
	if s.discard(); failure != nil {
		s.fail(failure)
	}
}

// discard ends the core as it is.
func (s *stream) discard() {
	if s.core != nil {
		s.core.Drop(s.core.Partitions())
		s.closeErr = s.core.Close()
		s.core, s.wake = nil, time.Time{}
	}
}
