package engine_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/observe/counters"
	"github.com/spillway-streams/spillway/record"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation")
	seeds     = flag.Uint64("seeds", 900, "how many seeds the simulation runs")
)

// TestSimulation drives the core through random failures, refusals, late answers, revokes and
// crashes. One seed always gives the same run.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		newWorld(t, seed).run()
	}
	if *seeds >= 900 && min(rewinds, overtakes, aborts, rewritten) == 0 {
		t.Errorf("a path was never reached: %d rewinds, %d overtakes, %d aborts, %d letters trimmed", rewinds, overtakes, aborts, rewritten)
	}
}

func TestSimulationRepeats(t *testing.T) {
	for seed := uint64(1); seed <= 20; seed++ {
		a, b := newWorld(t, seed), newWorld(t, seed)
		a.run()
		b.run()
		if x, y := a.rand.Uint64(), b.rand.Uint64(); x != y || !a.now.Equal(b.now) {
			t.Fatalf("seed %d gave two different runs", seed)
		}
	}
}

// These show that the simulation reaches those paths.
var rewinds, overtakes, aborts, rewritten int

type world struct {
	t    *testing.T
	seed uint64
	rand *rand.Rand
	now  time.Time
	// broken is the first fault found. User code finds some, and the core would recover its panic.
	broken string

	// A calm world has no crash, revoke or lost reply, so nothing may repeat. stormy and troubled
	// allow those and outages, and are cleared so that the run can end.
	calm, stormy, troubled bool
	parking, fenced        bool
	maxBatch               int
	outputPartitions       int32
	createdB               time.Time

	scripts   [][]*script
	committed []int64
	parked    []map[string][]byte
	latest    map[string]int64

	succeeded                   []bool // by attempt
	blamed                      map[blame]bool
	asked                       map[blame]int
	delivered, callbackFailures int64

	cfg   engine.Config
	tally *counters.Stream
	*member
}

// member is what a crash takes away.
type member struct {
	core    *engine.Core
	effects engine.Effects
	// pending is what has been started and not answered. Any of it can be next.
	pending     []*operation
	positions   map[int32]int64
	fetchPaused map[int32]bool
	draining    []kafka.Partition
	committing  bool
	// uncommitted is what the open transaction holds, and begun is set while it can commit.
	uncommitted []record.Record
	begun       bool
}

// operation happens in two steps, so that its answer can be late, or lost in a crash.
type operation struct {
	happen, answer func()
	// abort is set for a window.
	abort func()
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 7)), now: time.Unix(1_800_000_000, 0), troubled: true,
		latest: map[string]int64{}, blamed: map[blame]bool{}, asked: map[blame]int{}, tally: counters.New(2, 2),
	}
	w.calm, w.parking = w.chance(0.3), w.chance(0.5)
	w.stormy, w.maxBatch, w.outputPartitions = !w.calm, 1+w.rand.IntN(40), 1+w.rand.Int32N(3)
	w.createdB = w.now.Add(time.Duration(w.rand.IntN(2)*w.rand.IntN(3000)) * time.Millisecond)
	once, concurrency := seed%3 == 0, 0
	if seed%3 == 1 && !w.parking {
		concurrency = 2 + w.rand.IntN(8)
	}
	w.fenced = !w.parking && concurrency == 0 && (!once || w.chance(0.5))
	w.writeScripts(once)
	w.cfg = engine.Config{
		Graph: w.topology(), Env: handlers.SinkEnv{Group: "group"}, Policy: w.policy(), HaltPartition: w.chance(0.5),
		TypeHeader: "message-type", BufferBytes: 4000 << w.rand.IntN(8), TopicIDs: map[string]string{source: "id"},
		ParkingPartitions: 2, ParkingLimit: 1 << 20, Skips: map[record.Origin]*handlers.Failure{},
		Tally: w.tally, Now: func() time.Time { return w.now }, Seed: seed, Concurrency: concurrency,
	}
	if once {
		w.chooseTransactions()
	}
	w.cfg.Tolerance = engine.NewTolerance(w.cfg.Policy.Tolerance)
	return w
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) script(at record.Origin) *script { return w.scripts[at.Partition][at.Offset] }

