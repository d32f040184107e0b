package engine

import (
	"math"
	"math/bits"
	"slices"
)

// arena recycles records, and hands them out in the order of their addresses. A stream's speed is
// bound by cache misses, and a plain free list would scatter neighbouring records over memory.
type arena struct {
	// open has the slabs that have become mostly free, oldest first. The first is being used up.
	// So a slab that a few slow records pin is used again, and one that is not takes at most four times their memory.
	open []*slab
	// era changes when records are abandoned. Older slabs are left to the garbage collector.
	era int
}

type slab struct {
	works [64]struct {
		// first is the room for the record's outputs, while there is only one.
		first [1]output
		work
	}
	// free has a bit for each record.
	free   uint64
	isOpen bool
	era    int
}

func (a *arena) take() *work {
	if len(a.open) == 0 {
		a.open = append(a.open, &slab{free: math.MaxUint64, isOpen: true, era: a.era})
	}
	s := a.open[0]
	slot := bits.TrailingZeros64(s.free)
	s.free &^= 1 << slot
	if s.free == 0 {
		s.isOpen, a.open[0], a.open = false, nil, a.open[1:]
	}
	w := &s.works[slot].work
	w.slab, w.slot, w.outputs = s, uint8(slot), s.works[slot].first[:0]
	return w
}

// give takes back a record to which nothing points any more.
func (a *arena) give(w *work) {
	s, slot := w.slab, w.slot
	clear(s.works[slot : slot+1])
	s.free |= 1 << slot
	if !s.isOpen && s.era == a.era && bits.OnesCount64(s.free) >= len(s.works)*3/4 {
		s.isOpen, a.open = true, append(a.open, s)
	}
}

// shrink lets go of the slabs that are not in use.
func (a *arena) shrink() {
	a.open = slices.DeleteFunc(a.open, func(s *slab) bool { return s.free == math.MaxUint64 })
}

// abandon is for when some works will never be given back.
func (a *arena) abandon() { *a = arena{era: a.era + 1} }
