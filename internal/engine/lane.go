package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/observe/tracing"
	"github.com/spillway-streams/spillway/record"
)

const (
	// MaxWindowBytes keeps a window within one batch at Kafka's default size limit.
	MaxWindowBytes   = 900_000
	maxWindowRecords = 8192
	// A size limit that a lane has found is forgotten after this long, in case it was raised.
	limitMemory = time.Minute
)

// Window is outputs to send to one partition. Records is the core's again after Sent.
type Window struct {
	To      kafka.Partition
	Records []*record.Record
	lane    *lane
	bytes   int
}

// lane is the queue for one destination partition. It has at most one window in flight.
type lane struct {
	queue
	destination *destination
	listed      bool // in Core.lanes
	window      Window
	inFlight    bool
	sentAt      time.Time

	// A broker refuses a whole batch, so the guilty output is found by halving: one of the first
	// suspects outputs may be it, and a window has at most limit. Only one sent alone is blamed.
	suspects, limit int
	// If the suspects all get through, the batch was too large as a whole. Windows then stay within
	// maxBytes, the largest that passed, until cappedUntil.
	tooLarge          bool
	largest, maxBytes int
	cappedUntil       time.Time
}

func (c *Core) newLane(d *destination, to kafka.Partition) *lane {
	l := &lane{destination: d, limit: maxWindowRecords, maxBytes: MaxWindowBytes}
	l.window, l.fixed = Window{To: to, lane: l}, c.txn != nil
	return l
}

func (c *Core) push(l *lane, o *output) {
	if l.outputs = append(l.outputs, o); o.span != nil {
		tracing.Placed(o.span, l.window.To.Number)
	}
	if !l.listed {
		l.listed = true
		c.lanes = append(c.lanes, l)
	}
}

func (c *Core) stepLanes() {
	c.lanes = slices.DeleteFunc(c.lanes, func(l *lane) bool {
		l.listed = len(l.outputs) > 0
		return !l.listed
	})
	for _, l := range c.lanes {
		switch {
		case l.inFlight && l.destination != nil:
			c.watch(&l.queue, l.sentAt, func(err error) *handlers.Failure { return c.describeOutput(l.outputs[0], err) })
		case l.busy > 0:
		case c.txn == nil && l.destination.ready && c.reached(l.dueAt()):
			c.send(l, l.limit)
		case c.txn != nil && c.txn.sending():
			c.send(l, min(l.limit, c.txn.limit))
		}
	}
}

func (c *Core) send(l *lane, limit int) {
	if c.now.After(l.cappedUntil) {
		l.maxBytes = MaxWindowBytes
	}
	w := &l.window
	w.Records, w.bytes = w.Records[:0], 0
	for _, o := range l.outputs[:min(limit, len(l.outputs))] {
		const framing = 24
		if len(w.Records) > 0 && (w.bytes+o.bytes+framing > l.maxBytes || (o.trouble != nil && c.now.Before(o.trouble.due))) {
			break
		}
		w.Records = append(w.Records, &o.Record)
		w.bytes += o.bytes + framing
	}
	l.busy, l.inFlight, l.sentAt = len(w.Records), true, c.now
	c.effects.Windows = append(c.effects.Windows, w)
	c.wake(c.now.Add(stallAfter))
}

// Sent takes the result of a window: how many of its first records were acknowledged, and why the
// next was not. Nothing behind that counts as acknowledged, whatever the broker did with it.
func (c *Core) Sent(w *Window, acknowledged int, err error) {
	c.now = c.cfg.Now()
	l, size := w.lane, len(w.Records)
	clear(w.Records)
	l.busy, l.inFlight = 0, false
	if c.txn == nil {
		for run := range slices.Chunk(l.outputs[:acknowledged], warmRun) {
			warmEntries(run)
			for _, o := range run {
				c.confirm(o)
			}
		}
	}
	l.shift(acknowledged)
	if err == nil {
		l.passed(size, w.bytes, c.now)
		return
	}
	if acknowledged > 0 {
		l.recovered()
	}
	if c.txn != nil {
		c.failedInTransaction(l, size-acknowledged, size == 1, err)
		return
	}
	first := l.outputs[0]
	if c.sweep(&l.queue); len(l.outputs) == 0 || l.outputs[0] != first {
		return // The refused output is no longer wanted. Any others will get their own answer.
	}
	f := c.refused(&l.queue, err)
	switch {
	case f == nil:
		// The topic may be gone, or have been recreated with fewer partitions.
		c.refresh(l.destination)
	case f.Class == handlers.ClassOutage:
		c.blame(&l.queue, min(size-acknowledged, len(l.outputs)), f)
	case size == 1:
		l.suspects, l.limit, l.tooLarge = 0, 1, false
		c.blame(&l.queue, 1, f)
	default:
		l.halve(size-acknowledged, errors.Is(err, handlers.ErrTooLarge))
	}
}

// halve narrows the search to the first outputs, which were refused together.
func (l *lane) halve(suspects int, tooLarge bool) {
	l.suspects, l.limit, l.tooLarge = suspects, max(suspects/2, 1), tooLarge
	// Half is worth a try, whatever passes. The guilty output may yet be taken away by a rebalance,
	// and the size of its neighbours then says nothing about the limit.
	l.largest = l.window.bytes / 2
}

// passed adjusts the size of windows after one was acknowledged whole.
func (l *lane) passed(records, bytes int, now time.Time) {
	l.recovered()
	if l.suspects == 0 {
		l.limit = min(l.limit*2, maxWindowRecords)
		return
	}
	l.suspects, l.largest = max(l.suspects-records, 0), max(l.largest, bytes)
	if l.limit = max(l.suspects/2, 1); l.suspects == 0 && l.tooLarge {
		l.maxBytes, l.cappedUntil = l.largest, now.Add(limitMemory)
	}
}
