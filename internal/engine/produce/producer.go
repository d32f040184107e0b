package produce

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine/policy"
	"github.com/spillway-streams/spillway/internal/kafka"
)

const (
	// missingGrace lets a topic that was just created reach every broker's metadata.
	// It is waited once for a topic, not once for each record.
	missingGrace   = time.Second
	lookupInterval = 100 * time.Millisecond
	// stickyBytes is how much goes to one partition before outputs that are spread move to the next.
	stickyBytes = 16 << 10
)

// Producer holds the queues of all the topics that one stream writes to.
type Producer[T Item] struct {
	clock *policy.Clock
	rand  *rand.Rand
	// ready is given each output once its topic's partitions are known. failed is told when they cannot be.
	ready  func(*Topic[T], T)
	failed func(*Queue[T], error)

	topics map[string]*Topic[T]
	// unresolved lists the topics that want a look-up, and active the partition queues that have outputs.
	unresolved []*Topic[T]
	active     []*PartitionQueue[T]
}

// Topic is a topic that the stream writes to.
type Topic[T Item] struct {
	// While the topic is Ready, its outputs are in partitions. Otherwise new ones are in waiting, and those
	// in partitions join them once nothing is in flight. So a key's outputs are never in two partitions' queues.
	Ready      bool
	partitions []*PartitionQueue[T]
	waiting    Queue[T]

	producer            *Producer[T]
	name                string
	unresolved          bool // It is in Producer.unresolved.
	stale, asking, used bool
	askAt, missingSince time.Time
	answer              *kafka.Topic
	sticky, stickyBytes int
}

// NewProducer returns a producer with no topics. It calls ready and failed only from Add and LookUps.
func NewProducer[T Item](clock *policy.Clock, seed uint64, ready func(*Topic[T], T), failed func(*Queue[T], error)) *Producer[T] {
	return &Producer[T]{clock: clock, rand: rand.New(rand.NewPCG(seed, 0)), ready: ready, failed: failed, topics: map[string]*Topic[T]{}}
}

// Topic returns the topic of that name.
func (p *Producer[T]) Topic(name string) *Topic[T] {
	t := p.topics[name]
	if t == nil {
		t = &Topic[T]{producer: p, name: name}
		p.topics[name] = t
	}
	t.used = true
	return t
}

// Add passes an output to ready, at once or after a look-up of its topic.
func (p *Producer[T]) Add(item T) {
	if t := p.Topic(item.Base().Record.Topic); t.Ready {
		p.ready(t, item)
	} else {
		t.waiting.Items = append(t.waiting.Items, item)
		t.refresh()
	}
}

// Push puts an output in the queue of its partition, and returns that partition. The topic must be Ready.
func (t *Topic[T]) Push(item T) int32 {
	o := item.Base()
	number := int(o.Hash % uint32(len(t.partitions)))
	if o.Spread {
		t.stickyBytes += o.Size + 1
		if t.stickyBytes > stickyBytes {
			t.sticky, t.stickyBytes = (t.sticky+1)%len(t.partitions), 0
		}
		number = t.sticky
	}
	q := t.partitions[number]
	q.Items = append(q.Items, item)
	if !q.active {
		q.active = true
		t.producer.active = append(t.producer.active, q)
	}
	return int32(number)
}

// Active returns the partition queues that have outputs.
func (p *Producer[T]) Active() []*PartitionQueue[T] {
	p.active = slices.DeleteFunc(p.active, func(q *PartitionQueue[T]) bool {
		q.active = len(q.Items) > 0
		return !q.active
	})
	return p.active
}

// Queues yields every queue that may have outputs.
func (p *Producer[T]) Queues(yield func(*Queue[T]) bool) {
	for _, t := range p.unresolved {
		if !yield(&t.waiting) {
			return
		}
	}
	for _, q := range p.active {
		if !yield(&q.Queue) {
			return
		}
	}
}

// refresh has the topic looked up.
func (t *Topic[T]) refresh() {
	t.stale = true
	if !t.unresolved {
		t.unresolved = true
		t.producer.unresolved = append(t.producer.unresolved, t)
	}
}

// Resolved takes the answer to a look-up.
func (p *Producer[T]) Resolved(answer kafka.Topic) {
	t := p.topics[answer.Name]
	t.asking, t.stale, t.askAt = false, false, p.clock.Now.Add(lookupInterval)
	changed := errors.Is(answer.Err, handlers.ErrUnknownTopic) || (answer.Err == nil && int(answer.Partitions) != len(t.partitions))
	if !t.Ready || changed {
		t.Ready, t.answer = false, &answer
	}
}

// LookUps acts on the answers that have come, and returns the topics to ask the cluster about now.
func (p *Producer[T]) LookUps() (names []string) {
	for _, t := range p.unresolved {
		if !t.Ready && !t.applyAnswer() {
			continue
		}
		if t.wantsLookUp() && !t.asking && t.waiting.Busy == 0 && p.clock.CheckDue(t.waiting.DueAt()) && p.clock.CheckDue(t.askAt) {
			t.asking = true
			names = append(names, t.name)
		}
	}
	p.unresolved = slices.DeleteFunc(p.unresolved, func(t *Topic[T]) bool {
		t.unresolved = t.asking || t.answer != nil || t.wantsLookUp()
		return !t.unresolved
	})
	return names
}

func (t *Topic[T]) wantsLookUp() bool { return len(t.waiting.Items) > 0 || (t.Ready && t.stale) }

// applyAnswer takes the outputs back from the partitions of a topic that is not ready, and acts on
// the latest answer about it. It reports false if that must wait for a write in progress.
func (t *Topic[T]) applyAnswer() bool {
	if t.waiting.Busy > 0 || slices.ContainsFunc(t.partitions, func(q *PartitionQueue[T]) bool { return q.Busy > 0 || q.Pinned() }) {
		return false
	}
	for _, q := range t.partitions {
		t.waiting.Items = slices.Insert(t.waiting.Items, 0, q.Items...)
		q.Clear()
	}
	answer, now := t.answer, t.producer.clock.Now
	t.partitions, t.answer = nil, nil
	if answer == nil {
		return true
	}
	missing := errors.Is(answer.Err, handlers.ErrUnknownTopic)
	if missing && t.missingSince.IsZero() {
		t.missingSince = now
	}
	switch {
	case answer.Err == nil:
		t.open(int(answer.Partitions))
	case missing && now.Sub(t.missingSince) < missingGrace:
		t.askAt = now.Add(missingGrace / 4)
	case len(t.waiting.Items) > 0:
		t.producer.failed(&t.waiting, answer.Err)
	}
	return true
}

func (t *Topic[T]) open(partitions int) {
	t.Ready, t.missingSince, t.sticky = true, time.Time{}, t.producer.rand.IntN(partitions)
	for number := range int32(partitions) {
		q := &PartitionQueue[T]{topic: t}
		q.batch = Batch{To: kafka.Partition{Topic: t.name, Number: number}, queue: q}
		t.partitions = append(t.partitions, q)
	}
	waiting := t.waiting.Items
	t.waiting = Queue[T]{}
	for _, item := range waiting {
		t.producer.ready(t, item)
	}
}

// Tidy forgets the topics that have gone unused since the last call, and has the rest checked for new partitions.
func (p *Producer[T]) Tidy() {
	for _, name := range slices.Sorted(maps.Keys(p.topics)) {
		t := p.topics[name]
		if !t.used && !t.unresolved && !slices.ContainsFunc(t.partitions, func(q *PartitionQueue[T]) bool { return q.active }) {
			delete(p.topics, name)
		} else if t.Ready {
			t.refresh()
		}
		t.used = false
	}
}
