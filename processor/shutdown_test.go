package processor_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
)

func TestCancellationIsNoFailureButATimeOutIs(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "times out", "quick", "waits", "never")...)
	waiting := make(chan struct{})
	app := start(t, c, pipe(t, in, out, func(ctx context.Context, r textRecord) error {
		switch r.Value {
		case "times out":
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Millisecond)
			defer cancel()
		case "waits":
			close(waiting)
		default:
			return nil
		}
		<-ctx.Done()
		return ctx.Err()
	}), processor.Config{Policy: allLetters})
	<-waiting
	expectValues(t, c.Await(out, 1), "quick") // It is not kept back by the callback after it.
	app.stopCleanly()

	stored := c.Read(groupOf(c) + ".dlq")
	expectValues(t, stored, "times out")
	exported := app.exported.last(t)
	if lettersIn(t, stored)[0].ErrorType != "timeout" || c.Committed(groupOf(c), in, 0) != 2 || exported.Sum(metrics.Failures) != 1 || exported.Sum(metrics.Returned) != 2 {
		t.Errorf("committed %d, with %d failures and %d records given back", c.Committed(groupOf(c), in, 0), exported.Sum(metrics.Failures), exported.Sum(metrics.Returned))
	}
}

func TestShutdownGivesUpOnABrokerThatNeverAnswers(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters, ShutdownTimeout: 8 * time.Second})
	c.AwaitCommit(groupOf(c), in, 0, 1)
	read, end := withhold(c, out)
	defer end()
	c.Write(records(in, 0, "1")...)
	<-read

	if err := app.stop(); !errors.Is(err, handlers.ErrUnconfirmed) || !strings.Contains(err.Error(), "with 1 outputs") {
		t.Errorf("Run returned %v", err)
	}
	exported := app.exported.last(t)
	if c.Committed(groupOf(c), in, 0) != 1 || exported.Sum(metrics.Records) != 1 || exported.Sum(metrics.Returned) != 1 {
		t.Errorf("committed %d, with %d outcomes and %d given back", c.Committed(groupOf(c), in, 0), exported.Sum(metrics.Records), exported.Sum(metrics.Returned))
	}
}

func TestShutdownDoesNotWaitForUserCodeThatIsStuck(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"callback", "handler", "Classify"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Embedded(t)
			in, out := c.Topic("in", 1), c.Topic("out", 1, "max.message.bytes=2000")
			c.Write(records(in, 0, large)...)
			stuck, free := make(chan struct{}), make(chan struct{})
			defer close(free)
			block := func(here string) {
				if here == where {
					close(stuck)
					<-free
				}
			}
			app := start(t, c, pipe(t, in, out, func(context.Context, textRecord) error { block("callback"); return nil }), processor.Config{
				ShutdownTimeout: 2 * time.Second,
				Policy: handlers.Policy{
					Classify: func(handlers.Failure) handlers.Class { block("Classify"); return "" },
					Production: handlers.Func(func(context.Context, handlers.Failure) handlers.Decision {
						block("handler")
						return handlers.Continue()
					}),
				},
			})
			<-stuck
			if err := app.stop(); !errors.Is(err, handlers.ErrUnconfirmed) || c.Committed(groupOf(c), in, 0) > 0 {
				t.Errorf("Run returned %v", err)
			}
		})
	}
}

func TestShutdownSitsOutNoRetryOrOutage(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, small, down := c.Topic("in", 4), c.Topic("small", 1, "max.message.bytes=2000"), c.Topic("down", 1)
	refuse(c, down, kerr.NotEnoughReplicas)
	refuse(c, c.Topic("app.main.dlq", 1), kerr.NotEnoughReplicas)
	other := c.Topic("other", 1, "max.message.bytes=2000")
	for partition := range int32(4) {
		c.Write(records(in, partition, large)...)
	}
	var asked list[handlers.Failure]
	app := start(t, c, routed(t, in, func(r textRecord) string { return []string{small, down, "no such name", other}[r.Origin.Partition] }), processor.Config{
		ShutdownTimeout: time.Hour,
		Policy: handlers.Policy{DeadLetters: toDLQ, Production: asking(&asked, handlers.Func(func(ctx context.Context, f handlers.Failure) handlers.Decision {
			switch {
			case errors.Is(f.Err, handlers.ErrIllegalTopic):
				return handlers.DeadLetter()
			case f.Destination == other:
				<-ctx.Done()
				return handlers.Continue() // too late to count
			}
			return handlers.Retry(time.Hour)
		}))},
	})
	eventually(t, "a handler is waiting", func() bool {
		all := asked.all()
		return len(all) > 0 && all[len(all)-1].Destination == other
	})
	app.await("main", processor.Waiting)
	app.stopCleanly()
	if exported := app.exported.last(t); exported.Sum(metrics.Records) != 0 || exported.Sum(metrics.Returned) != exported.Sum(metrics.Consumed) {
		t.Errorf("%d records have an outcome", exported.Sum(metrics.Records))
	}
}

func TestAnAppRunsOnce(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	app := start(t, c, pipe(t, c.Topic("in", 1), c.Topic("out", 1), nil), processor.Config{})
	app.await("main", processor.Running)
	app.stopCleanly()
	if err := app.Run(t.Context()); err == nil || app.Restart("main") == nil {
		t.Error("a stopped app ran again")
	}
	var states []string
	for _, change := range app.changes.all() {
		states = append(states, string(change.From)+">"+string(change.To))
	}
	if got := strings.Join(states, " "); got != "starting>running running>stopped" {
		t.Errorf("the changes of state were %s", got)
	}
}

func TestACallbackThatEndsItsGoroutineFailsTheStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	err := start(t, c, pipe(t, in, out, func(context.Context, textRecord) error { runtime.Goexit(); return nil }), processor.Config{Policy: allLetters}).wait()
	if err == nil || !strings.Contains(err.Error(), "runtime.Goexit") || c.Committed(groupOf(c), in, 0) > 0 {
		t.Errorf("Run returned %v", err)
	}
}

func TestAFailedLastCommitIsUnconfirmed(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit, kmsg.TxnOffsetCommit}, Err: kerr.UnknownServerError, Count: -1})
	app := start(t, c, pipe(t, in, out, nil), processor.Config{ShutdownTimeout: 2 * time.Second})
	app.await("main", processor.Waiting)
	if err := app.stop(); !errors.Is(err, handlers.ErrUnconfirmed) {
		t.Errorf("Run returned %v", err)
	}
}
