package engine

import (
	"runtime"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/record"
)

// A stream's speed is bound by cache misses. These functions only read what the next pass will
// need. In so tight a loop the misses overlap, and in that pass they would come one by one.

// warmRun is how many records are read ahead, so that they are still in the nearest cache afterwards.
const warmRun = 32

func warmHeaders(records []record.Record) {
	var sum byte
	for i := range records {
		if list := zerocopy.Headers(records[i].Headers).List(); len(list) > 0 {
			if value := list[len(list)-1].Value; len(value) > 0 {
				sum += value[0]
			}
		}
	}
	runtime.KeepAlive(sum)
}

func warmKeys(entries []*entry) {
	var sum byte
	for _, e := range entries {
		if key := e.source.Key; len(key) > 0 {
			sum += key[0]
		}
	}
	runtime.KeepAlive(sum)
}

// warmEntries is for outputs that have been acknowledged, whose entries may end next.
func warmEntries(outputs []*output) {
	var sum uint64
	for _, o := range outputs {
		e := o.entry
		sum += e.arrival + uint64(e.held)
		if e.next != nil {
			sum += e.next.arrival
		}
		if e.prev != nil {
			sum += e.prev.arrival
		}
	}
	runtime.KeepAlive(sum)
}
