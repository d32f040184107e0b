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

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
)

// keyed returns a record for each value, whose key is the value's first letter.
func keyed(topic string, values ...string) []record.Record {
	all := records(topic, 0, values...)
	for i := range all {
		all[i].Key = all[i].Value[:1]
	}
	return all
}

// storedEnvelopes returns the keys in the parking topic that no tombstone follows.
func storedEnvelopes(c *kafkatest.Cluster) map[string]bool {
	live := map[string]bool{}
	for _, r := range c.Read(groupOf(c) + ".parked") {
		key := fmt.Sprint(r.Partition, "/", string(r.Key))
		if live[key] = true; r.Value == nil {
			delete(live, key)
		}
	}
	return live
}

func failWhile(down *atomic.Bool, value string) func(context.Context, textRecord) error {
	return func(_ context.Context, r textRecord) error {
		if r.Value == value && down.Load() {
			return errBad
		}
		return nil
	}
}

func set() *atomic.Bool {
	var flag atomic.Bool
	flag.Store(true)
	return &flag
}

func TestParkingKeepsEachKeysOrderThroughARestart(t *testing.T) {
	t.Parallel()
	for name, want := range map[string][]string{"succeeds": {"A1", "B1", "A2", "A3"}, "becomes a letter": {"A1", "B1", "A3"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Start(t)
			in, out := c.Topic("in", 1), c.Topic("out", 1)
			c.Write(keyed(in, "A1", "A2", "B1", "A3")...)
			down := set()
			topo := pipe(t, in, out, failWhile(down, "A2"))
			policy := func(inner handlers.Handler) processor.Config {
				return processor.Config{Policy: handlers.Policy{Inner: inner, Parking: &handlers.Parking{}, DeadLetters: toDLQ}}
			}
			first := start(t, c, topo, policy(handlers.Retry(200*time.Millisecond)))
			c.AwaitCommit(groupOf(c), in, 0, 4)
			eventually(t, "A2 has failed twice", func() bool { return len(first.recordFailures()) >= 2 })
			if parked := first.metrics().Sum(metrics.Parked); parked != 2 {
				t.Errorf("%d records are parked", parked)
			}
			first.stopCleanly()
			expectValues(t, c.Read(out), "A1", "B1")

			down.Store(name != "succeeds")
			start(t, c, topo, policy(handlers.DeadLetter()))
			eventually(t, "nothing is parked", func() bool { return len(storedEnvelopes(c)) == 0 })
			expectValues(t, c.Read(out), want...)
			letters := lettersIn(t, c.Read(groupOf(c)+".dlq"))
			if before := len(first.recordFailures()); len(letters) != 4-len(want) || (len(letters) == 1 && (letters[0].Attempts != before+1 || letters[0].Record.Offset != 1)) {
				t.Errorf("after %d attempts before the restart, the letters are %+v", before, letters)
			}
		})
	}
}

func TestARecordParkedAboveTheCommitIsNotStored(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1, "max.message.bytes=2000")
	// A@4 is processed, but its output is held, so the commit stays at 4 while A@5 parks.
	c.Write(keyed(in, "B0", "B1", "B2", "B3", "A4"+large, "A5")...)
	down := set()
	topo := pipe(t, in, out, failWhile(down, "A5"))
	config := processor.Config{Policy: handlers.Policy{Inner: handlers.Retry(time.Hour), Production: handlers.Retry(time.Hour), Parking: &handlers.Parking{}}}
	first := start(t, c, topo, config)
	eventually(t, "both have failed", func() bool { return len(first.recordFailures()) == 2 })
	first.stopCleanly()
	if committed, stored := c.Committed(groupOf(c), in, 0), storedEnvelopes(c); committed != 4 || len(stored) != 0 {
		t.Fatalf("committed %d, with the envelopes %v", committed, stored)
	}

	down.Store(false)
	c.Set(out, "max.message.bytes", "100000")
	config.Policy.Production = handlers.Retry(50 * time.Millisecond)
	start(t, c, topo, config)
	expectValues(t, c.Await(out, 6), "B0", "B1", "B2", "B3", "A4"+large, "A5")
}

func TestAFencedMembersEnvelopeNeverAppears(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	zombie := startDeaf(t, c, pipe(t, in, out, failWhile(set(), "A1")), handlers.Policy{Inner: handlers.Retry(time.Hour), Parking: &handlers.Parking{}})
	c.Write(keyed(in, "A0")...)
	c.AwaitCommit(groupOf(c), in, 0, 1)
	expel(t, c, zombie, 1)

	c.Write(keyed(in, "A1")...)
	eventually(t, "its commit has been refused", func() bool { return zombie.metrics().Sum(metrics.CommitFailures) >= 2 })
	ends, err := c.Admin.ListEndOffsets(t.Context(), groupOf(c)+".parked")
	if end, _ := ends.Lookup(groupOf(c)+".parked", 0); err != nil || end.Offset == 0 {
		t.Fatalf("the member never wrote its envelope: %v", err)
	}
	if stored, committed := storedEnvelopes(c), c.Committed(groupOf(c), in, 0); len(stored) != 0 || committed != 1 {
		t.Errorf("committed %d, with the envelopes %v", committed, stored)
	}
	_ = zombie.stop() // Its last commit is refused too.

	start(t, c, pipe(t, in, out, nil), processor.Config{Policy: handlers.Policy{Parking: &handlers.Parking{}}})
	c.AwaitCommit(groupOf(c), in, 0, 2)
	expectValues(t, c.Read(out), "A0", "A1")
}

