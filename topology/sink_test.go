package topology_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

// table refuses "bad", panics on "boom" after taking it, and fails its flushes with flushErr.
type table struct {
	batch, flushed []string
	flushErr       error
	open           int
}

func (s *table) Open(context.Context, topology.SinkEnv) (topology.SinkWriter[string, string], error) {
	s.open++
	return s, nil
}

func (s *table) Add(_ context.Context, r textRecord, at topology.Position) error {
	if r.Value == "bad" {
		return handlers.BadRecord(errors.New("refused"))
	}
	if s.batch = append(s.batch, fmt.Sprint(r.Value, "@", at.Offset)); r.Value == "boom" {
		panic("half added")
	}
	return nil
}

func (s *table) Flush(context.Context) error {
	if s.flushErr == nil {
		s.flushed, s.batch = append(s.flushed, strings.Join(s.batch, " ")), nil
	}
	return s.flushErr
}

func (s *table) Close() error {
	s.batch = nil
	s.open--
	return nil
}

func driveSink(t *testing.T, limit time.Duration) (*processortest.Driver, *table, func(values ...string), func(flushed string, committed int64)) {
	sink := &table{}
	policy := handlers.Policy{Production: handlers.DeadLetter(), DeadLetters: deadletter.Topic(deadletter.TopicConfig{}), OutageLimit: limit}
	d := drive(t, policy, func(b *topology.Builder) {
		topology.FlatMap(topology.Source(b, "in", text, text), "split", func(_ context.Context, r textRecord) (parts []textRecord, _ error) {
			for part := range strings.SplitSeq(r.Value, "+") {
				parts = append(parts, textRecord{Value: part})
			}
			return parts, nil
		}).ToSink("table", sink, topology.SinkConfig{MaxRecords: 3, MaxAge: time.Minute})
	})
	send := func(values ...string) {
		for _, value := range values {
			d.Send(record.Record{Value: []byte(value)})
		}
	}
	return d, sink, send, func(flushed string, committed int64) {
		t.Helper()
		if got := strings.Join(sink.flushed, " | "); got != flushed || d.Committed("in", 0) != committed {
			t.Fatalf("flushed %q and committed %d; want %q and %d", got, d.Committed("in", 0), flushed, committed)
		}
	}
}

func TestABatchEndsByCountAgeOrStopAndOnlyThenCommits(t *testing.T) {
	d, sink, send, expect := driveSink(t, 0)
	send("a", "b")
	expect("", 0)
	send("c+d", "e")
	expect("a@0 b@1 c@2 d@2", 3)
	d.Advance(time.Minute - 1)
	expect("a@0 b@1 c@2 d@2", 3)
	d.Advance(time.Hour)
	send("f")
	if err := d.Stop(); err != nil || sink.open != 0 {
		t.Errorf("Stop returned %v, with %d writers open", err, sink.open)
	}
	expect("a@0 b@1 c@2 d@2 | e@3 | f@4", 5)
}

func TestRowsWaitForTheLettersOfEarlierRecords(t *testing.T) {
	d, _, send, expect := driveSink(t, 0)
	mend := d.Inject(processortest.Fault{Stage: handlers.StageDeadLetter, Err: errors.New("down")})
	send("a", "bad", "boom", "b", "c")
	d.Advance(time.Hour)
	expect("", 0)
	mend()
	d.Advance(time.Minute)
	expect("a@0 b@3 c@4", 5)
	if l := d.Letters(); len(l) != 2 || l[0].Stage != handlers.StageWrite || l[0].Destination != "table" || l[1].ErrorType != "panic" {
		t.Errorf("the letters are %+v", l)
	}
}

func TestAFailedFlushIsWaitedOutAndItsBatchAddedAgain(t *testing.T) {
	d, sink, send, expect := driveSink(t, 0)
	sink.flushErr = errors.New("down")
	send("a", "b", "c", "d")
	d.Advance(time.Hour)
	if status := d.Status().Stream("in"); status.State != processor.Waiting || status.Cause.Node != "table" || len(d.Letters()) != 0 {
		t.Errorf("the stream is %+v", status)
	}
	sink.flushErr = nil
	d.Advance(2 * time.Minute)
	expect("a@0 b@1 c@2 | d@3", 4)
	if sink.open != 1 || d.Status().Stream("in").State != processor.Running {
		t.Errorf("%d writers are open", sink.open)
	}
}

func TestAFlushCanFailTheStreamButBlamesNoRecord(t *testing.T) {
	for want, flushErr := range map[error]error{handlers.ErrUnauthorized: handlers.Fatal(handlers.ErrUnauthorized), handlers.ErrUnconfirmed: errors.New("down")} {
		d, sink, send, expect := driveSink(t, time.Minute)
		sink.flushErr = flushErr
		send("a", "b", "c")
		d.Advance(2 * time.Minute)
		expect("", 0)
		if err := d.Stop(); !errors.Is(err, want) || len(d.Letters()) != 0 {
			t.Errorf("Stop returned %v", err)
		}
	}
}
