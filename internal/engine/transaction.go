package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// maxTimeouts is how many transactions in a row may run out of time.
const maxTimeouts = 3

// transaction is the state of a stream under ExactlyOnce.
//
// An entry first finishes all that a transaction must not wait for: callbacks, retries, look-ups and
// outside sinks. It then enters, which puts its outputs in lanes, and it keeps them until the commit.
// So an abort only has to send them again. No callback repeats, and no decision is forgotten.
type transaction struct {
	phase phase
	// entries are those that have entered. Their charge is in bytes, and not their tasks'.
	entries  []*entry
	bytes    int
	openedAt time.Time
	search   search

	// limit is the most entries, and the largest window. It shrinks after an abort that found
	// nobody to blame, so that a refusal that keeps coming must end up on one record.
	limit int
	// trial is set while the latest transaction is one suspect's alone.
	trial bool
	// turn is the task that is asked first.
	turn int
	// renew asks for every offset to be committed, changed or not.
	renew bool

	timeouts int
	// due is when to roll back, after an outage.
	due    time.Time
	outage outage
	// letterLanes are apart from those of destinations, since a letter comes with its partition.
	letterLanes map[kafka.Partition]*lane
}

type phase int

const (
	// spoiled means that the broker may have a transaction open that must not commit. That is so
	// at the start too, since the last session may have left one.
	spoiled phase = iota
	rollingBack
	idle
	filling
	// sealed takes no more entries, and commits once its lanes are empty.
	sealed
	// searching will be aborted, and goes on only to find the outputs that the broker refuses.
	searching
	// broken will be aborted as soon as no window is in flight.
	broken
	committing
	// dead follows an error that ends the session.
	dead
)

// sending reports whether the transaction has lanes to empty.
func (x *transaction) sending() bool { return x.phase >= filling && x.phase <= searching }

func (c *Core) stepTransaction() {
	x := c.txn
	if x.sending() || x.phase == broken {
		c.abortIfDue()
	}
	if x.phase == spoiled && c.reached(x.due) {
		x.phase, c.effects.Rollback = rollingBack, true
	}
	if x.phase == idle || x.phase == filling {
		c.fill()
	}
	if x.phase == idle && (x.renew || slices.ContainsFunc(c.tasks, (*task).uncommitted)) {
		c.begin()
	}
	if x.phase == filling {
		hurry := slices.ContainsFunc(c.tasks, func(t *task) bool { return t.draining && c.owes(t) })
		if hurry || c.transactionFull() || c.reached(x.openedAt.Add(c.cfg.CommitInterval)) {
			x.phase = sealed
		}
	}
	if x.phase == sealed && !slices.ContainsFunc(c.lanes, func(l *lane) bool { return len(l.outputs) > 0 }) {
		cp := c.checkpoint(x.renew)
		if x.phase, x.renew = idle, false; cp != nil {
			x.phase, c.effects.Commit = committing, cp
		}
	}
	if x.sending() {
		c.wake(x.openedAt.Add(c.cfg.TransactionTimeout))
	}
}

func (c *Core) begin() {
	x := c.txn
	x.phase, x.openedAt, x.trial = filling, c.now, false
	x.turn++
}

func (c *Core) transactionFull() bool {
	return len(c.txn.entries) >= c.txn.limit || c.txn.bytes >= c.cfg.BufferBytes/2
}

// abortIfDue gives up a transaction that has run out of time, or whose search is over.
func (c *Core) abortIfDue() {
	x := c.txn
	inFlight := slices.ContainsFunc(c.lanes, func(l *lane) bool { return l.inFlight })
	if x.phase == searching && x.search.over(c) {
		x.phase = broken
	}
	if !x.search.timedOut && c.reached(x.openedAt.Add(c.cfg.TransactionTimeout)) {
		x.phase, x.search.timedOut = broken, true
		c.effects.Abort = c.effects.Abort || inFlight
	}
	if x.phase == broken && !inFlight {
		c.abort()
	}
}

