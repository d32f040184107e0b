package processor_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSkipOnOneOfThreeFailedReplicas(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, other, otherOut := c.Topic("in", 3), c.Topic("out", 1), c.Topic("other", 3), c.Topic("other-out", 1)
	topo := build(t, func(b *topology.Builder) {
		checked(b, "main", in, nil).To("copy", out, text, text)
		checked(b, "other", other, nil).To("copy", otherOut, text, text)
	})
	var replicas []*running
	for range 3 {
		replicas = append(replicas, start(t, c, topo, processor.Config{Policy: handlers.Policy{Inner: handlers.Fail(), DeadLetters: toDLQ}}))
	}
	for _, replica := range replicas {
		replica.awaitPartitions(1)
	}
	c.Write(records(in, 1, "before", "bad", "after")...)
	for _, replica := range replicas {
		replica.await("main", processor.Failed)
	}

	if err := replicas[1].Skip("main", 1, 2); !errors.Is(err, processor.ErrNotFailing) {
		t.Errorf("skipping a good record returned %v", err)
	}
	must(t, replicas[1].Skip("main", 1, 1))
	c.AwaitCommit(groupOf(c), in, 1, 3)
	if got := lastOfEach(values(c.Read(out))); !slices.Equal(got, []string{"before", "after"}) {
		t.Errorf("the output is %v", got)
	}
	if letters := lettersIn(t, c.Read(groupOf(c)+".dlq")); len(letters) != 1 || letters[0].ErrorMessage != errBad.Error() || letters[0].Node != "check" {
		t.Errorf("the letters are %+v", letters)
	}
	for i, replica := range replicas {
		c.Write(records(other, int32(i), "fine")...)
		if slices.ContainsFunc(replica.changes.all(), func(c processor.StateChange) bool {
			return c.Stream == "other" && (c.To == processor.Failed || c.To == processor.Stopped)
		}) {
			t.Errorf("the other stream stopped: %v", replica.changes.all())
		}
	}
	c.Await(otherOut, 3)
	must(t, replicas[0].Restart("main"))
	replicas[0].await("main", processor.Running)
	replicas[0].stopCleanly()
	replicas[1].stopCleanly()
}

func TestHaltStopsOnePartition(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 2), c.Topic("out", 1, "max.message.bytes=2000")
	c.Write(records(in, 0, "0", "flaky", "2", large, "4")...)
	down := set()
	app := start(t, c, pipe(t, in, out, failWhile(down, "flaky")), processor.Config{OnFail: processor.HaltPartition, Policy: handlers.Policy{DeadLetters: toDLQ}})
	haltedAt := func(offset int64) {
		t.Helper()
		eventually(t, fmt.Sprint("partition 0 halts at ", offset), func() bool {
			p := app.main().Partitions
			return len(p) == 2 && p[0].Halted && p[0].Cause.Record.Offset == offset
		})
		c.AwaitCommit(groupOf(c), in, 0, offset)
		c.Write(records(in, 1, "other")...)
	}

	haltedAt(1)
	expectValues(t, c.Await(out, 2), "0", "other")
	if app.main().State != processor.Waiting || app.metrics().Sum(metrics.Halted) != 1 {
		t.Errorf("the stream is %s", app.main().State)
	}
	down.Store(false)
	must(t, app.Restart("main"))
	haltedAt(3)
	expectValues(t, c.Await(out, 5), "0", "other", "flaky", "2", "other")
	must(t, app.Skip("main", 0, 3))
	c.AwaitCommit(groupOf(c), in, 0, 5)
	expectValues(t, c.Read(out), "0", "other", "flaky", "2", "other", "4")
	expectValues(t, c.Read(groupOf(c)+".dlq"), large)
	app.await("main", processor.Running)
}

func TestAStreamCanRestartItself(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0", "flaky", "2")...)
	down := set()
	app := start(t, c, pipe(t, in, out, failWhile(down, "flaky")), processor.Config{OnFail: processor.RestartStream})
	eventually(t, "it has failed twice", func() bool { return len(app.recordFailures()) >= 2 })
	down.Store(false)
	c.AwaitCommit(groupOf(c), in, 0, 3)
	expectValues(t, c.Read(out), "0", "flaky", "2")
	app.stopCleanly()
}

