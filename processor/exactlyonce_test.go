package processor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/topology"
)

// kafkatest reads only what is committed.

func once(policy handlers.Policy, options ...kgo.Opt) processor.Config {
	return processor.Config{Delivery: processor.ExactlyOnce, Policy: policy, FranzOptions: options}
}

func TestARefusedRecordEmitsNothingAndItsNeighboursArriveOnce(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, roomy, tight := c.Topic("in", 1), c.Topic("roomy", 1), c.Topic("tight", 1, "max.message.bytes=2000")
	var input, good, bad []string
	for i := range 600 {
		value := fmt.Sprint(i)
		switch i % 50 {
		case 7:
			value += large
		case 9:
			value = "bad"
		}
		if input = append(input, value); len(value) > 3 || value == "bad" {
			bad = append(bad, value)
		} else {
			good = append(good, value)
		}
	}
	c.Write(records(in, 0, input...)...)
	var asked list[handlers.Failure]
	var calls list[int64]
	policy := allLetters
	policy.Production = asking(&asked, handlers.Backoff{Attempts: 2, Initial: time.Millisecond, If: func(handlers.Failure) bool { return true }, Then: handlers.DeadLetter()})
	app := start(t, c, build(t, func(b *topology.Builder) {
		s := checked(b, "main", in, func(ctx context.Context, r textRecord) error { calls.add(r.Origin.Offset); return failOnBad(ctx, r) })
		s.To("first", roomy, text, text)
		s.To("second", tight, text, text)
	}), once(policy))

	c.AwaitCommit(groupOf(c), in, 0, 600)
	app.stopCleanly()
	expectValues(t, c.Await(roomy, len(good)), good...)
	expectValues(t, c.Await(tight, len(good)), good...)
	expectValues(t, c.Await(groupOf(c)+".dlq", len(bad)), bad...)
	if len(asked.all()) != 2*12 || len(calls.all()) != 600 {
		t.Errorf("the handler was asked %d times about 12 records, and 600 had %d callbacks", len(asked.all()), len(calls.all()))
	}
	if got := app.exported.last(t).Sum(metrics.Records); got != 600 {
		t.Errorf("%d outcomes were counted", got)
	}
}

func TestAnOutputThatIsAlwaysRefusedHoldsUpOnlyItsPartition(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 2), c.Topic("out", 1, "max.message.bytes=2000")
	c.Write(records(in, 0, small1, large, small2)...)
	var asked list[handlers.Failure]
	app := start(t, c, pipe(t, in, out, nil), once(handlers.Policy{Production: asking(&asked, handlers.Retry(0))}))

	eventually(t, "the output has been retried", func() bool { return len(asked.all()) >= 3 })
	c.Write(records(in, 1, numbers(100)...)...)
	c.AwaitCommit(groupOf(c), in, 1, 100)
	c.AwaitCommit(groupOf(c), in, 0, 1)

	c.Set(out, "max.message.bytes", "100000")
	c.AwaitCommit(groupOf(c), in, 0, 3)
	app.stopCleanly()
	expectValues(t, c.Await(out, 103), slices.Concat([]string{small1}, numbers(100), []string{large, small2})...)
	for i, f := range asked.all() {
		if f.Attempt != i+1 || f.Record.Offset != 1 {
			t.Fatalf("question %d was about attempt %d of %s", i+1, f.Attempt, f.Record.Origin())
		}
	}
}

func TestFailCommitsWhatCameBeforeAndALetterBeforeItStops(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1, "max.message.bytes=2000")
	c.Write(records(in, 0, small1, large, small2)...)
	app := start(t, c, pipe(t, in, out, nil), once(handlers.Policy{Production: handlers.DeadLetterThenFail(), DeadLetters: toDLQ}))
	if err := app.wait(); !errors.Is(err, handlers.ErrTooLarge) || errors.Is(err, handlers.ErrUnconfirmed) {
		t.Errorf("Run returned %v", err)
	}
	c.AwaitCommit(groupOf(c), in, 0, 1)
	expectValues(t, c.Await(out, 1), small1)
	expectValues(t, c.Await(groupOf(c)+".dlq", 1), large)
}

