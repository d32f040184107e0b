package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine/policy"
)

// Pause starts no more attempts. Those in progress end, and their outputs are written.
func (e *Engine) Pause() {
	e.paused = true
	for _, t := range e.tasks.all {
		for _, j := range t.jobs {
			j.yield.Store(true)
		}
	}
}

// Resume ends a pause, whether an operator's or the tolerance's, and cuts short any wait for an outage.
func (e *Engine) Resume() {
	e.paused, e.probe.input, e.letters.due, e.committer.retryAt = false, nil, time.Time{}, time.Time{}
	e.cfg.Tolerance.Reset()
	for _, in := range e.tasks.inputs {
		in.resumeAt = time.Time{}
		for retry := range in.awaitedRetries {
			if retry.Last.Class == handlers.ClassOutage {
				retry.Due = time.Time{}
			}
		}
	}
	for q := range e.outbox.queues {
		q.Due = time.Time{}
	}
}

// Unhalt has each halted partition try its record again, and reports whether there was any.
func (e *Engine) Unhalt() (found bool) {
	for _, in := range e.tasks.inputs {
		if in.halt != nil && in.task.phase == running {
			found = true
			in.unhalt()
		}
	}
	return found
}

// ErrNotFailing refuses a Skip, so that a mistyped offset cannot dead-letter a good record.
var ErrNotFailing = errors.New("no such record is failing on this instance")

// Skip dead-letters a record that is halted, parked, or waiting for a retry or an outage.
func (e *Engine) Skip(partition int32, offset int64) error {
	e.readClock()
	for _, in := range e.tasks.inputs {
		for w := range in.works {
			if w.source.Partition != partition || w.source.Offset != offset || in.task.phase != running {
				continue
			}
			if retry := w.lastRetry(); retry != nil {
				w.skip(retry.Last)
				return nil
			}
		}
	}
	return fmt.Errorf("partition %d, offset %d: %w", partition, offset, ErrNotFailing)
}

// lastRetry returns the history of the record or of one of its outputs, or nil if it is not failing.
func (w *work) lastRetry() *policy.Retry {
	if w.state == unprocessed {
		return w.retry
	}
	for i := range w.outputs {
		if retry := w.outputs[i].Retry; retry != nil {
			return retry
		}
	}
	return nil
}

// skip has the record dead-lettered for its last failure, which is nil if it is not known.
func (w *work) skip(last *handlers.Failure) {
	in, s := w.from, w.from.stream
	if in.halt != nil && in.stopAtSeq == w.seq {
		last = in.halt
		in.unhalt()
	}
	s.cfg.Decisions.rememberSkip(placeOf(w), last)
	if w.state != unprocessed {
		s.cfg.Decisions.recall(w)
		s.report.failure(w, &w.remembered.Decision)
		s.outbox.needsSweep = true
		return
	}
	// A job may be reading the record, so the decision is recalled when the next one is made.
	for _, j := range in.task.jobs {
		if slices.Contains(j.works[j.collected:], w) {
			j.cancel()
		}
	}
	in.resumeAt, w.retry.Due = time.Time{}, time.Time{}
	in.task.scheduler.reschedule(in)
}
