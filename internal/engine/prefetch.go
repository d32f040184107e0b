package engine

import (
	"runtime"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/record"
)

// A stream's speed is bound by cache misses. These functions only read what the next pass will need.
// In so tight a loop the misses overlap, and in that pass they would come one by one.

// prefetchRun is how many records are read ahead, so that they are still in the nearest cache afterwards.
const prefetchRun = 32

func prefetchHeaders(records []record.Record) {
	var sum byte
	for i := range records {
		if list := zerocopy.Headers(records[i].Headers).List(); len(list) > 0 && len(list[len(list)-1].Value) > 0 {
			sum += list[len(list)-1].Value[0]
		}
	}
	runtime.KeepAlive(sum)
}

func prefetchKeys(works []*work) {
	var sum byte
	for _, w := range works {
		if len(w.source.Key) > 0 {
			sum += w.source.Key[0]
		}
	}
	runtime.KeepAlive(sum)
}

// prefetchWorks is for outputs that have been acknowledged, whose records may finish next.
func prefetchWorks(outputs []*output) {
	var sum uint64
	for _, o := range outputs {
		w := o.work
		sum += w.seq + uint64(w.slot) + uint64(w.claim.bytes) + uint64(w.size) + uint64(w.offset) + uint64(o.Size)
		if w.next != nil {
			sum += w.next.seq
		}
		if w.prev != nil {
			sum += w.prev.seq
		}
	}
	runtime.KeepAlive(sum)
}
