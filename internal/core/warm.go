package core

import "runtime"

// A stream's speed is bound by cache misses. These loops only read what the next pass will need:
// their misses overlap, where that pass would meet them one by one.

func warmKeys(entries []*entry) {
	var sum byte
	for _, e := range entries {
		if key := e.source.Key; len(key) > 0 {
			sum += key[0]
		}
	}
	runtime.KeepAlive(sum)
}

// warmEntries reads only fields that no job writes.
func warmEntries(outputs []*output) {
	var sum int64
	for _, o := range outputs {
		e := o.entry
		sum += int64(o.charge+len(o.Record.Topic)+e.size+len(e.source.Topic)+len(e.messageType)) + e.offset
	}
	runtime.KeepAlive(sum)
}
