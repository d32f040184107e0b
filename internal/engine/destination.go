package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/kafka"
)

const (
	// missingGrace lets a topic that was just created reach every broker's metadata.
	// It is waited once for a topic, not once for each record.
	missingGrace   = time.Second
	lookupInterval = 100 * time.Millisecond
	// stickyBytes is how much goes to one partition before outputs with null keys move to the next.
	stickyBytes = 16 << 10
)

// destination is a topic that the stream writes to.
type destination struct {
	topic string
	// While it is ready, its outputs are in lanes. Otherwise new ones wait in unplaced, and those in
	// lanes join them once nothing is in flight. So the outputs of a key are never in two lanes.
	ready    bool
	lanes    []*lane
	unplaced queue

	listed       bool // in Core.unresolved
	stale        bool // It is ready, and to be looked up all the same.
	asking       bool
	askAt        time.Time
	answer       *kafka.Topic
	missingSince time.Time
	used         bool // since the last tidy

	sticky      int32
	stickyCount int
}

func (c *Core) destinationOf(o *output) *destination {
	d := c.destinations[o.Record.Topic]
	if d == nil {
		d = &destination{topic: o.Record.Topic}
		c.destinations[d.topic] = d
	}
	d.used = true
	return d
}

func (c *Core) place(d *destination, o *output) {
	switch {
	case !d.ready:
		d.unplaced.outputs = append(d.unplaced.outputs, o)
		c.refresh(d)
	case c.txn != nil:
		c.confirm(o) // It gets its lane when its entry enters.
	default:
		c.push(d.laneFor(o), o)
	}
}

func (d *destination) laneFor(o *output) *lane {
	count := int32(len(d.lanes))
	if o.Record.Key != nil {
		return d.lanes[o.hash%uint32(count)]
	}
	if d.stickyCount += o.bytes + 1; d.stickyCount > stickyBytes {
		d.sticky, d.stickyCount = (d.sticky+1)%count, 0
	}
	return d.lanes[d.sticky]
}

// refresh has the destination looked up.
func (c *Core) refresh(d *destination) {
	if d.stale = true; !d.listed {
		d.listed = true
		c.unresolved = append(c.unresolved, d)
	}
}

// Resolved takes the answer to a lookup.
func (c *Core) Resolved(answer kafka.Topic) {
	c.now = c.cfg.Now()
	d := c.destinations[answer.Name]
	d.asking, d.stale, d.askAt = false, false, c.now.Add(lookupInterval)
	changed := errors.Is(answer.Err, handlers.ErrUnknownTopic) || (answer.Err == nil && int(answer.Partitions) != len(d.lanes))
	if !d.ready || changed {
		d.ready, d.answer = false, &answer
	}
}

func (c *Core) stepDestinations() {
	for _, d := range c.unresolved {
		c.stepDestination(d)
	}
	c.unresolved = slices.DeleteFunc(c.unresolved, func(d *destination) bool {
		d.listed = d.asking || d.answer != nil || len(d.unplaced.outputs) > 0 || (d.ready && d.stale)
		return !d.listed
	})
}

func (c *Core) stepDestination(d *destination) {
	q := &d.unplaced
	if !d.ready {
		if q.busy > 0 || slices.ContainsFunc(d.lanes, func(l *lane) bool { return l.busy > 0 || (l.fixed && len(l.outputs) > 0) }) {
			return
		}
		d.gather()
		if answer := d.answer; answer != nil {
			d.answer = nil
			c.accept(d, answer)
		}
	}
	due := d.askAt
	if len(q.outputs) > 0 && q.dueAt().After(due) {
		due = q.dueAt()
	}
	if wanted := len(q.outputs) > 0 || (d.ready && d.stale); wanted && !d.asking && q.busy == 0 && c.reached(due) {
		d.asking = true
		c.effects.Lookups = append(c.effects.Lookups, d.topic)
	}
}

// gather takes back the outputs of idle lanes.
func (d *destination) gather() {
	if len(d.lanes) == 0 {
		return
	}
	var older []*output
	for _, l := range d.lanes {
		older = append(older, l.outputs...)
		l.replace(nil)
		l.cause = nil
		d.unplaced.unsure = d.unplaced.unsure || l.unsure
	}
	d.lanes = nil
	d.unplaced.replace(append(older, d.unplaced.outputs...))
}

// accept acts on the answer about a destination that is not ready.
func (c *Core) accept(d *destination, answer *kafka.Topic) {
	q, err := &d.unplaced, answer.Err
	if err == nil {
		c.openLanes(d, answer.Partitions)
		return
	}
	if errors.Is(err, handlers.ErrUnknownTopic) {
		if d.missingSince.IsZero() {
			d.missingSince = c.now
		}
		if c.now.Sub(d.missingSince) < missingGrace {
			d.askAt = c.now.Add(missingGrace / 4)
			return
		}
	}
	if len(q.outputs) == 0 {
		return
	}
	if q.outputs[0].Node.Kind == graph.To && errors.Is(err, handlers.ErrUnknownTopic) {
		err = handlers.Fatal(errinfo.Plain(fmt.Errorf("%w; create it, and restart the stream", err)))
	}
	if f := c.refused(q, err); f != nil {
		c.blame(q, len(q.outputs), f)
	}
}

func (c *Core) openLanes(d *destination, count int32) {
	d.ready, d.missingSince, d.sticky = true, time.Time{}, c.rand.Int32N(count)
	d.lanes = make([]*lane, count)
	for i := range d.lanes {
		d.lanes[i] = c.newLane(d, kafka.Partition{Topic: d.topic, Number: int32(i)})
		d.lanes[i].unsure = d.unplaced.unsure
	}
	waiting := d.unplaced.outputs
	d.unplaced = queue{}
	for _, o := range waiting {
		c.place(d, o)
	}
}

// tidyDestinations forgets those that have gone unused, and has the rest checked for new partitions.
func (c *Core) tidyDestinations() {
	for _, topic := range slices.Sorted(maps.Keys(c.destinations)) {
		d := c.destinations[topic]
		if !d.used && !d.listed && !slices.ContainsFunc(d.lanes, func(l *lane) bool { return l.listed }) {
			delete(c.destinations, topic)
		} else if d.used = false; d.ready {
			c.refresh(d)
			c.wake(c.now)
		}
	}
}
