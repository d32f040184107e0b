package engine

import (
	"cmp"
	"container/heap"
	"time"
)

// lineHeap orders lines by when their next entry is due, and then by its arrival.
type lineHeap []turn

// turn repeats what a line is ordered by, since following four pointers for each comparison is slow.
type turn struct {
	due     time.Time
	arrival uint64
	line    *line
}

func turnOf(l *line) turn {
	first := l.entries[l.released]
	return turn{due: first.trouble.dueAt(), arrival: first.arrival, line: l}
}

// reorder is for when a due time has changed.
func (h *lineHeap) reorder() {
	for i, t := range *h {
		(*h)[i] = turnOf(t.line)
	}
	heap.Init(h)
}

func (h *lineHeap) Len() int      { return len(*h) }
func (h *lineHeap) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *lineHeap) Push(l any)    { *h = append(*h, turnOf(l.(*line))) }

func (h *lineHeap) Less(i, j int) bool {
	a, b := &(*h)[i], &(*h)[j]
	return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.arrival, b.arrival)) < 0
}

func (h *lineHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last].line
	(*h)[last], *h = turn{}, (*h)[:last]
	return l
}
