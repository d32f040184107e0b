package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// engine is what a contestant is built on.
type engine string

const (
	spillway       engine = "spillway"
	spillwaySarama engine = "spillway-sarama"
	franzLoop      engine = "franz-go"
	saramaLoop     engine = "sarama"
	kafkaStreams   engine = "kafka-streams"
)

// setup is what a contestant's process is told.
type setup struct {
	Engine                           engine
	Job                              job
	ExactlyOnce, Parking, LowLatency bool
	Concurrency                      int

	Broker, Registry, App string
	Streams               []stream
	// Profile is the start of the names of profiles, if any are wanted.
	Profile string
}

// stream reads Source as Group, and writes to topics named <Group>.<destination>.
type stream struct {
	Name, Source, Group string
	// Cut means that its writes fail until the process is told to heal.
	Cut bool
}

// trial is one contestant at one job.
type trial struct {
	name, label string
	setup
	in input
	// streams is how many streams read the input. Zero means one.
	streams int
	// runUp is how many records precede the first mark. Zero means a fifth.
	runUp int
	// stuck, if it has records, is the input of one more stream, which is cut off while the others run.
	stuck input
	// outage is how long the streams are cut off before they get going.
	outage time.Duration
	// idle is how long the streams are watched once they have finished.
	idle time.Duration
}

func (t trial) destinations() []string {
	if t.in.flaw != noFlaw {
		return append(slices.Clone(t.Job.destinations()), letters)
	}
	return t.Job.destinations()
}

func (t trial) topics(streams ...stream) (topics []string) {
	for _, s := range streams {
		for _, destination := range t.destinations() {
			topics = append(topics, s.Group+"."+destination)
		}
	}
	return topics
}

// result is what a trial measured. The first figures are for one source record, between the marks.
type result struct {
	cpu, elapsed, allocations float64
	// compiling is the time that the JVM's compilers took between the marks, over the CPU time.
	compiling float64
	// retries counts the attempts at parked records between the marks.
	retries float64
	// cold means that the backlog was too small for the marks, so that start-up is counted.
	cold bool
	// resident and peakHeap are the process's peaks. lastHeap is what is live at the end.
	resident, peakHeap, lastHeap float64
	// idleCPU is in cores, and the latencies in seconds.
	idleCPU, p50, p99 float64
	repeats           int
}

const (
	pollInterval = 25 * time.Millisecond
	// patience is how long a contestant may go without an output or a commit.
	patience = 2 * time.Minute
)

// run runs a trial in a new process, with new destinations, and checks its output.
func (a *arena) run(ctx context.Context, t trial) (r result, err error) {
	source, err := a.source(ctx, t.in)
	if err != nil {
		return r, err
	}
	var made []string
	defer func() { err = errors.Join(err, a.remove(made...)) }()
	if t.in.live > 0 {
		made = append(made, source)
	}
	t.Broker, t.Registry, t.App = a.broker, a.registry.URL(), a.name("app")
	add := func(source string, cut bool) {
		name := fmt.Sprint("s", len(t.Streams))
		t.Streams = append(t.Streams, stream{Name: name, Source: source, Group: t.App + "." + name, Cut: cut})
		made = append(made, t.App+"."+name+"."+letters, t.App+"."+name+".parked")
	}
	measured := max(t.streams, 1)
	for range measured {
		add(source, t.outage > 0)
	}
	if t.stuck.records > 0 {
		if source, err = a.source(ctx, t.stuck); err != nil {
			return r, err
		}
		add(source, true)
	}
	made = slices.Compact(slices.Sorted(slices.Values(append(made, t.topics(t.Streams...)...))))
	if err := a.create(ctx, t.in.partitions, t.topics(t.Streams...)...); err != nil {
		return r, err
	}

	p, err := a.launch(ctx, t)
	if err != nil {
		return r, err
	}
	defer p.kill()
	if r, err = a.measure(p.running, p, t, t.Streams[:measured]); err != nil {
		return r, errors.Join(err, p.kill())
	}
	last, err := p.stop()
	if err != nil {
		return r, err
	}
	r.peakHeap, r.lastHeap = last.PeakHeap, last.Heap
	if t.Engine == spillway && last.Parked != t.in.parked {
		return r, fmt.Errorf("%d records are parked, not %d", last.Parked, t.in.parked)
	}
	for i, s := range t.Streams {
		if i == measured {
			t.in = t.stuck
		}
		repeats, err := a.check(ctx, t, s)
		if r.repeats += repeats; err != nil {
			return r, err
		}
	}
	return r, nil
}

