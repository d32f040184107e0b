package engine

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// pool runs the entries of one task side by side, under Config.Concurrency.
//
// Entries join the chain of their key in order of offset, up to the task's next. Only the first of a
// chain is attempted, in a job of its own, and it leaves the chain when it is released. So a key's
// outputs reach their lanes in order, and a retry holds up only its key.
type pool struct {
	byKey map[string]*chain
	// Each chain is in ready, in waiting for a retry, or has a job. None that waits is due before due.
	ready, waiting []*chain
	due            time.Time
	jobs           []*solo
	// bytes is the size of the entries in chains, which cannot be given back to be fetched again.
	bytes int
}

// chain is the entries of one key that are not released. A null key has a chain to itself.
type chain struct {
	entries []*entry
	// outage is the first entry's, so that the successes of other keys cannot hide how long it lasts.
	outage outage
}

// solo is the job that attempts the first entry of a chain.
type solo struct {
	attempts
	chain      *chain
	arrival    uint64
	ownOutage  outage
	ownSampled uint
}

// stepPools starts jobs up to the limit, for each task in turn.
func (c *Core) stepPools() {
	for idle := 0; idle < len(c.tasks) && c.running < c.cfg.Concurrency; {
		c.poolTurn = (c.poolTurn + 1) % len(c.tasks)
		if idle++; c.startSolo(c.tasks[c.poolTurn]) {
			idle = 0
		}
	}
}

// finishing reports whether the task has stopped at a record, and may still attempt those before it.
func (t *task) finishing() bool {
	return t.pool != nil && t.barrier != noBarrier && (!t.draining || !t.patience.IsZero())
}

func (c *Core) startSolo(t *task) bool {
	stopped := t.pool == nil || c.paused || c.root.Err() != nil || ((c.failure != nil || t.draining) && !t.finishing())
	if stopped || t.heldBy != nil || t.outBytes >= c.outputBudget() || !c.reached(t.resumeAt) {
		return false
	}
	p := t.pool
	if !c.makeReady(t) {
		return false
	}
	own := p.ready[0]
	e := own.entries[0]
	if cause, reopens := c.judge.tolerance.state(); cause != nil {
		if !c.reached(reopens) || (c.probe != nil && c.probe != e && !c.reached(c.probeUntil)) {
			return false
		}
		if c.probe != e {
			c.probe, c.probeUntil = e, c.now.Add(c.cfg.Policy.Tolerance.CoolDown)
		}
	}
	p.ready[0], p.ready = nil, p.ready[1:]
	c.markIfSkipped(e)

	j := &solo{chain: own, arrival: e.arrival, ownOutage: own.outage, ownSampled: t.sampled}
	if own.outage.tries == 0 {
		j.ownOutage = t.outage
	}
	j.cfg, j.judge, j.task, j.nodes, j.budget = &c.cfg, c.judge, t, len(c.nodes), 1
	j.entries, j.outage, j.sampled = own.entries[:1:1], &j.ownOutage, &j.ownSampled
	j.ctx, j.cancel = context.WithCancel(c.root)
	p.jobs = append(p.jobs, j)
	t.sampled++
	c.running++
	c.start(j)
	return true
}

// makeReady reports whether the first chain in ready can be attempted.
func (c *Core) makeReady(t *task) bool {
	p := t.pool
	if len(p.waiting) > 0 && c.reached(p.due) {
		waiting := p.waiting
		p.waiting = nil
		for _, own := range waiting {
			c.queueChain(p, own)
		}
	}
	for len(p.ready) == 0 && t.next != nil && t.barrier == noBarrier && p.bytes < c.outputBudget() {
		p.join(t.next)
		t.next = t.next.next
	}
	return len(p.ready) > 0 && p.ready[0].entries[0].wanted()
}

func (p *pool) join(e *entry) {
	p.bytes += e.size
	key := e.source.Key
	if own := p.byKey[string(key)]; own != nil && key != nil {
		own.entries = append(own.entries, e)
		return
	}
	own := &chain{entries: []*entry{e}}
	if p.ready = append(p.ready, own); key != nil {
		p.byKey[string(key)] = own
	}
}

// queueChain puts a chain where its first entry belongs. Ready is in order of arrival.
func (c *Core) queueChain(p *pool, own *chain) {
	e := own.entries[0]
	if due := e.trouble.dueAt(); !c.reached(due) {
		if len(p.waiting) == 0 || due.Before(p.due) {
			p.due = due
		}
		p.waiting = append(p.waiting, own)
		return
	}
	place, _ := slices.BinarySearchFunc(p.ready, e.arrival, func(other *chain, arrival uint64) int {
		return cmp.Compare(other.entries[0].arrival, arrival)
	})
	p.ready = slices.Insert(p.ready, place, own)
}

func (j *solo) finish(c *Core) {
	j.cancel()
	t, p, own, e := j.task, j.task.pool, j.chain, j.entries[0]
	p.jobs = slices.DeleteFunc(p.jobs, func(other *solo) bool { return other == j })
	if c.running--; t.gone {
		c.returnSpans(t)
		return
	}
	if j.done.Load() > 0 {
		own.outage, t.outage = j.ownOutage, j.ownOutage
		if e.verdict == nil || e.verdict.releases() {
			p.leave(own) // Now, since the entry may be used again as soon as it is released.
		}
		// An outage that another record has met is still being waited for.
		cause := t.cause
		if c.take(e); t.cause == nil && c.now.Before(t.resumeAt) {
			t.cause = cause
		}
	}
	if len(own.entries) > 0 {
		c.queueChain(p, own)
	}
}

func (p *pool) leave(own *chain) {
	e := own.entries[0]
	own.entries[0], own.entries, own.outage = nil, own.entries[1:], outage{}
	if p.bytes -= e.size; len(own.entries) == 0 && e.source.Key != nil {
		delete(p.byKey, string(e.source.Key))
	}
}

// unfinished counts the jobs, and the records that a draining task has yet to attempt.
func (c *Core) unfinished(t *task) int {
	count := len(t.pool.jobs)
	hindered := c.paused || c.root.Err() != nil || t.heldBy != nil || t.resumeAt.After(t.patience)
	if cause, _ := c.judge.tolerance.state(); !t.finishing() || hindered || cause != nil {
		return count
	}
	for _, own := range slices.Concat(t.pool.ready, t.pool.waiting) {
		if e := own.entries[0]; e.wanted() && !e.trouble.dueAt().After(t.patience) {
			count++
		}
	}
	return count
}

// cancelJobs cancels the task's job, or in a pool those of the entries from an arrival on.
func (t *task) cancelJobs(from uint64) {
	if t.job != nil {
		t.job.cancel()
	}
	for i := 0; t.pool != nil && i < len(t.pool.jobs); i++ {
		if j := t.pool.jobs[i]; j.arrival >= from {
			j.cancel()
		}
	}
}

// interrupt cancels the callbacks of a task that is stopping.
func (t *task) interrupt() {
	if t.finishing() {
		t.cancelJobs(t.barrier)
	} else {
		t.cancelJobs(0)
	}
}

// hurry has an entry's retry, whose due time has been cleared, start at once.
func (p *pool) hurry(e *entry) {
	p.due = time.Time{}
	for _, j := range p.jobs {
		if j.arrival == e.arrival {
			j.cancel()
		}
	}
}
