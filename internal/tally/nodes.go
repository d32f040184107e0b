package tally

import (
	"sync/atomic"

	"github.com/spillway-streams/spillway/internal/port"
)

// nodes counts by graph.Node.Index. Arrivals are kept by partition, so that no two jobs share a counter.
type nodes struct {
	arrivals map[port.Partition][]atomic.Int64
	failures map[int]int64
}

// Node is the figures of one node.
type Node struct {
	// Arrivals counts records that reached it, once for each attempt. Failures counts the attempts that failed in it.
	Arrivals, Failures int64
}

// Arrivals returns a partition's counter for each of so many nodes.
func (s *Stream) Arrivals(partition port.Partition, count int) []atomic.Int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes.arrivals[partition] == nil {
		s.nodes.arrivals[partition] = make([]atomic.Int64, count)
	}
	return s.nodes.arrivals[partition]
}

// Nodes returns the figures of so many nodes, in the order of graph.Stream.Nodes.
func (s *Stream) Nodes(count int) []Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Node, count)
	for i := range all {
		all[i].Failures = s.nodes.failures[i]
		for _, counters := range s.nodes.arrivals {
			all[i].Arrivals += counters[i].Load()
		}
	}
	return all
}
