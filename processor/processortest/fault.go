package processortest

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// Fault is a scripted failure.
type Fault struct {
	// Stage is where it happens: deserialize, process, serialize, produce or dead_letter. It is required.
	Stage handlers.Stage
	// Err is required. Mark it to choose its class. At stage produce, the causes in package handlers,
	// such as ErrTooLarge, get the class that they have from a broker.
	Err error
	// Node limits it to one node, at the first three stages.
	Node string
	// When limits it to some records. It is given the output at stage produce, and otherwise the source record.
	When func(record.Record) bool
	// Times is how many attempts it fails. Zero means all, until it is removed.
	Times int
}

// Inject adds a fault, and returns the function that removes it. What waits for a retry stays
// waiting until the clock is advanced.
func (d *Driver) Inject(fault Fault) (remove func()) {
	d.t.Helper()
	inNodes := slices.Contains([]handlers.Stage{handlers.StageDeserialize, handlers.StageProcess, handlers.StageSerialize}, fault.Stage)
	hasNode := func(s *stream) bool {
		return slices.ContainsFunc(s.Plan.Core.Graph.Nodes(""), func(n *graph.Node) bool { return n.Name == fault.Node })
	}
	switch {
	case !inNodes && fault.Stage != handlers.StageProduce && fault.Stage != handlers.StageDeadLetter:
		d.t.Fatalf("processortest: no fault can be injected at stage %q", fault.Stage)
	case fault.Err == nil || fault.Times < 0:
		d.t.Fatal("processortest: a Fault needs an Err, and Times cannot be negative")
	case fault.Node != "" && (!inNodes || !slices.ContainsFunc(d.streams, hasNode)):
		d.t.Fatalf("processortest: no node named %q runs at stage %s", fault.Node, fault.Stage)
	}
	if fault.Stage == handlers.StageProduce {
		fault.Err = asFromBroker(fault.Err)
	}
	d.faults = append(d.faults, &fault)
	return func() { d.remove(&fault) }
}

func asFromBroker(err error) error {
	is := func(cause error) bool { return errors.Is(err, cause) }
	switch {
	case handlers.ClassOf(err) != handlers.ClassUnknown:
	case is(handlers.ErrUnauthorized):
		return handlers.Fatal(err)
	case slices.ContainsFunc([]error{handlers.ErrTooLarge, handlers.ErrInvalidRecord, handlers.ErrInvalidTimestamp, handlers.ErrIllegalTopic}, is):
		return handlers.BadRecord(err)
	}
	return err
}

func (d *Driver) remove(fault *Fault) {
	d.faults = slices.DeleteFunc(d.faults, func(f *Fault) bool { return f == fault })
}

func (d *Driver) match(stage handlers.Stage, node string, r *record.Record) *Fault {
	for _, f := range d.faults {
		if f.Stage == stage && (f.Node == "" || f.Node == node) && (f.When == nil || f.When(r.Clone())) {
			return f
		}
	}
	return nil
}

// spend uses up one of the fault's times.
func (d *Driver) spend(f *Fault) error {
	if f.Times == 1 {
		d.remove(f)
	}
	f.Times = max(f.Times-1, 0)
	return f.Err
}

// withFaults returns the stream with a check for faults at each node.
func (d *Driver) withFaults(stream *graph.Stream) *graph.Stream {
	faulty := *stream
	faulty.Run = func(a *graph.Attempt) (err error) {
		if len(d.faults) == 0 {
			return stream.Run(a)
		}
		var hit *Fault
		defer func() {
			// Only our own panic is recovered, so that the user's keep their stack.
			if a.OnEnter = nil; hit != nil {
				_ = recover()
				err = d.spend(hit)
			}
		}()
		a.OnEnter = func(a *graph.Attempt) {
			if a.Stage == handlers.StageProduce {
				return
			}
			if hit = d.match(a.Stage, a.Node.Name, a.Source); hit != nil {
				panic(hit) // It leaves the node that was about to run.
			}
		}
		return stream.Run(a)
	}
	return &faulty
}

// send plays the broker, which refuses a window as a whole.
func (s *stream) send(w *engine.Window) (int, error) {
	d := s.d
	if err := d.lookUp(w.To.Topic).Err; err != nil {
		return 0, handlers.Outage(err)
	}
	for _, r := range w.Records {
		f := d.match(handlers.StageProduce, "", r)
		if f == nil || s.letterTopics[w.To.Topic] {
			continue
		}
		// The search for the guilty record is not an attempt of it.
		if class := handlers.ClassOf(f.Err); len(w.Records) > 1 && class != handlers.ClassOutage && class != handlers.ClassFatal {
			return 0, f.Err
		}
		return 0, d.spend(f)
	}
	for _, r := range w.Records {
		out := *r
		if out.Partition = w.To.Number; s.Plan.Core.ExactlyOnce {
			s.uncommitted = append(s.uncommitted, out.Clone())
		} else {
			d.append(out)
		}
	}
	return len(w.Records), nil
}

// producer is what a dead-letter sink is lent.
type producer struct{ d *Driver }

func (p producer) Produce(_ context.Context, records []record.Record) error {
	each := make(handlers.BatchError, len(records))
	for i, r := range records {
		topic := p.d.lookUp(r.Topic)
		if each[i] = topic.Err; topic.Err != nil {
			continue
		}
		r.Partition = kafka.ForLetter(r.Key, r.Partition, topic.Partitions)
		p.d.append(r)
	}
	return batch.Join(each)
}

// watchedSink applies faults to the user's dead-letter sink, and notes what it stores.
type watchedSink struct {
	d    *Driver
	sink handlers.Sink
	handlers.SinkWriter
}

func (s watchedSink) Open(ctx context.Context, env handlers.SinkEnv) (_ handlers.SinkWriter, err error) {
	s.SinkWriter, err = s.sink.Open(ctx, env)
	return s, err
}

func (s watchedSink) Write(ctx context.Context, letters []handlers.Letter) error {
	each := make(handlers.BatchError, len(letters))
	var passed []int
	for i := range letters {
		if f := s.d.match(handlers.StageDeadLetter, "", &letters[i].Record); f != nil {
			each[i] = s.d.spend(f)
		} else {
			passed = append(passed, i)
		}
	}
	for i, err := range batch.Redo(letters, passed, func(some []handlers.Letter) error { return s.SinkWriter.Write(ctx, some) }) {
		if each[passed[i]] = err; err == nil {
			s.d.letters = append(s.d.letters, letters[passed[i]])
		}
	}
	return batch.Join(each)
}
