package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/spillway-streams/spillway/internal/engine/policy"
	"github.com/spillway-streams/spillway/record"
)

// What records and outputs take in memory beyond their bytes, here and in the client.
const (
	workOverhead   = 650
	headerOverhead = 48
	parkedOverhead = 250
	// A record has room for its first output in itself.
	firstOutputOverhead, outputOverhead = 200, 450
)

func footprint(r *record.Record) int { return r.Size() + headerOverhead*r.Headers.Len() }
func parkedSize(w *work) int         { return w.size + parkedOverhead }

// outputCharge returns the memory that a record's output of that size and index takes.
func outputCharge(size, index int) int {
	if index == 0 {
		return size + firstOutputOverhead
	}
	return size + outputOverhead
}

// account says what a record's bytes are waiting for. Each record is in exactly one.
type account uint8

const (
	forAttempt account = iota
	// forWrites waits for acknowledgements, a letter or a handler.
	forWrites
	// forFlush has only outputs in sinks' batches left.
	forFlush
	// forTransaction waits to enter one, and forCommit is in one.
	forTransaction
	forCommit
	accounts
)

// charge is what a record has in the budget.
type charge struct {
	account account
	bytes   int
}

// usage is one input's part of the budget.
type usage struct {
	bytes [accounts]int
	// needsOverdraft is set if the input's last attempt did, so that its next waits for it.
	needsOverdraft bool
	// tried is set once it has had a job.
	tried bool
}

// outputs is the bytes that limit the input's further attempts, and buffered those that limit its fetching.
func (u *usage) outputs() int  { return u.bytes[forWrites] + u.bytes[forTransaction] }
func (u *usage) buffered() int { return u.bytes[forAttempt] + u.outputs() }

// claim is what a running or successful attempt has taken beyond its allowance.
type claim struct {
	bytes int
	// large is set if the shared pool was too small for it.
	large bool
}

// budget keeps a stream's memory within Config.BufferBytes. It is the only code that moves byte counts.
//
// A job starts only if its input has room for outputs, and ends when it has used that room. But nobody
// knows beforehand how much one record will emit, and each partition could be making a huge one at once.
// So an attempt that passes its allowance claims from a pool of half the limit. If that is empty, one
// attempt may go on, as the overdraft. Any other is given up, and runs again when the overdraft is free.
type budget struct {
	limit int
	total [accounts]int
	// parked is the bytes of parked records, and the room that running jobs have to park more.
	parked int
	// share and spare are each input's room for outputs. See divide and plan.
	share, spare int

	// attemptsAreSmall is set if the stream's last attempt needed no overdraft. nextFirstJob is when an
	// input may have its first job all the same.
	attemptsAreSmall bool
	nextFirstJob     time.Time

	claimed   atomic.Int64
	overdraft atomic.Pointer[work]
}

// update moves a record's charge to where its state says that it belongs.
func (b *budget) update(w *work) {
	if w.from.closed() {
		return
	}
	old, now := w.charge, chargeFor(w)
	w.charge = now
	w.from.usage.bytes[old.account] -= old.bytes
	w.from.usage.bytes[now.account] += now.bytes
	b.total[old.account] -= old.bytes
	b.total[now.account] += now.bytes
}

func chargeFor(w *work) charge {
	if w.state == finished {
		return charge{}
	}
	bytes := w.outputBytes + w.letterBytes
	if w.parked == nil {
		bytes += w.size
	}
	switch {
	case w.state == unprocessed:
		return charge{forAttempt, bytes}
	case w.state == inTransaction:
		return charge{forCommit, bytes}
	case w.pending == 0:
		return charge{forTransaction, bytes}
	case w.pending == w.batched:
		return charge{forFlush, bytes}
	}
	return charge{forWrites, bytes}
}

func (b *budget) closeInput(in *input) {
	for account, bytes := range in.usage.bytes {
		b.total[account] -= bytes
	}
}

func (b *budget) addParked(bytes int) { b.parked += bytes }

// divide gives each of so many inputs an equal share of half the limit for its outputs, so that none can starve another.
func (b *budget) divide(inputs int) { b.share = max(b.limit/2/max(inputs, 1), 1) }

// plan is called before jobs are started. A fetch brings only a few of many partitions, and their shares alone
// would make for tiny batches. So the inputs that have records also divide what is spare of a quarter of the limit.
func (b *budget) plan(inputs []*input) {
	active := 1
	for _, in := range inputs {
		if in.next != nil {
			active++
		}
	}
	b.spare = (b.limit/4 - b.total[forWrites] - b.total[forTransaction]) / active
	// A record that has stopped its input may wait for an operator. The others must not wait with it.
	if w := b.overdraft.Load(); w != nil && !w.wanted() {
		b.overdraft.CompareAndSwap(w, nil)
	}
}

// outputRoom returns the bytes of outputs and letters that the input's next job may make.
func (b *budget) outputRoom(in *input) int {
	if in.usage.needsOverdraft && b.overdraft.Load() != nil {
		return 0
	}
	if in.stopped() {
		return b.share // The outputs that are set aside would otherwise keep earlier records from ever finishing.
	}
	return max(b.share-in.usage.outputs(), b.spare)
}

// checkFirstJob reports whether an input that has had no job may start one. A FlatMap makes all its records
// before it emits any, where no claim can stop it. So until attempts prove small, inputs start one by one.
func (b *budget) checkFirstJob(clock *policy.Clock, running int) bool {
	return b.attemptsAreSmall || running == 0 || clock.CheckDue(b.nextFirstJob)
}

// noteJob takes the first record of a job that is starting.
func (b *budget) noteJob(w *work, now time.Time) {
	const firstJobInterval = 250 * time.Millisecond
	usage := &w.from.usage
	if !usage.tried {
		usage.tried, b.nextFirstJob = true, now.Add(firstJobInterval)
	}
	if usage.needsOverdraft {
		b.overdraft.CompareAndSwap(nil, w)
	}
}

// noteAttempt takes whether an input's attempt has needed the overdraft.
func (b *budget) noteAttempt(in *input, large bool) {
	in.usage.needsOverdraft, b.attemptsAreSmall = large, !large
}

// allowance is the bytes of outputs that an attempt may make without a claim, if its job has so much
// room left. Its source is within the limit already, so a multiple of that is bounded too.
func (b *budget) allowance(w *work, room int) int { return room + 4*w.size + b.limit/1024 }

// claim takes more room for a running attempt, and reports whether it may go on. It is called from jobs.
func (b *budget) claim(w *work, bytes int) bool {
	w.claim.bytes += bytes
	if b.claimed.Add(int64(bytes)) <= int64(b.limit/2) {
		return true
	}
	w.claim.large = true
	return b.overdraft.Load() == w || b.overdraft.CompareAndSwap(nil, w)
}

// release gives back what a record's attempt has claimed. Whoever owns its result may call it.
func (b *budget) release(w *work) {
	if w.claim.bytes > 0 {
		b.claimed.Add(-int64(w.claim.bytes))
		w.claim = claim{}
	}
	if b.overdraft.Load() == w {
		b.overdraft.CompareAndSwap(w, nil)
	}
}

// waitsForFlush reports whether records that cannot finish before a sink's flush are taking the room of new ones.
func (b *budget) waitsForFlush(inputs []*input) bool {
	large := b.overdraft.Load()
	return b.total[forTransaction] >= b.limit/8 || (large != nil && large.state != unprocessed) ||
		slices.ContainsFunc(inputs, func(in *input) bool { return in.usage.bytes[forTransaction] >= b.share })
}
