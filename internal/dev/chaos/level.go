//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/spillway-streams/spillway/internal/dev/chaos/app"
)

const (
	// goroutineSlack covers connections and partitions that a process has at its end and lacked at its start.
	goroutineSlack = 30
	// heapSlack covers buffers and queues that a backlog has grown to their limit.
	heapSlack  = 2 * app.BufferBytes
	minSamples = 4
)

// trend is one quantity over a process's life.
type trend struct{ early, peak, late int }

// trendOf compares the median of the first quarter with the least of the last. A backlog passes, and a leak does not.
func trendOf(samples []app.Sample, quantity func(app.Sample) int) trend {
	var values []int
	for _, s := range samples {
		values = append(values, quantity(s))
	}
	quarter := (len(values) + 3) / 4
	first := slices.Sorted(slices.Values(values[:quarter]))
	return trend{early: first[quarter/2], peak: slices.Max(values), late: slices.Min(values[len(values)-quarter:])}
}

// level says whether a process leaks.
type level struct{ goroutines, heap trend }

// levelOf judges a process from when it first had partitions. It returns false if that leaves too little.
func levelOf(samples []app.Sample) (level, bool) {
	first := slices.IndexFunc(samples, func(s app.Sample) bool { return s.Partitions > 0 })
	if first < 0 || len(samples)-first < minSamples {
		return level{}, false
	}
	return level{
		goroutines: trendOf(samples[first:], func(s app.Sample) int { return s.Goroutines }),
		heap:       trendOf(samples[first:], func(s app.Sample) int { return s.Heap }),
	}, true
}

func (l level) holds() bool {
	return l.goroutines.late <= l.goroutines.early+goroutineSlack && l.heap.late <= l.heap.early+heapSlack
}

func (l level) String() string {
	g, h := l.goroutines, l.heap
	return fmt.Sprintf("goroutines %d to %d (peak %d), heap %.1f to %.1f MiB (peak %.1f)", g.early, g.late, g.peak, mebibytes(h.early), mebibytes(h.late), mebibytes(h.peak))
}

func mebibytes(n int) float64 { return float64(n) / (1 << 20) }
