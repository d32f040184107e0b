package registry

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-streams/spillway/handlers"
)

// bounded is a map that forgets what has gone longest unused, by the second-chance rule.
// Its get writes only an atomic, so readers can share a lock.
type bounded[K comparable, V any] struct {
	limit   int
	entries map[K]*entry[V]
	ring    []K
	hand    int
}

type entry[V any] struct {
	value V
	used  atomic.Bool
}

func (b *bounded[K, V]) get(key K) (value V, found bool) {
	e, found := b.entries[key]
	if !found {
		return value, false
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e.value, true
}

func (b *bounded[K, V]) put(key K, value V) {
	if b.entries == nil {
		b.entries = map[K]*entry[V]{}
	}
	if _, found := b.entries[key]; !found && len(b.ring) < b.limit {
		b.ring = append(b.ring, key)
	} else if !found {
		for b.entries[b.ring[b.hand]].used.Swap(false) {
			b.hand = (b.hand + 1) % len(b.ring)
		}
		delete(b.entries, b.ring[b.hand])
		b.ring[b.hand], b.hand = key, (b.hand+1)%len(b.ring)
	}
	b.entries[key] = &entry[V]{value: value}
}

// cache remembers answers until it is full, and refusals for a short time. Callers that miss the
// same key share one look-up.
type cache[K comparable, V any] struct {
	client *Client

	mu      sync.RWMutex
	answers bounded[K, V]
	// refusals are kept apart, so that a flood of unknown ids cannot push out a schema in use.
	refusals bounded[K, refusal]
	flights  map[K]*flight[V]
}

type refusal struct {
	err   error
	until time.Time
}

// flight is a look-up under way. Its result is written once, before done is closed.
type flight[V any] struct {
	done  chan struct{}
	value V
	err   error
}

func newCache[K comparable, V any](client *Client, size int) *cache[K, V] {
	c := &cache[K, V]{client: client, flights: map[K]*flight[V]{}}
	c.answers.limit, c.refusals.limit = size, size
	return c
}

// peek is the hot path. It spares its caller the closure that get needs.
func (c *cache[K, V]) peek(key K) (V, bool) {
	c.mu.RLock()
	value, found := c.answers.get(key)
	c.mu.RUnlock()
	return value, found
}

// get returns what is known of key, or waits for load. The load belongs to the client and not to
// ctx: a caller that gives up leaves it running for the others.
func (c *cache[K, V]) get(ctx context.Context, key K, load func(context.Context) (V, error)) (value V, err error) {
	now := c.client.config.Now()
	c.mu.Lock()
	if value, found := c.answers.get(key); found {
		c.mu.Unlock()
		return value, nil
	}
	if refused, found := c.refusals.get(key); found && now.Before(refused.until) {
		c.mu.Unlock()
		return value, refused.err
	}
	f := c.flights[key]
	if f == nil && ctx.Err() == nil {
		f = &flight[V]{done: make(chan struct{})}
		if !c.client.spawn(ctx, func(ctx context.Context) { c.fly(ctx, key, f, load) }) {
			c.mu.Unlock()
			return value, errClosed
		}
		c.flights[key] = f
	}
	c.mu.Unlock()

	if f != nil {
		select {
		case <-f.done:
			return f.value, f.err
		case <-ctx.Done():
		}
	}
	return value, handlers.Outage(fmt.Errorf("%w: gave up waiting: %w", ErrUnavailable, ctx.Err()))
}

func (c *cache[K, V]) fly(ctx context.Context, key K, f *flight[V], load func(context.Context) (V, error)) {
	defer close(f.done)
	f.value, f.err = guarded(ctx, load)
	now := c.client.config.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.flights, key)
	if f.err == nil {
		c.answers.put(key, f.value)
	} else if handlers.ClassOf(f.err) == handlers.ClassBadRecord {
		c.refusals.put(key, refusal{err: f.err, until: now.Add(c.client.config.RefusalTTL)})
	}
}

// guarded keeps a panic in Config.Token or Config.Transport from ending the process.
func guarded[V any](ctx context.Context, load func(context.Context) (V, error)) (value V, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = handlers.Fatal(fmt.Errorf("%w while asking the schema registry: %v", handlers.ErrPanic, cause))
		}
	}()
	return load(ctx)
}
