// Package tally holds one stream's figures as plain integers. The core writes them, and metrics and
// status read them from any goroutine. Counts outlive assignments and restarts, and their number is bounded.
package tally

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/names"
	"github.com/spillway-streams/spillway/internal/port"
	"github.com/spillway-streams/spillway/record"
)

// Other stands for every label past a cap.
const Other = "_OTHER"

const (
	maxErrorTypes = 50
	// MaxFailureSeries is how many failure series keep all their labels.
	MaxFailureSeries = 1000
)

// Outcome is how a record ended.
type Outcome uint8

// The outcomes, in rising order of precedence for a record with several outputs.
const (
	Filtered Outcome = iota
	Processed
	Skipped
	DeadLettered
	Outcomes = iota
)

// String returns the outcome's name in metrics.
func (o Outcome) String() string {
	return [...]string{"filtered", "processed", "skipped", "dead_lettered"}[o]
}

// Labels are what every per-record figure is counted by.
type Labels struct {
	Partition port.Partition
	Type      string
}

// Cell counts the records of one partition and message type.
type Cell struct {
	Labels
	Consumed, Returned atomic.Int64
	Ended              [Outcomes]atomic.Int64
}

// Counts is a reading of a Cell, in which Consumed is the sum of the rest.
type Counts struct {
	Labels
	Consumed, Returned, Pending int64
	Ended                       [Outcomes]int64
}

// Failure is what failed attempts are counted by.
type Failure struct {
	Labels
	Stage                            handlers.Stage
	Decision, ErrorType, Destination string
}

// Progress is the state of one assigned partition.
type Progress struct {
	Partition port.Partition
	// Committed is -1 if unknown.
	Committed, Lag  int64
	Pending, Parked int
	// Oldest is when the oldest pending record that is not parked was fetched. It is zero if there is none.
	Oldest time.Time
	Halted bool
	Cause  *handlers.Failure
}

// Stream is one stream's figures.
type Stream struct {
	Rebalances, Commits, CommitFailures, ToleranceExceeded atomic.Int64
	// RetryQueue is the number of outputs held up by a refusal or an outage.
	RetryQueue atomic.Int64

	mu                              sync.Mutex
	types, destinations, errorTypes capped
	cells                           map[Labels]*Cell
	failures                        map[Failure]int64
	progress                        []Progress
	nodes                           nodes
}

// New returns figures that tell apart at most so many message types and destinations.
func New(maxTypes, maxDestinations int) *Stream {
	return &Stream{
		types: capped{limit: maxTypes}, destinations: capped{limit: maxDestinations}, errorTypes: capped{limit: maxErrorTypes},
		cells: map[Labels]*Cell{}, failures: map[Failure]int64{},
		nodes: nodes{arrivals: map[port.Partition][]atomic.Int64{}, failures: map[int]int64{}},
	}
}

// capped admits the first labels that it sees.
type capped struct {
	limit int
	known map[string]bool
}

func (c *capped) label(text string) string {
	if text == "" || text == record.NoType {
		return text
	}
	label := names.Label(text)
	if !c.known[label] {
		if len(c.known) >= c.limit {
			return Other
		}
		if c.known == nil {
			c.known = map[string]bool{}
		}
		c.known[label] = true
	}
	return label
}

// Cell returns the counters for a partition and message type.
func (s *Stream) Cell(partition port.Partition, messageType string) *Cell {
	s.mu.Lock()
	defer s.mu.Unlock()
	labels := Labels{Partition: partition, Type: s.types.label(messageType)}
	if s.cells[labels] == nil {
		s.cells[labels] = &Cell{Labels: labels}
	}
	return s.cells[labels]
}

// Fail counts an attempt that failed in the node of that index.
func (s *Stream) Fail(f Failure, node int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes.failures[node]++
	if f.Destination != Other {
		f.Destination = s.destinations.label(f.Destination)
	}
	f.ErrorType = s.errorTypes.label(f.ErrorType)
	if s.failures[f] == 0 && len(s.failures) >= MaxFailureSeries {
		f.Type, f.ErrorType = Other, Other
		if f.Destination != "" {
			f.Destination = Other
		}
	}
	s.failures[f]++
}

// Publish replaces the progress of all partitions with a copy of progress.
func (s *Stream) Publish(progress []Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.progress)
	s.progress = append(s.progress[:0], progress...)
}

// Progress returns the assigned partitions, in order.
func (s *Stream) Progress() []Progress {
	s.mu.Lock()
	progress := slices.Clone(s.progress)
	s.mu.Unlock()
	slices.SortFunc(progress, func(a, b Progress) int {
		return cmp.Or(cmp.Compare(a.Partition.Topic, b.Partition.Topic), cmp.Compare(a.Partition.Number, b.Partition.Number))
	})
	return progress
}

// Failures returns the counts of failed attempts.
func (s *Stream) Failures() map[Failure]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.failures)
}

// Counts reads every cell.
func (s *Stream) Counts() []Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Counts, 0, len(s.cells))
	for _, cell := range s.cells {
		counts := Counts{Labels: cell.Labels, Returned: cell.Returned.Load()}
		counts.Pending = -counts.Returned
		for outcome := range cell.Ended {
			counts.Ended[outcome] = cell.Ended[outcome].Load()
			counts.Pending -= counts.Ended[outcome]
		}
		// Read last, so that a record that passes meanwhile cannot make Pending negative.
		counts.Consumed = cell.Consumed.Load()
		counts.Pending += counts.Consumed
		all = append(all, counts)
	}
	return all
}
