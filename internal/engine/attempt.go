package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/observe/counters"
)

// sampleEvery is how many attempts there are to one that is timed.
const sampleEvery = 64

// attempts is the job that runs some entries of one task through the topology, in order.
// It asks the handlers itself, so a record that is skipped or dead-lettered does not end it.
type attempts struct {
	cfg    *Config
	judge  *judge
	task   *task
	nodes  int
	ctx    context.Context
	cancel context.CancelFunc
	// outage and sampled are lent to the job for as long as it runs.
	outage  *outage
	sampled *uint
	// yield ends the job after the current record, without cancelling that.
	yield atomic.Bool

	entries []*entry
	// done counts the entries that the job has handed back, and taken those that the core has harvested.
	done  atomic.Int64
	taken int

	// budget is the bytes of outputs and letters, and room the bytes of parking, that the job may still use.
	budget, room int
	// slow is set while attempts take so long that node counts cannot wait for the job's end.
	slow bool
	// blocked has the keys of records that are parked as of this job.
	blocked map[string]bool

	// These are the core's notes of what it lent.
	lastArrival uint64
	reserved    int
	lines       []*line
}

func (j *attempts) run() {
	a := &graph.Attempt{Context: j.ctx, Arrivals: make([]int64, j.nodes)}
	defer j.cfg.Tally.Arrive(a.Arrivals)
	warmKeys(j.entries)
	for i, e := range j.entries {
		if j.budget <= 0 || j.yield.Load() || j.ctx.Err() != nil {
			return
		}
		done, goOn := j.runEntry(a, e)
		if done {
			j.done.Store(int64(i + 1))
		}
		if !goOn {
			return
		}
	}
}

func (j *attempts) runEntry(a *graph.Attempt, e *entry) (done, goOn bool) {
	if e.deferred || (j.blocked != nil && e.source.Key != nil && j.blocked[string(e.source.Key)]) {
		e.deferred = j.makeRoom(e)
		return e.deferred, e.deferred
	}
	if j.cfg.Tracer != nil {
		a.Context = e.enterSpan(j.ctx, j.cfg.Tracer)
	}
	if e.skip != nil {
		e.verdict = &verdict{failure: e.skip, decision: handlers.DeadLetter(), letter: newLetter(j.cfg, e, e.skip)}
		return true, true
	}
	if err := j.attempt(a, e); err != nil {
		return j.fail(a, e, err)
	}
	if e.outcome = counters.Filtered; a.Reached {
		e.outcome = counters.Processed
		*j.outage = outage{}
	}
	if count := len(a.Outputs); count <= cap(e.outputs) {
		e.outputs = e.outputs[:count]
	} else {
		e.outputs = make([]output, count)
	}
	for i := range a.Outputs {
		o := &e.outputs[i]
		// Until it is encoded, all that is known of a sink's item is the size of its source.
		o.Output, o.entry, o.bytes = a.Outputs[i], e, e.size-entryOverhead
		if o.Node.Sink == nil {
			if j.cfg.Tracer != nil {
				o.span = j.cfg.Tracer.Send(e.openSpan(), &o.Record, o.Node.Name)
			}
			o.bytes, o.hash = footprint(&o.Record), j.cfg.Hash(o.Record.Key)
		}
		j.budget -= o.bytes + outputOverhead
	}
	return true, true
}

func (j *attempts) attempt(a *graph.Attempt, e *entry) (err error) {
	defer guard(&err)
	a.Source, a.MessageType, a.Outputs, a.Reached = &e.source, e.messageType, a.Outputs[:0], false
	if e.unreadable != nil {
		a.Enter(j.cfg.Graph.Root, handlers.StageDeserialize, "", "")
		return e.unreadable
	}
	if *j.sampled++; *j.sampled%sampleEvery == 1 || j.slow {
		defer j.timed(a, e, j.cfg.Now())
	}
	return j.cfg.Graph.Run(a)
}

// timed follows an attempt that was timed.
func (j *attempts) timed(a *graph.Attempt, e *entry, start time.Time) {
	took := j.cfg.Now().Sub(start)
	if *j.sampled%sampleEvery == 1 && j.cfg.Sample != nil {
		j.cfg.Sample(e.cell.Labels, took)
	}
	if j.slow = took > time.Millisecond; j.slow {
		j.cfg.Tally.Arrive(a.Arrivals)
	}
}

func (j *attempts) fail(a *graph.Attempt, e *entry, err error) (done, goOn bool) {
	if j.judge.stopping(j.ctx) {
		return false, false // Cancellation is never the record's failure.
	}
	f := describe(j.cfg, e, a.Node, a.Stage, err)
	f.Part, f.Destination = a.Part, a.Destination
	e.trouble.stamp(f, j.cfg.Now())
	j.judge.classify(f)

	v := j.judge.presume(f, j.outage, e.trouble == nil)
	if v == nil {
		if v = j.judge.ask(a.Context, f); v == nil {
			return false, false
		}
	}
	e.verdict = v
	switch v.decision.Action() {
	case handlers.ActionContinue:
		return true, true
	case handlers.ActionDeadLetter, handlers.ActionDeadLetterThenFail:
		v.letter = newLetter(j.cfg, e, f)
		j.budget -= letterSize(v.letter)
		return true, v.decision == handlers.DeadLetter()
	case handlers.ActionRetry:
		v.parks = !v.waits && (f.Stage != handlers.StageProduce || e.parked != nil) && j.makeRoom(e)
		if v.parks && e.source.Key != nil {
			if j.blocked == nil {
				j.blocked = map[string]bool{}
			}
			j.blocked[string(e.source.Key)] = true
		}
		return true, v.parks
	}
	return true, false
}

// makeRoom reports whether the entry is parked or can be.
func (j *attempts) makeRoom(e *entry) bool {
	if e.parked != nil {
		return true
	}
	if !fits(j.cfg, e, j.room) {
		return false
	}
	j.room -= parkedSize(e)
	return true
}
