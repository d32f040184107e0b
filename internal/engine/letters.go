package engine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/observe/counters"
)

// postbox holds a stream's letters until its sink has stored them. It writes one batch at a time.
type postbox struct {
	writer outlet[handlers.SinkWriter]
	// stager is nil but under ExactlyOnce.
	stager *stager
	// The first busy of those waiting are being written, since sentAt.
	waiting []*posted
	busy    int
	sentAt  time.Time
	serial  uint64

	cause  *handlers.Failure
	due    time.Time
	outage outage
}

type posted struct {
	letter *handlers.Letter
	entry  *entry
	serial uint64
	charge int
	// failure is what the letter is about. With thenFail, it stops the stream once the letter is stored.
	failure  *handlers.Failure
	thenFail bool

	// writes are its staged records, and numbers says which of the sink's they were. See draft.
	writes   []output
	numbers  []int
	refusals map[int]error
	suspect  bool
}

func (b *postbox) open(ctx context.Context, cfg *Config) error {
	if cfg.Policy.DeadLetters == nil {
		return nil
	}
	b.writer.name = "the dead-letter sink"
	b.writer.open = func(ctx context.Context) (handlers.SinkWriter, error) {
		return cfg.Policy.DeadLetters.Open(ctx, cfg.Env)
	}
	return b.writer.use(ctx, nil)
}

// unstored yields the letters that wait for their sink, or for a stand-in's transaction.
func (c *Core) unstored() iter.Seq[*posted] {
	return func(yield func(*posted) bool) {
		for _, p := range c.letters.waiting {
			if !yield(p) {
				return
			}
		}
		for _, t := range c.tasks {
			for _, e := range t.offside {
				if e.standsIn() && e.wanted() && !yield(e.letter) {
					return
				}
			}
		}
	}
}

// storedThrough reports whether every letter up to serial is stored.
func (c *Core) storedThrough(serial uint64) bool {
	for p := range c.unstored() {
		if p.serial <= serial {
			return false
		}
	}
	return true
}

// post makes the entry's outcome wait for a letter, unless it has one already.
func (c *Core) post(e *entry, letter *handlers.Letter, f *handlers.Failure) {
	if e.outcome != counters.DeadLettered {
		e.outcome = counters.DeadLettered
		e.open++
		c.addLetter(&posted{letter: letter, entry: e, failure: f})
	}
}

func (c *Core) postThenFail(e *entry, v *verdict) {
	c.addLetter(&posted{letter: v.letter, entry: e, failure: v.failure, thenFail: true})
}

func (c *Core) addLetter(p *posted) {
	if p.serial == 0 {
		c.letters.serial++
		p.serial, p.charge = c.letters.serial, letterSize(p.letter)+footprint(&p.failure.Record)
	}
	p.entry.task.outBytes += p.charge
	p.entry.task.working++
	c.letters.waiting = append(c.letters.waiting, p)
}

// removeLetters removes the letters for which remove, given each with its place, returns true.
func (c *Core) removeLetters(remove func(int, *posted) bool) {
	b, place := &c.letters, -1
	b.waiting = slices.DeleteFunc(b.waiting, func(p *posted) bool {
		place++
		t := p.entry.task // The entry may be used again once remove has settled it.
		if !remove(place, p) {
			return false
		}
		t.outBytes -= p.charge
		t.working--
		return true
	})
	if len(b.waiting) == 0 {
		b.cause, b.due, b.outage = nil, time.Time{}, outage{}
	}
}

