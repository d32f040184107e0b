package processor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/dev/devbroker"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
)

func (r *running) awaitPartitions(count int) []processor.PartitionStatus {
	r.t.Helper()
	var partitions []processor.PartitionStatus
	eventually(r.t, fmt.Sprint("the stream has ", count, " partitions"), func() bool {
		partitions = r.main().Partitions
		return len(partitions) == count
	})
	return partitions
}

func TestARebalanceDoesNotWaitForABackoff(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 2), c.Topic("out", 1)
	c.Write(append(records(in, 0, numbers(21)...), records(in, 1, numbers(21)...)...)...)
	var ranFirst, ranSecond list[record.Origin]
	first := start(t, c, pipe(t, in, out, func(_ context.Context, r textRecord) error {
		if ranFirst.add(r.Origin); r.Value == "5" {
			return errBad
		}
		return nil
	}), processor.Config{CommitInterval: time.Hour, Policy: handlers.Policy{Inner: handlers.Retry(time.Hour)}})
	eventually(t, "both partitions are in backoff", func() bool { return len(first.recordFailures()) == 2 })

	second := start(t, c, pipe(t, in, out, func(_ context.Context, r textRecord) error { ranSecond.add(r.Origin); return nil }), processor.Config{})
	moved := second.awaitPartitions(1)[0].Partition
	c.AwaitCommit(groupOf(c), in, moved, 21)
	if ran := ranSecond.all(); len(ran) != 16 || ran[0].Offset != 5 || len(ranFirst.all()) != 12 {
		t.Errorf("the first member ran %v, and the second %v", ranFirst.all(), ran)
	}
	points := first.metrics()
	gone := metrics.PartitionKey.String(fmt.Sprint(moved))
	if len(points.Select(metrics.Lag, gone)) != 0 || points.Sum(metrics.Lag) != 16 || points.Sum(metrics.Returned, gone) != 16 || points.Sum(metrics.Records, gone) != 5 {
		t.Errorf("after the revoke, lag is %v and %d records were given back", points.Select(metrics.Lag), points.Sum(metrics.Returned, gone))
	}
}

func TestMembersComingAndGoingRepeatNothing(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 4), c.Topic("out", 2)
	var ran atomic.Int64
	topo := pipe(t, in, out, func(context.Context, textRecord) error { ran.Add(1); return nil })
	steady, total := start(t, c, topo, processor.Config{}), 0
	feed := func() {
		var input []record.Record
		for range 2000 {
			input = append(input, record.Record{Topic: in, Partition: int32(total % 4), Key: fmt.Append(nil, total%40), Value: fmt.Append(nil, total)})
			total++
		}
		c.Write(input...)
	}
	for range 3 {
		visitor := start(t, c, topo, processor.Config{})
		feed()
		visitor.awaitPartitions(2)
		steady.awaitPartitions(2)
		feed()
		visitor.stopCleanly()
		steady.awaitPartitions(4)
	}
	for partition := range int32(4) {
		c.AwaitCommit(groupOf(c), in, partition, int64(total/4))
	}
	got := values(c.Read(out))
	if distinct := lastOfEach(got); len(distinct) != total {
		t.Errorf("%d of %d records arrived", len(distinct), total)
	}
	// Only a last commit that meets another rebalance can make a handover repeat records, and that is counted.
	if len(got) != total && steady.metrics().Sum(metrics.CommitFailures) == 0 {
		t.Errorf("%d records were repeated", len(got)-total)
	}
}

func TestALostAssignmentIsRejoined(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters, FranzOptions: []kgo.Opt{kgo.SessionTimeout(3 * time.Second), kgo.RebalanceTimeout(3 * time.Second)}})
	c.AwaitCommit(groupOf(c), in, 0, 1)
	c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID, TopLevel: true})
	eventually(t, "the observer hears of it", func() bool {
		return slices.ContainsFunc(app.failures.all(), func(f handlers.Failure) bool { return f.Class == handlers.ClassFenced })
	})
	c.Write(records(in, 0, "1")...)
	c.AwaitCommit(groupOf(c), in, 0, 2)
	expectValues(t, c.Read(out), "0", "1")
}

