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
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// stager is the producer that the dead-letter sink is lent under ExactlyOnce. It only keeps the
// records, to be written in the transaction of their letter's record.
//
// If the broker then refuses one, the letter is given to the sink again, and that record gets the
// refusal as its answer. So the sink trims, or falls back, just as it does without transactions.
type stager struct {
	lookUp func(ctx context.Context, topic string) kafka.Topic

	mu sync.Mutex
	// drafts are the letters of the Write in progress, by id.
	drafts map[string]*draft
	// singly is set once a record has come that names no letter. The sink then gets one letter at a time.
	singly bool
}

// draft is what a sink produces for one letter in one Write.
type draft struct {
	// refusals are the answers to give, by the number of the record. produced counts the records.
	refusals map[int]error
	produced int
	records  []record.Record
	numbers  []int
}

var errOutsideWrite = handlers.Fatal(errinfo.Plain(errors.New("under ExactlyOnce, a sink may use SinkEnv.Producer only during Write")))

func (s *stager) Produce(ctx context.Context, records []record.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drafts == nil {
		return errOutsideWrite
	}
	each := make(handlers.BatchError, len(records))
	for i, r := range records {
		d := s.draftOf(&r)
		if d == nil {
			s.singly = true
			continue
		}
		number := d.produced
		if d.produced++; d.refusals[number] != nil {
			each[i] = d.refusals[number]
			continue
		}
		topic := s.lookUp(ctx, r.Topic)
		if each[i] = topic.Err; topic.Err == nil {
			r.Partition = kafka.ForLetter(r.Key, r.Partition, topic.Partitions)
			d.records, d.numbers = append(d.records, r.Clone()), append(d.numbers, number)
		}
	}
	return batch.Join(each)
}

func (s *stager) draftOf(r *record.Record) *draft {
	if len(s.drafts) == 1 {
		for _, only := range s.drafts {
			return only
		}
	}
	id, _ := zerocopy.Headers(r.Headers).Last("spillway.id")
	return s.drafts[string(id)]
}

// write gives the letters to the sink, and fills in their drafts.
func (s *stager) write(letters []handlers.Letter, drafts []draft, write func([]handlers.Letter) error) error {
	// Two letters can have one id, if a letter was redriven twice.
	if byID := index(letters, drafts); len(byID) == len(letters) && !s.lend(byID) {
		defer s.lend(nil)
		if err := write(letters); !s.lend(nil) {
			return err
		}
	}
	defer s.lend(nil)
	each := make(handlers.BatchError, len(letters))
	for i := range letters {
		drafts[i] = draft{refusals: drafts[i].refusals}
		s.lend(index(letters[i:i+1], drafts[i:]))
		each[i] = batch.Split(write(letters[i:i+1]), 1)[0]
	}
	return batch.Join(each)
}

func index(letters []handlers.Letter, drafts []draft) map[string]*draft {
	byID := make(map[string]*draft, len(letters))
	for i := range letters {
		byID[letters[i].ID] = &drafts[i]
	}
	return byID
}

// lend sets the drafts, and returns singly.
func (s *stager) lend(drafts map[string]*draft) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drafts = drafts
	return s.singly
}

// stage makes a letter's records the writes of its entry.
//
// Two kinds cannot wait for their record's offset: one after which the stream fails, and one that a
// sink's fence waits for. They enter with a stand-in, and can repeat after a crash like any outside write.
func (c *Core) stage(p *posted, d *draft) {
	e, t := p.entry, p.entry.task
	if p.thenFail || slices.ContainsFunc(c.sinks, func(s *sinkLane) bool { return s.node.Sink.InOffsetOrder }) {
		e = &entry{task: t, released: true, open: 1}
		t.offside = append(t.offside, e)
	}
	p.writes, p.numbers = make([]output, len(d.records)), d.numbers
	for i, r := range d.records {
		p.writes[i] = output{Output: graph.Output{Record: r}, entry: e, bytes: footprint(&r), suspect: p.suspect}
	}
	e.letter, e.held, t.outBytes = p, e.held+p.charge, t.outBytes+p.charge
	c.settle(e)
}

// standsIn reports whether the entry is only there to take a letter into a transaction.
func (e *entry) standsIn() bool { return e.letter != nil && e.letter.entry != e }

func (c *Core) letterLane(o *output) *lane {
	to := kafka.Partition{Topic: o.Record.Topic, Number: o.Record.Partition}
	if c.txn.letterLanes[to] == nil {
		c.txn.letterLanes[to] = c.newLane(nil, to)
	}
	return c.txn.letterLanes[to]
}

// letterFailed is failedInTransaction for a lane of letters.
func (c *Core) letterFailed(l *lane, size int, alone bool, err error) {
	x, o := c.txn, l.outputs[0]
	e, p := o.entry, o.entry.letter
	switch class := handlers.ClassOf(err); {
	case class == handlers.ClassBadRecord && !alone:
		x.search.refused = true
		l.halve(size, errors.Is(err, handlers.ErrTooLarge))
	case class == handlers.ClassBadRecord || class == handlers.ClassFatal:
		if p.refusals == nil {
			p.refusals = map[int]error{}
		}
		for i := range p.writes {
			if &p.writes[i] == o {
				p.refusals[p.numbers[i]] = err
			}
		}
		x.search.letters = append(x.search.letters, e)
		if l.passOver(); class == handlers.ClassFatal {
			x.phase = broken
		}
	default:
		f := c.describeLetter(p, err)
		setClass(f, handlers.ClassOutage)
		l.outage.note(c.now, false)
		v := c.judge.wait(f, l.outage.delay())
		c.report(nil, v)
		x.phase, o.suspect, o.trouble = broken, true, &trouble{last: f, due: c.now.Add(v.decision.Delay())}
		// Now and then it is addressed anew, in case the topic has come back with fewer partitions.
		if l.outage.tries%4 == 0 {
			x.search.letters = append(x.search.letters, e)
		}
	}
}

// rewrite gives a staged letter back to the sink.
func (c *Core) rewrite(e *entry) {
	p, t := e.letter, e.task
	if p == nil || t.gone {
		return
	}
	if e.standsIn() {
		t.offside = slices.DeleteFunc(t.offside, func(other *entry) bool { return other == e })
	}
	e.letter, e.held, t.outBytes = nil, e.held-p.charge, t.outBytes-p.charge
	e.open++
	p.writes, p.suspect = nil, true
	c.addLetter(p)
}