func (c *Core) stepLetters() {
	const maxLetters, maxBytes = 2000, 4 << 20
	b := &c.letters
	if b.busy > 0 && b.cause == nil && c.reached(b.sentAt.Add(stallAfter)) {
		silent := fmt.Errorf("%w: the dead-letter sink has not answered since %s", handlers.ErrUnconfirmed, b.sentAt.UTC().Format(time.RFC3339))
		b.cause = c.incident(handlers.StageDeadLetter, handlers.Outage(errinfo.Plain(silent)))
		c.report(nil, &verdict{failure: b.cause, decision: handlers.Retry(0), waits: true})
	}
	if b.busy > 0 || len(b.waiting) == 0 || !c.reached(b.due) {
		return
	}
	d := &delivery{ctx: c.life, writer: &b.writer, stager: b.stager, err: errExited}
	d.letters = make([]handlers.Letter, 0, min(len(b.waiting), maxLetters))
	for bytes := 0; b.busy < min(len(b.waiting), maxLetters) && bytes < maxBytes; b.busy++ {
		d.letters = append(d.letters, *b.waiting[b.busy].letter)
		if bytes += b.waiting[b.busy].charge; b.stager != nil {
			d.drafts = append(d.drafts, draft{refusals: b.waiting[b.busy].refusals})
		}
	}
	b.sentAt = c.now
	c.wake(c.now.Add(stallAfter))
	c.start(d)
}

// delivery is the job that writes a batch of letters.
type delivery struct {
	ctx     context.Context
	writer  *outlet[handlers.SinkWriter]
	letters []handlers.Letter
	err     error
	// Under ExactlyOnce, each letter has a draft.
	stager *stager
	drafts []draft
}

func (d *delivery) run() {
	d.err = d.writer.use(d.ctx, func(w handlers.SinkWriter) error {
		if d.stager == nil {
			return w.Write(d.ctx, d.letters)
		}
		return d.stager.write(d.letters, d.drafts, func(some []handlers.Letter) error { return w.Write(d.ctx, some) })
	})
}

func (d *delivery) finish(c *Core) {
	b, each := &c.letters, batch.Split(d.err, len(d.letters))
	var down *handlers.Failure
	b.busy, b.cause = 0, nil
	c.removeLetters(func(place int, p *posted) bool {
		switch {
		case place >= len(each):
			return false
		case p.entry.task.gone:
		case each[place] == nil && d.stager != nil && len(d.drafts[place].records) > 0:
			c.stage(p, &d.drafts[place])
		case each[place] == nil:
			c.letterStored(p)
		default:
			f := c.describeLetter(p, each[place])
			if f.Class == handlers.ClassOutage {
				if down == nil {
					down = f
				}
				p.refusals = nil // The broker is to be asked again.
				return false
			}
			c.report(nil, &verdict{failure: f, decision: handlers.Fail()})
			c.stopAt(p.entry)
			c.failStream(f)
		}
		return true
	})
	if down == nil {
		b.outage = outage{}
		return
	}
	// Policy.OutageLimit does not apply: there is no handler to ask, and nowhere else for the letter to go.
	b.outage.note(c.now, false)
	v := c.judge.wait(down, b.outage.delay())
	b.cause, b.due = down, c.now.Add(v.decision.Delay())
	c.report(nil, v)
}

func (c *Core) letterStored(p *posted) {
	if p.thenFail {
		c.failAt(p.entry, p.failure)
	} else {
		c.settle(p.entry)
	}
}

// describeLetter returns the failure to store a letter. Its class is outage unless it ends the stream.
func (c *Core) describeLetter(p *posted, err error) *handlers.Failure {
	l := p.letter
	f := c.incident(handlers.StageDeadLetter, err)
	f.Record, f.MessageType, f.TypeLabel = l.Record.Clone(), l.MessageType, p.failure.TypeLabel
	f.TraceID, f.SpanID = p.failure.TraceID, p.failure.SpanID
	if errors.Is(err, handlers.ErrPanic) {
		setClass(f, handlers.ClassFatal)
	}
	c.judge.classify(f)
	if f.Class == handlers.ClassUnknown || f.Class == handlers.ClassOutage {
		setClass(f, handlers.ClassOutage)
		return f
	}
	f.Err = fmt.Errorf("%w; the record had failed: %w", f.Err, p.failure)
	return f
}