func TestASlowCallbackKeepsNoTransactionOpen(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0", "slow", "2")...)
	free := make(chan struct{})
	start(t, c, pipe(t, in, out, func(ctx context.Context, r textRecord) error {
		if r.Value == "slow" {
			select {
			case <-free:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}), once(handlers.Policy{}))
	expectValues(t, c.Await(out, 1), "0")
	c.AwaitCommit(groupOf(c), in, 0, 1)
	close(free)
	expectValues(t, c.Await(out, 3), "0", "slow", "2")
}

func TestParkedAndRedrivenRecordsArriveOnceThroughARestart(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, down := c.Topic("in", 1), c.Topic("out", 1), set()
	c.Write(keyed(in, "A1", "A2", "B1", "C1", "A3")...)
	topo := pipe(t, in, out, func(ctx context.Context, r textRecord) error {
		return errors.Join(failWhile(down, "A2")(ctx, r), handlers.BadRecord(failWhile(down, "C1")(ctx, r)))
	})
	policy := handlers.Policy{
		Inner:       handlers.Backoff{Attempts: 1 << 20, Initial: 20 * time.Millisecond, Factor: 1, Then: handlers.DeadLetter()},
		DeadLetters: toDLQ, Parking: &handlers.Parking{}, Redrive: &handlers.Redrive{},
	}
	first := start(t, c, topo, once(policy))
	c.AwaitCommit(groupOf(c), in, 0, 5)
	first.stopCleanly()
	expectValues(t, c.Await(out, 2), "A1", "B1")
	eventually(t, "both records of A are parked", func() bool { return len(storedEnvelopes(c)) == 2 })

	down.Store(false)
	second := start(t, c, topo, once(policy))
	c.Await(out, 4)
	again := deadletter.ToRecord(lettersIn(t, c.Await(groupOf(c)+".dlq", 1))[0])
	again.Topic = groupOf(c) + ".redrive"
	c.Write(again)
	c.AwaitCommit(groupOf(c), again.Topic, 0, 1)
	second.stopCleanly()
	expectValues(t, c.Await(out, 5), "A1", "B1", "A2", "A3", "C1")
	eventually(t, "nothing is parked", func() bool { return len(storedEnvelopes(c)) == 0 })
}

func TestAFailedCommitIsWrittenAgainAndCountedOnce(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0", "bad", "2")...)
	fault := c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.RequestTimedOut, Count: -1})
	app := start(t, c, pipe(t, in, out, nil), once(allLetters))
	app.await("main", processor.Waiting)
	if got := app.metrics().Sum(metrics.Records); got != 0 || len(c.Read(out))+len(c.Read(groupOf(c)+".dlq")) > 0 {
		t.Fatalf("before any commit, %d outcomes are counted, or something can be read", got)
	}
	fault.Remove()
	c.AwaitCommit(groupOf(c), in, 0, 3)
	app.await("main", processor.Running)
	app.stopCleanly()
	expectValues(t, c.Read(out), "0", "2")
	expectValues(t, c.Read(groupOf(c)+".dlq"), "bad")
	if got := app.exported.last(t).Sum(metrics.Records); got != 3 {
		t.Errorf("%d outcomes were counted", got)
	}
}

func TestACommitOfUnknownResultRejoinsAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, numbers(5)...)...)
	c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.UnknownServerError, Count: 1})
	app := start(t, c, pipe(t, in, out, nil), once(handlers.Policy{}))
	c.AwaitCommit(groupOf(c), in, 0, 5)
	expectValues(t, c.Read(out), numbers(5)...)
	if !slices.ContainsFunc(app.failures.all(), func(f handlers.Failure) bool { return f.Class == handlers.ClassFenced }) {
		t.Errorf("the stream reported %v", app.failures.all())
	}
}

func TestARequestThatHadNoAnswerCannotEndALaterTransaction(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	var ends list[kmsg.EndTxnRequest]
	c.Fake.ControlKey(kmsg.EndTxn.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		ends.add(*request.(*kmsg.EndTxnRequest))
		return nil, errBad, len(ends.all()) == 1 // The first is cut off, and so may still be on its way.
	})
	c.Write(records(in, 0, "0")...)
	start(t, c, pipe(t, in, out, nil), once(handlers.Policy{}))
	c.AwaitCommit(groupOf(c), in, 0, 1)
	c.Write(records(in, 0, "1")...)
	c.AwaitCommit(groupOf(c), in, 0, 2)
	expectValues(t, c.Read(out), "0", "1")
	all := ends.all()
	if first, last := all[0], all[len(all)-1]; first.ProducerID == last.ProducerID && first.ProducerEpoch == last.ProducerEpoch {
		t.Errorf("a later transaction ran in epoch %d too", last.ProducerEpoch)
	}
}

func TestTheOutputsOfAnExpelledMemberNeverAppear(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	var answered heartbeats
	zombie := start(t, c, pipe(t, in, out, nil), once(handlers.Policy{},
		kgo.HeartbeatInterval(3*time.Minute), kgo.SessionTimeout(4*time.Minute), kgo.RebalanceTimeout(4*time.Minute), kgo.WithHooks(&answered)))
	eventually(t, "the one early heartbeat after a join is over", func() bool { return answered.Load() > 0 })
	c.Write(records(in, 0, "0")...)
	expel(t, c, zombie, 1)
	must(t, zombie.Pause("main"))

	meanwhile := start(t, c, pipe(t, in, out, nil), once(handlers.Policy{}))
	c.Write(records(in, 0, "1")...)
	c.AwaitCommit(groupOf(c), in, 0, 2)
	meanwhile.stopCleanly()
	must(t, zombie.Resume("main"))
	c.Write(records(in, 0, "2")...)
	c.AwaitCommit(groupOf(c), in, 0, 3)
	expectValues(t, c.Await(out, 3), "0", "1", "2")
}

func TestThreeTimeOutsWithoutProgressFailTheStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	_, end := withhold(c, out)
	defer end()
	app := start(t, c, pipe(t, in, out, nil), once(allLetters, kgo.TransactionTimeout(time.Second)))
	if err := app.wait(); err == nil || !strings.Contains(err.Error(), "ran out of time after 1s, 3 times in a row") {
		t.Errorf("Run returned %v", err)
	}
	if got := c.Committed(groupOf(c), in, 0); got > 0 || len(c.Read(groupOf(c)+".dlq")) > 0 {
		t.Errorf("offset %d was committed, or a letter was written", got)
	}
}

func TestADeniedTransactionalIDFailsTheStreamAndIsNamed(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
	err := start(t, c, pipe(t, in, out, nil), once(allLetters)).wait()
	if !errors.Is(err, handlers.ErrUnauthorized) || !strings.Contains(err.Error(), groupOf(c)+".txn.") {
		t.Errorf("Run returned %v", err)
	}
}