func TestAFailedCommitIsRetried(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	fault := c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError, Count: -1})
	app := start(t, c, pipe(t, in, out, nil), processor.Config{})
	if cause := app.await("main", processor.Waiting).Cause; !strings.Contains(cause.Error(), "committing") || app.metrics().Sum(metrics.CommitFailures) == 0 {
		t.Errorf("the stream waits for %v", cause)
	}
	fault.Remove()
	c.AwaitCommit(groupOf(c), in, 0, 1)
	app.await("main", processor.Running)
}

func members(t *testing.T, c *kafkatest.Cluster) []kadm.DescribedGroupMember {
	t.Helper()
	groups, err := c.Admin.DescribeGroups(t.Context(), groupOf(c))
	if err != nil {
		t.Fatal(err)
	}
	return groups[groupOf(c)].Members
}

func TestAStaticMemberKeepsItsPlaceUnlessItFails(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	config := processor.Config{InstanceID: "pod-0", FranzOptions: []kgo.Opt{kgo.SessionTimeout(4 * time.Minute)}}
	first := start(t, c, pipe(t, in, out, nil), config)
	first.awaitPartitions(1)
	first.stopCleanly()
	if left := members(t, c); len(left) != 1 || *left[0].InstanceID != "pod-0" {
		t.Fatalf("after a stop, the group has %v", left)
	}

	c.Write(records(in, 0, "0", "bad")...)
	if err := start(t, c, pipe(t, in, out, nil), config).wait(); !errors.Is(err, errBad) {
		t.Fatalf("Run returned %v", err)
	}
	if left := members(t, c); len(left) != 0 {
		t.Errorf("after a failure, the group has %v", left)
	}
}

func TestTwoProcessesWithOneInstanceIDAreAnError(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	topo := pipe(t, c.Topic("in", 1), c.Topic("out", 1), nil)
	first := start(t, c, topo, processor.Config{InstanceID: "same"})
	first.awaitPartitions(1)
	second := start(t, c, topo, processor.Config{InstanceID: "same"})
	if err := first.wait(); !errors.Is(err, kerr.FencedInstanceID) {
		t.Errorf("Run returned %v", err)
	}
	second.awaitPartitions(1)
}

func TestAnOffsetOutOfRange(t *testing.T) {
	t.Parallel()
	for reset, want := range map[processor.Reset][]string{"": nil, processor.ResetToEarliest: {"7", "8", "9", "new"}, processor.ResetToLatest: {"new"}} {
		t.Run("reset="+string(reset), func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Start(t)
			in, out := c.Topic("in", 1), c.Topic("out", 1)
			c.Write(records(in, 0, numbers(10)...)...)
			var at, deleted kadm.Offsets
			at.AddOffset(in, 0, 2, -1)
			deleted.AddOffset(in, 0, 7, -1)
			commitErr := c.Admin.CommitAllOffsets(t.Context(), c.Name("old"), at)
			if _, err := c.Admin.DeleteRecords(t.Context(), deleted); err != nil || commitErr != nil {
				t.Fatal(err, commitErr)
			}
			app := start(t, c, pipe(t, in, out, nil), processor.Config{Streams: map[string]processor.StreamConfig{"main": {Group: c.Name("old"), OutOfRange: reset}}})
			const offsets = "is at offset 2 of %s[0], which runs from 7 to 10"
			if want == nil {
				if err := app.wait(); !errors.Is(err, handlers.ErrOffsetOutOfRange) || !strings.Contains(err.Error(), fmt.Sprintf(offsets, in)) || c.Committed(c.Name("old"), in, 0) != 2 {
					t.Errorf("Run returned %v", err)
				}
				return
			}
			c.AwaitCommit(c.Name("old"), in, 0, 10)
			c.Write(records(in, 0, "new")...)
			expectValues(t, c.Await(out, len(want)), want...)
			if !strings.Contains(app.log.String(), fmt.Sprintf(offsets, in)) || !errors.Is(app.failures.all()[0].Err, handlers.ErrOffsetOutOfRange) {
				t.Error("the gap was not reported")
			}
		})
	}
}

func TestRetentionThatOvertakesARunningStreamFailsIt(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{BufferBytes: 64 << 10})
	app.awaitPartitions(1)
	if err := app.Pause("main"); err != nil {
		t.Fatal(err)
	}
	for range 8 {
		c.Write(records(in, 0, strings.Repeat("x", 100_000))...)
	}
	eventually(t, "the lag shows", func() bool { return app.main().Partitions[0].Lag == 8 })
	if pending := app.main().Partitions[0].Pending; pending > 2 {
		t.Errorf("%d records of 100 kB are in a buffer of 64 kB", pending)
	}
	var deleted kadm.Offsets
	deleted.AddOffset(in, 0, 7, -1)
	_, err := c.Admin.DeleteRecords(t.Context(), deleted)
	if err := errors.Join(err, app.Resume("main")); err != nil {
		t.Fatal(err)
	}
	if err := app.wait(); !errors.Is(err, handlers.ErrOffsetOutOfRange) {
		t.Errorf("Run returned %v", err)
	}
}