func (w *world) failf(format string, args ...any) {
	if w.broken == "" {
		w.broken = fmt.Sprintf(format, args...)
	}
}

func (w *world) run() {
	defer func() {
		if value := recover(); value != nil {
			w.t.Errorf("seed %d panicked", w.seed)
			panic(value)
		}
	}()
	w.start()
	storm := 200 + w.rand.IntN(3000)
	for step := 0; !w.done() && w.broken == ""; step++ {
		switch step {
		case storm:
			w.stormy, w.troubled = false, false
		case storm + 200_000:
			w.failf("the stream is stuck: %+v", w.tally.Progress())
		}
		w.act()
		// Several results can arrive between two steps.
		if w.chance(0.7) {
			w.step()
		}
	}
	if w.checkEnd(); w.broken != "" {
		w.t.Fatalf("%s\n%s\nrepeat with: go test ./internal/engine -run 'TestSimulation$' -seed %d -seeds 1", w.broken, w.describe(), w.seed)
	}
}

func (w *world) done() bool {
	for partition, scripts := range w.scripts {
		if w.committed[partition] != int64(len(scripts)) || len(w.parked[partition]) > 0 {
			return false
		}
	}
	// Under ExactlyOnce the last outcomes are counted only once the core has heard of the commit.
	return !w.calm || !slices.ContainsFunc(w.tally.Progress(), func(p counters.Progress) bool { return p.Pending > 0 })
}

func (w *world) start() {
	w.member = &member{core: engine.New(context.Background(), w.cfg), positions: map[int32]int64{}, fetchPaused: map[int32]bool{}}
	if err := w.core.Open(context.Background()); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) act() {
	partition := kafka.Partition{Topic: source, Number: w.rand.Int32N(int32(len(w.scripts)))}
	_, assigned := w.positions[partition.Number]
	switch roll := w.rand.IntN(1000); {
	case roll < 600 && len(w.pending) > 0:
		w.advance(w.rand.IntN(len(w.pending)))
	case roll < 750 && !assigned && w.core.Failure() == nil:
		w.assign(partition)
	case roll < 750:
		w.fetch(partition)
	case roll < 830:
		w.checkpoint()
	case roll < 900:
		w.finishDrain()
	case roll < 975:
		w.tick()
	case roll < 985:
		w.operate(partition)
	case !w.stormy:
	case roll < 993 && assigned && w.draining == nil:
		w.draining = []kafka.Partition{partition}
		w.core.Drain(w.draining, time.Time{})
	case roll < 996 && assigned && w.draining == nil && !w.committing:
		w.drop([]kafka.Partition{partition}) // lost
	case roll == 998:
		w.outputPartitions = 1 + w.rand.Int32N(3)
	case roll == 999:
		w.crash()
	}
}

func (w *world) advance(i int) {
	op := w.pending[i]
	if happen := op.happen; happen != nil {
		op.happen = nil
		happen()
		return
	}
	w.pending = slices.Delete(w.pending, i, i+1)
	op.answer()
}

func (w *world) tick() {
	if len(w.pending) == 0 && w.effects.Wake.After(w.now) && w.chance(0.5) {
		w.now = w.effects.Wake
	} else {
		w.now = w.now.Add(time.Duration(w.rand.IntN(30)) * time.Millisecond)
	}
}

func (w *world) operate(partition kafka.Partition) {
	for _, p := range w.tally.Progress() {
		if p.Partition != partition || p.Cause == nil || w.calm {
			continue
		}
		// Only a record that could never succeed is skipped, so that the final state stays known.
		if s := w.script(p.Cause.Record.Origin()); s.poison && !s.skips {
			_ = w.core.Skip(s.Partition, s.Offset) // It may have moved on since the last step.
		}
	}
	if w.chance(0.7) {
		w.core.Unhalt()
	}
	if w.stormy && w.chance(0.2) {
		w.core.Pause()
	} else {
		w.core.Resume()
	}
}

