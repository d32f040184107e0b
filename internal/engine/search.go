package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
)

// searchTime is how long a transaction that has found one guilty output goes on looking for more.
// Each that it finds saves an abort.
const searchTime = time.Second

// search is what has gone wrong in a transaction. After a refusal the lanes go on halving their
// windows within it: it is to be aborted anyway, so what they write does not matter.
type search struct {
	refused, timedOut bool
	// accused were refused on their own, and letters are those that the sink must be told about.
	accused []accusation
	letters []*entry
	until   time.Time
}

type accusation struct {
	output  *output
	failure *handlers.Failure
}

func (s *search) fruitful() bool { return len(s.accused)+len(s.letters) > 0 }

func (s *search) over(c *Core) bool {
	return (s.fruitful() && c.reached(s.until)) || !slices.ContainsFunc(c.lanes, func(l *lane) bool { return len(l.outputs) > 0 })
}

// failedInTransaction deals with an error in writing the first size outputs of the lane.
func (c *Core) failedInTransaction(l *lane, size int, alone bool, err error) {
	x, o := c.txn, l.outputs[0]
	if x.phase == broken {
		return // The error may be a result of the first. If not, it will come again.
	}
	if x.phase = searching; !x.search.fruitful() {
		x.search.until = c.now.Add(searchTime)
	}
	if o.entry.letter != nil {
		c.letterFailed(l, size, alone, err)
		return
	}
	f := c.refused(&l.queue, err)
	switch {
	case f == nil:
		x.phase, o.suspect = broken, true
		o.trouble.due = l.due
		c.refresh(l.destination)
	case f.Class == handlers.ClassOutage:
		x.phase = broken
		for _, o := range l.outputs[:size] {
			x.search.accused = append(x.search.accused, accusation{o, f})
		}
	case alone:
		x.search.accused = append(x.search.accused, accusation{o, f})
		l.passOver()
	default:
		x.search.refused = true
		l.halve(size, errors.Is(err, handlers.ErrTooLarge))
	}
}

// passOver goes on behind an output that was refused on its own.
func (l *lane) passOver() {
	l.shift(1)
	l.suspects, l.limit, l.tooLarge = 0, 1, false
}

// prosecute acts on the findings of a transaction that is being aborted, so that it waits for no handler.
func (c *Core) prosecute() {
	s := &c.txn.search
	for _, e := range s.letters {
		c.rewrite(e)
	}
	s.accused = slices.DeleteFunc(s.accused, func(a accusation) bool { return !a.output.entry.wanted() })
	if len(s.accused) == 0 {
		return
	}
	slices.SortStableFunc(s.accused, func(a, b accusation) int { return cmp.Compare(a.output.entry.arrival, b.output.entry.arrival) })
	r := &ruling{judge: c.judge}
	for _, a := range s.accused {
		o := a.output
		o.suspect = true
		o.entry.open++
		o.entry.task.working++
		c.charge(r, o, a.failure)
	}
	c.startRuling(r)
}
