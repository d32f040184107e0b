package registry

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-streams/spillway/handlers"
)

// cache remembers answers until it is full, and refusals for a short time. Callers that miss the
// same key share one look-up.
type cache[K comparable, V any] struct {
	client *Client
	// recent has answers by their callers' hints. Even a shared lock would have every core write to
	// one cache line, twice for each record.
	recent [256]atomic.Pointer[entry[K, V]]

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

// peek is the hot path. It spares its caller the closure that get needs. hint is any cheap hash of key.
func (c *cache[K, V]) peek(key K, hint uint8) (value V, found bool) {
	e := c.recent[hint].Load()
	if e != nil && e.key == key && !e.dropped.Load() {
		e.touch()
		return e.value, true
	}
	c.mu.RLock()
	e = c.answers.get(key)
	c.mu.RUnlock()
	if e == nil {
		return value, false
	}
	c.recent[hint].Store(e)
	return e.value, true
}

// get returns what is known of key, or waits for load. The load belongs to the client and not to
// ctx: a caller that gives up leaves it running for the others.
func (c *cache[K, V]) get(ctx context.Context, key K, load func(context.Context) (V, error)) (value V, err error) {
	now := c.client.config.Now()
	c.mu.Lock()
	if known := c.answers.get(key); known != nil {
		c.mu.Unlock()
		return known.value, nil
	}
	if refused := c.refusals.get(key); refused != nil && now.Before(refused.value.until) {
		c.mu.Unlock()
		return value, refused.value.err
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