func (w *world) assign(partition kafka.Partition) {
	committed, parked := w.committed[partition.Number], w.envelopes(partition.Number)
	w.positions[partition.Number] = max(committed, 0)
	w.delivered += int64(len(parked))
	w.core.Assign(engine.Assignment{Partition: partition, Position: max(committed, 0), Committed: committed, Parked: parked})
}

func (w *world) fetch(partition kafka.Partition) {
	from, assigned := w.positions[partition.Number]
	scripts := w.scripts[partition.Number]
	if !assigned || !w.effects.Fetch || w.fetchPaused[partition.Number] || slices.Contains(w.draining, partition) || from == int64(len(scripts)) {
		return
	}
	batch := kafka.Batch{Partition: partition, Next: min(from+1+w.rand.Int64N(15), int64(len(scripts))), End: int64(len(scripts))}
	for _, s := range scripts[from:batch.Next] {
		batch.Records = append(batch.Records, s.Clone())
	}
	w.positions[partition.Number] = batch.Next
	if w.core.Receive(batch) {
		w.delivered += int64(len(batch.Records))
	}
}

func (w *world) checkpoint() {
	if w.committing {
		return
	}
	checkpoint := w.core.Checkpoint(false)
	if checkpoint == nil {
		return
	}
	// It may fail, or succeed and seem to fail.
	fails := w.troubled && w.chance(0.2)
	applies := !fails || w.chance(0.5)
	w.committing = true
	w.pending = append(w.pending, &operation{
		happen: func() {
			if applies {
				w.commit(checkpoint.Commit)
			}
		},
		answer: func() {
			if w.committing = false; !fails {
				w.core.Committed(checkpoint)
			}
		},
	})
}

// finishDrain ends a revoke or a failed stream, when the drain is complete or its time is up.
func (w *world) finishDrain() {
	if w.core.Failure() != nil && !slices.Equal(w.draining, w.core.Partitions()) {
		w.draining = w.core.Partitions()
		w.core.Drain(w.draining, w.now.Add(300*time.Millisecond))
		return
	}
	if (w.draining == nil && w.core.Failure() == nil) || w.committing || (w.core.Unconfirmed() > 0 && (!w.stormy || w.chance(0.9))) {
		return
	}
	if checkpoint := w.core.Checkpoint(false); checkpoint != nil {
		w.commit(checkpoint.Commit)
		w.core.Committed(checkpoint)
	}
	if w.core.Failure() != nil {
		w.crash()
		return
	}
	w.drop(w.draining)
	w.draining = nil
}

func (w *world) drop(partitions []kafka.Partition) {
	w.core.Drop(partitions)
	for _, partition := range partitions {
		delete(w.positions, partition.Number)
	}
	w.step()
}

func (w *world) crash() {
	w.core.Drop(w.core.Partitions()) // Only for the counts, which this world keeps across crashes.
	w.start()
}

func (w *world) step() {
	w.effects = w.core.Step()
	for _, op := range w.pending {
		if w.effects.Abort && op.abort != nil {
			op.abort()
			w.begun = false
		}
	}
	for _, job := range w.effects.Jobs {
		w.pending = append(w.pending, &operation{happen: job.Run, answer: func() { w.core.Finish(job) }})
	}
	w.stepTransaction()
	for _, window := range w.effects.Windows {
		acknowledged, err := 0, errUnknown
		op := &operation{happen: func() { acknowledged, err = w.produce(window) }, answer: func() { w.core.Sent(window, acknowledged, err) }}
		op.abort = func() { op.happen, acknowledged, err = nil, 0, errUnknown }
		w.pending = append(w.pending, op)
	}
	for _, topic := range w.effects.Lookups {
		w.pending = append(w.pending, &operation{answer: func() { w.core.Resolved(w.lookUp(topic)) }})
	}
	if w.effects.Rewind {
		w.pending = append(w.pending, &operation{answer: func() {
			for partition, offset := range w.core.Rewinds() {
				w.positions[partition.Number] = offset
				rewinds++
			}
		}})
	}
	for _, partition := range w.effects.Resume {
		delete(w.fetchPaused, partition.Number)
	}
	for _, partition := range w.effects.Pause {
		w.fetchPaused[partition.Number] = true
	}
	w.checkCounts()
}