func TestAnObserverCanSkipWhatFailedTheOnlyStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	var app atomic.Pointer[running]
	app.Store(start(t, c, pipe(t, in, out, nil), processor.Config{
		Policy: handlers.Policy{DeadLetters: toDLQ},
		OnStateChange: func(change processor.StateChange) {
			if change.To != processor.Failed {
				panic("an observer's panic harms nothing")
			}
			if err := app.Load().Skip(change.Stream, change.Cause.Record.Partition, change.Cause.Record.Offset); err != nil {
				t.Error(err)
			}
		},
	}))
	c.Write(records(in, 0, "bad", "1")...)
	expectValues(t, c.Await(out, 1), "1")
	app.Load().stopCleanly()
}

func TestPauseOutlastsARestart(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{})
	app.awaitPartitions(1)
	must(t, app.Pause("main"))
	app.await("main", processor.Paused)
	c.Write(records(in, 0, "0")...)
	eventually(t, "the record is fetched", func() bool { return app.metrics().Sum(metrics.Consumed) == 1 })
	must(t, app.Restart("main"))
	eventually(t, "it is fetched again", func() bool { return app.metrics().Sum(metrics.Consumed) == 2 })
	if app.main().State != processor.Paused || app.metrics().Sum(metrics.Records) != 0 {
		t.Fatalf("the stream is %s", app.main().State)
	}
	must(t, app.Resume("main"))
	expectValues(t, c.Await(out, 1), "0")
	if app.Pause("typo") == nil || app.Skip("main", 0, 0) == nil {
		t.Error("an unknown stream was paused, or a record skipped with no sink")
	}
}

func TestARedrivenLetterReachesOnlyItsGroupAsTheOriginal(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 2), c.Topic("out", 1)
	headers := record.NewHeaders(record.Text("h", "1"), record.Text("h", "2"))
	c.Write(record.Record{Topic: in, Partition: 1, Value: []byte("fine")}, record.Record{Topic: in, Partition: 1, Value: []byte("flaky"), Headers: headers})
	down := set()
	var seen list[textRecord]
	topo := pipe(t, in, out, func(ctx context.Context, r textRecord) error { seen.add(r); return failWhile(down, "flaky")(ctx, r) })
	policy := allLetters
	policy.Redrive = &handlers.Redrive{}
	replicas := []*running{start(t, c, topo, processor.Config{Policy: policy}), start(t, c, topo, processor.Config{Policy: policy})}
	for _, replica := range replicas {
		if p := replica.awaitPartitions(2); p[0].Topic == p[1].Topic || p[0].Partition != p[1].Partition {
			t.Fatalf("a replica reads %+v; want the same partition of both topics", p)
		}
	}
	redrive := func(letter handlers.Letter, partition int32) {
		r := deadletter.ToRecord(letter)
		r.Topic, r.Partition = letter.RedriveTopic, partition
		c.Write(r)
		c.AwaitCommit(groupOf(c), groupOf(c)+".redrive", partition, 1)
	}

	first := lettersIn(t, c.Await(groupOf(c)+".dlq", 1))[0]
	redrive(first, 0)
	letters := lettersIn(t, c.Read(groupOf(c)+".dlq"))
	second := letters[len(letters)-1]
	if second.Redrives != 1 || second.ID == first.ID || second.Record.Origin() != first.Record.Origin() {
		t.Errorf("the second letter is %+v", second)
	}
	down.Store(false)
	redrive(second, 1)
	all, written := seen.all(), c.Read(out)
	if last := all[len(all)-1]; last.Origin != (record.Origin{Topic: in, Partition: 1, Offset: 1}) || !last.Headers.Equal(headers) || !written[len(written)-1].Headers.Equal(headers) {
		t.Errorf("the callback saw %+v", last)
	}
	expectValues(t, c.Read(in), "fine", "flaky")
}

// lingering is a dead-letter sink whose Close waits to be let go.
type lingering struct {
	handlers.Sink
	handlers.SinkWriter
	closing, free chan struct{}
}

func (l lingering) Open(ctx context.Context, env handlers.SinkEnv) (_ handlers.SinkWriter, err error) {
	l.SinkWriter, err = l.Sink.Open(ctx, env)
	return l, err
}

func (l lingering) Close() error {
	select {
	case l.closing <- struct{}{}:
		<-l.free
	case <-l.free:
	}
	return nil
}

func TestSkipWorksWhileTheFailedStreamIsStillClosing(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "bad", "1")...)
	sink := lingering{Sink: deadletter.File(filepath.Join(t.TempDir(), "letters")), closing: make(chan struct{}), free: make(chan struct{})}
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: handlers.Policy{DeadLetters: sink}})
	<-sink.closing
	must(t, app.Skip("main", 0, 0))
	close(sink.free)
	expectValues(t, c.Await(out, 1), "1")
	app.stopCleanly()
}