func TestParkedRecordsMoveWithTheirPartitionAndRunWithParkingOff(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 2), c.Topic("out", 1)
	c.Write(append(records(in, 0, "bad", "behind"), records(in, 1, "bad", "behind")...)...)
	first := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: handlers.Policy{Inner: handlers.Retry(100 * time.Millisecond), Parking: &handlers.Parking{}}})
	c.AwaitCommit(groupOf(c), in, 0, 2)
	c.AwaitCommit(groupOf(c), in, 1, 2)

	start(t, c, pipe(t, in, out, func(context.Context, textRecord) error { return nil }), processor.Config{})
	expectValues(t, c.Await(out, 2), "bad", "behind")
	eventually(t, "only the first member's records are parked", func() bool { return len(storedEnvelopes(c)) == 2 && first.metrics().Sum(metrics.Parked) == 2 })
}

func TestARetryBlocksWhileTheParkingTopicHasTooFewPartitions(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, parked := c.Topic("in", 2), c.Topic("out", 1), c.Topic("app.main.parked", 1, "cleanup.policy=compact")
	for partition, values := range [][]string{{"bad", "first"}, {"bad", "second"}} {
		input := keyed(in, values...)
		input[0].Partition, input[1].Partition = int32(partition), int32(partition)
		c.Write(input...)
	}
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: handlers.Policy{Inner: handlers.Retry(100 * time.Millisecond), Parking: &handlers.Parking{}}})
	eventually(t, "the second partition has retried", func() bool {
		return slices.ContainsFunc(app.recordFailures(), func(f handlers.Failure) bool { return f.Record.Partition == 1 && f.Attempt == 3 })
	})
	expectValues(t, c.Await(out, 1), "first")

	if _, err := c.Admin.CreatePartitions(t.Context(), 1, parked); err != nil {
		t.Fatal(err)
	}
	expectValues(t, c.Await(out, 2), "first", "second")
}

func TestAnUnreadableEnvelopeFailsTheStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, parked := c.Topic("in", 1), c.Topic("out", 1), c.Topic("app.main.parked", 1, "cleanup.policy=compact")
	c.Write(records(parked, 0, "\x02 from a later version")...)
	err := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: handlers.Policy{Parking: &handlers.Parking{}}}).wait()
	if f, ok := errors.AsType[*handlers.Failure](err); !ok || !strings.Contains(f.Error(), parked+"[0]@0: not a parked record of version 1") {
		t.Errorf("Run returned %v", err)
	}
}

func TestParkingWorksWithTheLargestSizeLimit(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1, "max.message.bytes=104857600"), c.Topic("out", 1)
	c.Write(keyed(in, "bad", "fine")...)
	start(t, c, pipe(t, in, out, nil), processor.Config{Policy: parkingQuickly})
	c.AwaitCommit(groupOf(c), in, 0, 2)
	eventually(t, "the envelope is stored", func() bool { return len(storedEnvelopes(c)) == 1 })
}

func TestParkedRecordsThatAreDeletedFailTheStream(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"while it runs", "while it is stopped", "under exactly-once"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Start(t)
			in, out := c.Topic("in", 1), c.Topic("out", 1)
			c.Write(keyed(in, "B1", "A1", "A2", "A3", "B2")...)
			down := set()
			topo := pipe(t, in, out, failWhile(down, "A1"))
			config := processor.Config{Policy: handlers.Policy{Inner: handlers.Retry(time.Hour), Parking: &handlers.Parking{}}}
			if when == "under exactly-once" {
				config.Delivery = processor.ExactlyOnce
			}
			app := start(t, c, topo, config)
			c.AwaitCommit(groupOf(c), in, 0, 5)
			if when != "while it runs" {
				app.stopCleanly()
			}
			if _, err := c.Admin.DeleteTopic(t.Context(), groupOf(c)+".parked"); err != nil {
				t.Fatal(err)
			}
			if when != "while it runs" {
				app = start(t, c, topo, config)
			}
			for _, want := range []string{"parked records are gone: 3 of the 3 of " + in + "[0]", "partition to 1.", "reset it to 5,"} {
				if err := app.wait(); err == nil || !strings.Contains(err.Error(), want) {
					t.Fatalf("Run returned %v, which lacks %q", err, want)
				}
			}
			if err := start(t, c, topo, config).wait(); err == nil {
				t.Fatal("a second start went on without the records")
			}

			c.SetOffset(groupOf(c), in, 0, 1)
			down.Store(false)
			start(t, c, topo, config)
			expectValues(t, c.Await(out, 6), "B1", "B2", "A1", "A2", "A3", "B2")
		})
	}
}
