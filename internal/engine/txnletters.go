package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/engine/policy"
	"github.com/spillway-streams/spillway/internal/engine/produce"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// txnLetterBuffer is the producer that the dead-letter sink is lent under ExactlyOnce. It only keeps
// the records, to be written in the transaction of their letter's record.
//
// If the broker then refuses one, the letter is given to the sink again, and that record gets the
// refusal as its answer. So the sink trims, or falls back, just as it does without transactions.
type txnLetterBuffer struct {
	mu sync.Mutex
	// writing has the letters of the Write in progress, by id.
	writing map[string]*pendingLetter
	// singly is set once a record has come that names no letter. The sink then gets one letter at a time.
	singly bool
}

// letterDraft is what the sink has produced for one letter in one Write.
type letterDraft struct {
	records []record.Record
	// numbers says which of the produced records each one was. The others were answered with a refusal.
	numbers  []int
	produced int
}

var errOutsideWrite = handlers.Fatal(errinfo.Plain(errors.New("under ExactlyOnce, a sink may use SinkEnv.Producer only during Write")))

func (b *txnLetterBuffer) Produce(_ context.Context, records []record.Record) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.writing == nil {
		return errOutsideWrite
	}
	each := make(handlers.BatchError, len(records))
	for i, r := range records {
		p := b.letterOf(&r)
		if p == nil {
			b.singly = true
			continue
		}
		d := &p.draft
		each[i] = p.refusals[d.produced]
		if each[i] == nil {
			d.records, d.numbers = append(d.records, r.Clone()), append(d.numbers, d.produced)
		}
		d.produced++
	}
	return batch.Join(each)
}

func (b *txnLetterBuffer) letterOf(r *record.Record) *pendingLetter {
	if len(b.writing) == 1 {
		for _, only := range b.writing {
			return only
		}
	}
	id, _ := zerocopy.Headers(r.Headers).Last("spillway.id")
	return b.writing[string(id)]
}

// expect starts a draft for each of the letters. It reports whether their records can be told apart.
// Two letters can have one id, if a letter was redriven twice.
func (b *txnLetterBuffer) expect(letters []*pendingLetter) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.writing = nil
	if len(letters) > 0 {
		b.writing = make(map[string]*pendingLetter, len(letters))
	}
	for _, p := range letters {
		b.writing[p.letter.ID], p.draft = p, letterDraft{}
	}
	return !b.singly && len(b.writing) == len(letters)
}

func (x *transactional) writeLetters(letters []*pendingLetter, write func([]*pendingLetter) error) error {
	defer x.letters.expect(nil)
	if x.letters.expect(letters) {
		if err := write(letters); x.letters.expect(nil) {
			return err
		}
	}
	each := make(handlers.BatchError, len(letters))
	for i := range letters {
		x.letters.expect(letters[i : i+1])
		each[i] = batch.Split(write(letters[i:i+1]), 1)[0]
	}
	return batch.Join(each)
}

// letterWritten makes a letter's records the writes of the record that it is about.
//
// Two kinds of letter cannot wait for that record's offset: one after which the stream fails, and one
// that a sink's flush waits for. They enter with a stand-in, and can repeat after a crash like any outside write.
func (x *transactional) letterWritten(p *pendingLetter) {
	if len(p.draft.records) == 0 {
		p.stored() // The sink has put it somewhere other than Kafka.
		return
	}
	w := p.about
	if p.thenFail || x.stream.outbox.needsOffsetOrder() {
		w = &work{from: w.from, state: processed, pending: 1}
		w.from.awaitingTxn = append(w.from.awaitingTxn, w)
	}
	p.writes = make([]output, len(p.draft.records))
	for i, r := range p.draft.records {
		p.writes[i] = output{work: w, Output: produce.Output{Record: r, Size: footprint(&r), Hash: kafka.LetterHash(r.Key, r.Partition), Isolated: p.refusals != nil}}
	}
	w.letter = p
	w.decPending()
}

// isStandIn reports whether w is only there to take another record's letter into a transaction.
func (w *work) isStandIn() bool { return w.letter != nil && w.letter.about != w }

func (o *output) isLetter() bool { return o.node == nil }

// refuseLetter deals with an error in writing a record of a letter, or in looking up its topic. A refusal
// goes back to the sink. Anything else is waited out, since there is no handler to ask.
func refuseLetter(q *outputQueue, o *output, err error) {
	w, p, s := o.work, o.work.letter, o.work.from.stream
	if p == nil || o.discarded {
		return // Another of its records was refused.
	}
	if class := handlers.ClassOf(err); class != handlers.ClassBadRecord && class != handlers.ClassFatal {
		wait := s.policy.Wait(p.describe(&s.cfg, handlers.Outage(err)), &q.Outage)
		s.report.event(wait)
		o.Isolated, o.Retry = o.Pinned, &policy.Retry{Last: wait.Failure, Due: wait.RetryAt()}
		s.clock.WakeAt(s.clock.Now) // A task that is draining gives up such a wait.
		return
	}
	if p.refusals == nil {
		p.refusals = map[int]error{}
	}
	for i := range p.writes {
		p.writes[i].discarded = true
		if &p.writes[i] == o {
			p.refusals[p.draft.numbers[i]] = err
		}
	}
	if w.isStandIn() {
		w.from.awaitingTxn = slices.DeleteFunc(w.from.awaitingTxn, func(other *work) bool { return other == w })
	}
	w.letter, s.outbox.needsSweep = nil, true
	w.pending++
	s.budget.update(w)
	s.letters.waiting = append(s.letters.waiting, p)
}