// abort takes every entry out of the transaction, to enter a later one.
func (c *Core) abort() {
	x := c.txn
	for _, l := range c.lanes {
		clear(l.outputs)
		l.replace(l.outputs[:0])
		l.suspects, l.limit, l.tooLarge, l.cause, l.due = 0, maxWindowRecords, false, nil, time.Time{}
	}
	for _, e := range x.entries {
		e.task.outBytes += e.held
		e.leave()
	}
	if x.search.timedOut || (x.search.refused && !x.search.fruitful()) {
		x.limit = max(min(x.limit, len(x.entries))/2, 1)
	}
	if x.search.timedOut {
		c.timedOut()
	}
	clear(x.entries)
	x.phase, x.entries, x.bytes = spoiled, x.entries[:0], 0
	c.prosecute()
	x.search = search{}
}

var errTimedOut = errinfo.Sentinel("transaction_timeout", "a transaction ran out of time")

func (c *Core) timedOut() {
	x := c.txn
	err := fmt.Errorf("%w after %v", errTimedOut, c.cfg.TransactionTimeout)
	if x.timeouts++; x.timeouts < maxTimeouts {
		f := c.incident(handlers.StageRuntime, handlers.Outage(errinfo.Plain(err)))
		f.Attempt = x.timeouts
		c.report(nil, &verdict{failure: f, decision: handlers.Retry(0), waits: true})
		return
	}
	err = fmt.Errorf("%w, %d times in a row; a broker takes writes and does not answer, or kgo.TransactionTimeout is too short", err, x.timeouts)
	f := c.incident(handlers.StageRuntime, handlers.Fatal(errinfo.Plain(err)))
	c.report(nil, &verdict{failure: f, decision: handlers.Fail()})
	c.failStream(f)
}

// RolledBack answers Effects.Rollback.
func (c *Core) RolledBack(err error) {
	c.now = c.cfg.Now()
	if c.txn.phase = idle; err != nil {
		c.retryLater(err)
	}
}

// CommitFailed answers Effects.Commit. Unless err is a kafka.ErrStale, nothing was committed.
func (c *Core) CommitFailed(err error) {
	c.now = c.cfg.Now()
	x := c.txn
	x.search.timedOut = len(x.entries) > 0 && c.now.Sub(x.openedAt) >= c.cfg.TransactionTimeout
	c.abort()
	c.retryLater(err)
}

func (c *Core) retryLater(err error) {
	x := c.txn
	if class := handlers.ClassOf(err); class == handlers.ClassFatal || class == handlers.ClassBadRecord || errors.Is(err, kafka.ErrStale) {
		x.phase = dead
		return
	}
	x.outage.note(c.now, false)
	x.phase, x.due = spoiled, c.now.Add(c.judge.wait(nil, min(x.outage.delay(), 2*time.Second)).decision.Delay())
}

// concludeTransaction gives its entries their outcomes, once it has committed.
func (c *Core) concludeTransaction() {
	x := c.txn
	for _, e := range x.entries {
		e.leave()
		switch {
		case e.task.gone:
		case e.standsIn():
			e.done = true
			c.letterStored(e.letter)
		default:
			if e.done = true; e.parked != nil {
				e.parked.stored = false // Its tombstone was in the transaction.
			}
			e.endSends()
			c.conclude(e)
		}
	}
	for _, t := range c.tasks {
		t.offside = slices.DeleteFunc(t.offside, func(e *entry) bool { return e.done })
		t.lot.forgetUnstored()
	}
	clear(x.entries)
	x.phase, x.entries, x.bytes = idle, x.entries[:0], 0
	x.limit, x.timeouts, x.outage = min(x.limit*2, math.MaxInt32/2), 0, outage{}
}

// uncommitted reports whether a commit would record any progress of the task.
func (t *task) uncommitted() bool {
	offset := t.safe()
	if offset < 0 {
		return false
	}
	return t.entered > 0 || offset != t.committed || len(t.lot.obsolete) > 0 ||
		slices.ContainsFunc(t.lot.changed, func(e *entry) bool { return e.parked.durable || e.offset < offset })
}

// owes reports whether a draining task has more to commit.
func (c *Core) owes(t *task) bool {
	if c.txn.phase == dead || c.txn.timeouts >= maxTimeouts {
		return false
	}
	for e := range t.candidates() {
		if t.mayEnter(e) {
			return true
		}
	}
	return t.uncommitted()
}
