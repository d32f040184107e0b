package engine

import (
	"context"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/observe/counters"
)

const (
	maxJobEntries = 256
	// harvestInterval is how long a result can wait behind a slow callback of the same job.
	harvestInterval = 10 * time.Millisecond
)

// stepTask starts a job for whichever of the task's entries can be attempted now.
func (c *Core) stepTask(t *task, spare int) {
	if t.job != nil {
		if len(t.job.entries)-t.job.taken > 1 {
			c.wake(c.now.Add(harvestInterval))
		}
		return
	}
	stopped := t.pool != nil || c.paused || c.failure != nil || c.root.Err() != nil || t.draining || t.barrier != noBarrier
	budget := max(c.outputBudget()-t.outBytes, spare)
	if stopped || t.heldBy != nil || budget <= 0 || (t.next == nil && len(t.lot.ready) == 0) || !c.reached(t.resumeAt) {
		return
	}
	limit, probing := maxJobEntries, false
	if cause, reopens := c.judge.tolerance.state(); cause != nil {
		if !c.reached(reopens) || (c.probe != nil && c.probe != t.next && !c.reached(c.probeUntil)) {
			return
		}
		limit, probing = 1, true
	}

	j := &attempts{nodes: len(c.nodes), cfg: &c.cfg, judge: c.judge, task: t, budget: budget, outage: &t.outage, sampled: &t.sampled}
	// Parked records go first, but not as probes: they have failed before, and may never succeed.
	c.takeParked(j, limit/2)
	bytes := c.takeFresh(j, limit)
	if probing && len(j.entries) == 0 {
		c.takeParked(j, 1)
	}
	if len(j.entries) == 0 {
		return
	}
	if probing && c.probe != j.entries[0] {
		c.probe, c.probeUntil = j.entries[0], c.now.Add(c.cfg.Policy.Tolerance.CoolDown)
		c.probeTurn = slices.Index(c.tasks, t) + 1
	}
	if c.canPark(t) {
		// The job parks records without asking, so their room is taken now, and the rest given back later.
		j.room = max(min(bytes+parkedOverhead*len(j.entries), c.cfg.Policy.Parking.MaxBytes-c.parkedBytes), 0)
		j.reserved = j.room
		c.parkedBytes += j.reserved
	}
	for i := 0; i < len(j.entries) && len(c.cfg.Skips) > 0; i++ {
		c.markIfSkipped(j.entries[i])
	}
	j.ctx, j.cancel = context.WithCancel(c.root)
	t.job = j
	c.start(j)
	if len(j.entries) > 1 {
		c.wake(c.now.Add(harvestInterval))
	}
}

// takeFresh adds entries that are not parked to the job, and returns their size.
func (c *Core) takeFresh(j *attempts, limit int) (bytes int) {
	t := j.task
	if t.next == nil || !c.reached(t.next.trouble.dueAt()) {
		return 0
	}
	j.entries = append(make([]*entry, 0, min(limit, t.pending)), j.entries...)
	for e := t.next; e != nil && len(j.entries) < limit && bytes < j.budget; {
		following := e.next
		switch blocked := t.lot.blocks(e); {
		// A parked entry enters no transaction before those ahead of it. Were it parked ahead of
		// one that is yet to be attempted, it could take the room that that one needs.
		case !blocked || (c.txn != nil && e != t.next):
			j.entries, e.deferred = append(j.entries, e), blocked
			bytes, j.lastArrival = bytes+e.size, e.arrival
		case c.canPark(t) && fits(&c.cfg, e, c.cfg.Policy.Parking.MaxBytes-c.parkedBytes):
			e.deferred = false
			c.park(e)
			c.wake(c.now) // Its line may only be waiting for acknowledgements.
		default:
			return bytes // It must wait for its key, and so must the partition.
		}
		e = following
	}
	return bytes
}

// harvest takes the results that the task's job has so far.
func (c *Core) harvest(t *task) {
	j := t.job
	if j == nil || t.gone {
		return
	}
	for done := int(j.done.Load()); j.taken < done; j.taken++ {
		c.take(j.entries[j.taken])
	}
}

// take acts on what a job has handed back in the entry.
func (c *Core) take(e *entry) {
	v, deferred := e.verdict, e.deferred
	e.verdict, e.deferred = nil, false
	switch {
	case deferred && e.parked == nil:
		c.park(e)
	case deferred:
	case v == nil:
		e.task.cause = nil
		c.release(e)
	default:
		c.applyVerdict(e, v)
	}
}

func (j *attempts) finish(c *Core) {
	j.cancel()
	t := j.task
	c.harvest(t)
	t.job = nil
	c.returnSpans(t)
	c.parkedBytes -= j.reserved
	j.reserved = 0
	for _, line := range j.lines {
		line.inJob = false
		t.lot.schedule(line)
	}
}

func (c *Core) applyVerdict(e *entry, v *verdict) {
	t := e.task
	c.report(e, v)
	e.trouble, t.cause = troubleAfter(v), nil
	if e.parked != nil {
		e.trouble.last, e.parked.traceParent = nil, e.traceParent()
		t.lot.touch(e)
	}
	switch action := v.decision.Action(); {
	case v.waits:
		t.cause, t.resumeAt = v.failure, v.failure.Time.Add(v.decision.Delay())
	case action == handlers.ActionRetry:
		if v.parks && e.parked == nil {
			e = c.park(e)
		}
		if v.parks {
			e.endSpans("parked")
		}
		if v.parks && c.probe == e {
			c.probe = nil
			c.judge.tolerance.coolDown(c.now)
		}
	case action == handlers.ActionContinue:
		e.outcome = counters.Skipped
		c.release(e)
	case action == handlers.ActionDeadLetter:
		c.post(e, v.letter, v.failure)
		e.source = v.letter.Record // A clone, which pins no fetch buffer while the sink is down.
		c.release(e)
	default:
		c.stopFor(e, v)
	}
}

// release sends an entry's outputs on their way, all at once.
func (c *Core) release(e *entry) {
	t, share := e.task, 0
	if e.parked != nil {
		e.parked.line.released++
	} else {
		if t.pool == nil {
			t.next = e.next
		}
		t.inBytes -= e.size
		share = e.size / max(len(e.outputs), 1)
	}
	e.released = true
	e.open += int32(len(e.outputs)) + 1
	for i := range e.outputs {
		o := &e.outputs[i]
		o.charge = o.bytes + outputOverhead + share
		t.outBytes += o.charge
	}
	if c.txn != nil {
		c.hold(e)
	}
	for i := range e.outputs {
		c.enqueue(&e.outputs[i])
	}
	c.settle(e)
}
