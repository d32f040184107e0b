package registry

import "sync/atomic"

// bounded is a map that forgets what has gone longest unused, by the second-chance rule.
// Its get writes only an atomic, so readers can share a lock.
type bounded[K comparable, V any] struct {
	limit   int
	entries map[K]*entry[K, V]
	ring    []K
	hand    int
}

// entry may be read without the map's lock: only its flags change.
type entry[K comparable, V any] struct {
	key   K
	value V
	// dropped is set once the map no longer has this entry.
	used, dropped atomic.Bool
}

func (e *entry[K, V]) touch() {
	if !e.used.Load() {
		e.used.Store(true)
	}
}

// get returns nil if key is not there.
func (b *bounded[K, V]) get(key K) *entry[K, V] {
	e := b.entries[key]
	if e != nil {
		e.touch()
	}
	return e
}

func (b *bounded[K, V]) put(key K, value V) {
	if b.entries == nil {
		b.entries = map[K]*entry[K, V]{}
	}
	if old, found := b.entries[key]; found {
		old.dropped.Store(true)
	} else if len(b.ring) < b.limit {
		b.ring = append(b.ring, key)
	} else {
		// Readers set the flags again meanwhile, so the hand goes round only once.
		for range b.ring {
			if !b.entries[b.ring[b.hand]].used.Swap(false) {
				break
			}
			b.hand = (b.hand + 1) % len(b.ring)
		}
		b.entries[b.ring[b.hand]].dropped.Store(true)
		delete(b.entries, b.ring[b.hand])
		b.ring[b.hand], b.hand = key, (b.hand+1)%len(b.ring)
	}
	b.entries[key] = &entry[K, V]{key: key, value: value}
}
