package engine_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/record"
)

func TestFanOutHoldsAboutOneRecordsOutputsHoweverManyPartitions(t *testing.T) {
	const partitions, each, outputs = 24, 2, 3000
	r := newRig(t, func(c *engine.Config) { c.BufferBytes = 1 << 20 }) // One record's outputs are more than that.
	for partition := range int32(partitions) {
		for range each {
			r.write(partition, "k", fmt.Sprint("fan:", outputs))
		}
		r.Assign(r.Task(partition)...)
	}
	attempts, written, most := 0, 0, 0
	r.onAttempt, r.onWrite = func(record.Origin) { attempts++ }, func(*record.Record) { written++ }
	for round := 0; written < partitions*each*outputs; round++ {
		if round == 10_000 {
			t.Fatalf("only %d outputs were written", written)
		}
		r.roundTrip(time.Millisecond)
		most = max(most, r.HeldOutputs())
	}
	if most > 2*outputs {
		t.Errorf("%d outputs were held at once, and one record has %d", most, outputs)
	}
	// Each partition finds out once that its records are large, and from then on waits its turn.
	if attempts > partitions*(each+1) {
		t.Errorf("%d records took %d attempts", partitions*each, attempts)
	}
}

func TestExactlyOnceKeepsCommittingUnderSteadyRefusals(t *testing.T) {
	for name, backlog := range map[string]int{"live": 0, "after a backlog": 20_000} {
		t.Run(name, func(t *testing.T) {
			const roundTrip, perTrip, trips, partitions = time.Millisecond, 5, 3000, 4 // 5,000 records a second
			r := newRig(t, func(c *engine.Config) { c.ExactlyOnce = true })
			r.broker.CreateTopic("out", partitions)
			random, sent, refused := rand.New(rand.NewPCG(1, 2)), 0, 0
			send := func(count int) {
				for range count {
					value := "good"
					if random.IntN(100) == 0 {
						value, refused = "refused", refused+1
					}
					r.write(int32(sent%partitions), strconv.Itoa(sent), value)
					sent++
				}
			}
			for partition := range int32(partitions) {
				r.Assign(r.Task(partition)...)
			}
			writes := map[string]int{}
			r.onWrite = func(out *record.Record) { writes[string(out.Key)]++ }

			send(backlog)
			var longest time.Duration
			for trip, last, visible := 0, r.now, 0; trip < trips || visible < sent; trip++ {
				if trip < trips {
					send(perTrip)
				}
				r.roundTrip(roundTrip)
				longest = max(longest, r.now.Sub(last))
				if now := len(r.broker.Records("out")) + len(r.broker.Records("letters")); now > visible {
					last, visible = r.now, now
				} else if longest > 2*time.Second {
					t.Fatalf("nothing was committed for %v", longest)
				}
			}
			if most := slices.Max(slices.Collect(maps.Values(writes))); most > 3 {
				t.Errorf("an output was written %d times", most)
			}
			if letters, outputs := len(r.broker.Records("letters")), len(r.broker.Records("out")); letters != refused || outputs != sent-refused {
				t.Errorf("%d records, of which %d were refused, gave %d outputs and %d letters", sent, refused, outputs, letters)
			}
		})
	}
}

func TestALargeParkedRecordIsRewrittenSeldomAndAtTheEnd(t *testing.T) {
	r := newRig(t, func(c *engine.Config) { settings["parking"](c); settings["inner=retry"](c) })
	r.write(0, strings.Repeat("k", 100_000), "flaky")
	r.write(0, "small", "flaky")
	r.Assign(r.Task(0)...)
	stored := func() (count, attempts [2]int) {
		for _, parked := range r.broker.Records("parked") {
			e, err := envelope.Decode(parked.Value)
			if err != nil {
				t.Fatal(err)
			}
			count[e.Record.Offset]++
			attempts[e.Record.Offset] = e.Attempts
		}
		return count, attempts
	}
	for range 2050 {
		r.roundTrip(10 * time.Millisecond)
	}
	if count, _ := stored(); count[0] != 1 || count[1] < 19 {
		t.Errorf("in 20 s of retries, the large record was written %d times and the small one %d", count[0], count[1])
	}
	r.Drain(r.Partitions(), time.Time{})
	for range 5 {
		r.roundTrip(time.Millisecond)
	}
	if _, attempts := stored(); attempts[0] != attempts[1] || attempts[0] < 19 {
		t.Errorf("after the drain, the stored attempts are %v", attempts)
	}
}

func TestAPartitionThatIsStuckWithManyOutputsHoldsUpNoOther(t *testing.T) {
	r := newRig(t, func(c *engine.Config) { c.ExactlyOnce = true; settings["production=retry"](c) })
	r.write(0, "k", "refused")
	for range 300 {
		r.write(0, "k", "fan:130")
	}
	r.Assign(r.Task(0)...)
	r.Assign(r.Task(1)...)
	for round := range 600 {
		if round == 300 {
			r.write(1, "k", "fan:2000")
		}
		r.roundTrip(10 * time.Millisecond)
	}
	if outputs := len(r.broker.Records("out")); outputs != 2000 {
		t.Errorf("%d outputs are committed", outputs)
	}
}