func TestStartingAtTheEndSkipsOnlyWhatCameBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "old")...)
	first := start(t, c, pipe(t, in, out, nil), processor.Config{StartAt: processor.Latest})
	first.awaitPartitions(1)
	first.stopCleanly()
	c.Write(records(in, 0, "while it was down")...)
	start(t, c, pipe(t, in, out, nil), processor.Config{StartAt: processor.Latest})
	expectValues(t, c.Await(out, 1), "while it was down")
}

func TestARecreatedSourceIsReadFromItsStartWithNewLetterIDs(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "bad", "old")...)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters, OnFail: processor.RestartStream})
	c.AwaitCommit(groupOf(c), in, 0, 2)
	if _, err := c.Admin.DeleteTopic(t.Context(), in); err != nil {
		t.Fatal(err)
	}
	c.Topic("in", 1)
	c.Write(records(in, 0, "bad", "new 1", "new 2")...)
	expectValues(t, c.Await(out, 3), "old", "new 1", "new 2")
	if letters := lettersIn(t, c.Await(groupOf(c)+".dlq", 2)); letters[0].ID == letters[1].ID || letters[0].Record.Origin() != letters[1].Record.Origin() {
		t.Errorf("the letters have the ids %s and %s", letters[0].ID, letters[1].ID)
	}
	app.await("main", processor.Running)
}

func TestAbortedRecordsAreNotReadAndMarkersAreCommitted(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	producer, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers...), kgo.TransactionalID(c.Name("writer")), kgo.DefaultProduceTopic(in))
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	for i, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint(i))).FirstErr(), producer.EndTransaction(t.Context(), commit))
		if err != nil {
			t.Fatal(err)
		}
	}
	app := start(t, c, pipe(t, in, out, nil), processor.Config{})
	c.AwaitCommit(groupOf(c), in, 0, 6)
	expectValues(t, c.Read(out), "1")
	if lag := app.metrics().Sum(metrics.Lag); lag != 0 {
		t.Errorf("the lag is %d", lag)
	}
}

func TestAStuckPartitionLeavesRoomForTheOthers(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 2), c.Topic("out", 1)
	filler := slices.Repeat([]string{strings.Repeat("x", 1000)}, 50)
	c.Write(records(in, 0, "bad")...)
	for range 20 {
		c.Write(append(records(in, 0, filler...), records(in, 1, filler...)...)...)
	}
	app := start(t, c, pipe(t, in, out, nil), processor.Config{BufferBytes: 512 << 10, Policy: handlers.Policy{Inner: handlers.Retry(time.Hour)}})
	c.AwaitCommit(groupOf(c), in, 1, 1000)
	if stuck := app.main().Partitions[0]; stuck.Pending > 300 || stuck.Lag != 1001 || !errors.Is(stuck.Cause, errBad) {
		t.Errorf("the stuck partition is %+v", stuck)
	}
}

func TestAStuckPartitionWhoseFetchFillsTheBufferGivesRecordsBack(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, down := c.Topic("in", 2), c.Topic("out", 1), set()
	input := numbers(5000)
	// One batch, which is several times the buffer once it is parsed.
	must(t, devbroker.Write(t.Context(), []kgo.Opt{kgo.SeedBrokers(c.Brokers...), kgo.ProducerLinger(time.Second)}, records(in, 0, input...)...))
	app := start(t, c, pipe(t, in, out, failWhile(down, "0")), processor.Config{BufferBytes: 1 << 20, OnFail: processor.HaltPartition})
	app.await("main", processor.Waiting)
	for i := range 3 {
		c.Write(records(in, 1, "other")...)
		c.Await(out, i+1)
	}
	if returned := app.metrics().Sum(metrics.Returned); returned == 0 {
		t.Error("no records were given back")
	}

	down.Store(false)
	must(t, app.Restart("main"))
	c.AwaitCommit(groupOf(c), in, 0, 5000)
	expectValues(t, c.Read(out)[3:], input...)
}