// measure watches a contestant until every stream has committed its whole input.
func (a *arena) measure(ctx context.Context, p *process, t trial, streams []stream) (r result, err error) {
	if t.outage > 0 {
		if err := errors.Join(sleep(ctx, t.outage), a.heal(ctx, p, t)); err != nil {
			return r, err
		}
	}
	if r, err = a.drain(ctx, p, t, streams); err != nil {
		return r, err
	}
	if t.stuck.records > 0 {
		if err := a.heal(ctx, p, t); err != nil {
			return r, err
		}
	}
	if t.in.live > 0 {
		if r.p50, r.p99, err = a.latency(ctx, t); err != nil {
			return r, err
		}
	}
	if err := a.awaitCommits(ctx, t); err != nil {
		return r, err
	}
	before, err := p.usage()
	if r.resident = before.resident; err != nil || t.idle == 0 {
		return r, err
	}
	if err := sleep(ctx, t.idle); err != nil {
		return r, err
	}
	after, err := p.usage()
	r.idleCPU = (after.cpu - before.cpu).Seconds() / after.at.Sub(before.at).Seconds()
	return r, err
}

// heal ends an outage, having checked that there was one.
func (a *arena) heal(ctx context.Context, p *process, t trial) error {
	cut := slices.DeleteFunc(slices.Clone(t.Streams), func(s stream) bool { return !s.Cut })
	written, err := a.written(ctx, t.topics(cut...)...)
	if written > 0 {
		return fmt.Errorf("%d records were written in spite of the outage", written)
	}
	_, askErr := p.ask(orderHeal)
	return errors.Join(err, askErr)
}

// mark is a moment of a run.
type mark struct {
	written int64
	usage
	reply
}

// drain follows the backlog by the destinations' end offsets, which costs the contestant nothing, and measures
// between two marks. The second comes before the end, so that as much is under way at it as at the first.
func (a *arena) drain(ctx context.Context, p *process, t trial, streams []stream) (result, error) {
	backlog, topics := t.in.records-t.in.live, t.topics(streams...)
	outputs := func(records int) int64 { return t.in.outputs(t.Job, records) * int64(len(streams)) }
	all, from := outputs(backlog), outputs(t.runUp)
	if t.runUp == 0 {
		from = all / 5
	}
	until := all - (all-from)/6

	take := func(order string, written int64) (m mark, err error) {
		m.written = written
		if m.usage, err = p.usage(); err == nil {
			m.reply, err = p.ask(order)
		}
		return m, err
	}
	first, err := take(orderMark, 0)
	if err != nil {
		return result{}, err
	}
	var second mark
	cold := true
	err = await(ctx, "outputs", func() (written int64, done bool, err error) {
		switch written, err = a.written(ctx, topics...); {
		case err != nil || second.written > 0:
		case written >= until:
			second, err = take(orderEnd, written)
		case cold && written >= from && written <= (from+until)/2:
			first, err = take(orderBegin, written)
			cold = false
		}
		return written, written >= all, err
	})
	records := float64(second.written-first.written) / float64(all) * float64((backlog-t.in.parked)*len(streams))
	cpu := (second.cpu - first.cpu).Seconds()
	return result{
		cpu: cpu / records, elapsed: second.at.Sub(first.at).Seconds() / records, allocations: (second.Allocations - first.Allocations) / records,
		compiling: (second.CompilingMillis - first.CompilingMillis) / 1000 / cpu, retries: second.Failures - first.Failures, cold: cold,
	}, err
}

func (a *arena) awaitCommits(ctx context.Context, t trial) error {
	for _, s := range t.Streams {
		end, err := a.written(ctx, s.Source)
		if err != nil {
			return err
		}
		err = await(ctx, "committed offsets", func() (committed int64, done bool, err error) {
			offsets, err := a.admin.FetchOffsets(ctx, s.Group)
			offsets.Each(func(o kadm.OffsetResponse) { committed += max(o.At, 0) })
			return committed, committed == end, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// await polls until done, or until the count stands still for too long.
func await(ctx context.Context, what string, poll func() (count int64, done bool, err error)) error {
	last, moved := int64(0), time.Now()
	for {
		count, done, err := poll()
		switch {
		case err != nil || done:
			return err
		case count != last:
			last, moved = count, time.Now()
		case time.Since(moved) > patience:
			return fmt.Errorf("the %s stopped short, at %d", what, count)
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
