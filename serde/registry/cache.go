package registry

import (
	"context"
	"fmt"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/spillway-streams/spillway/handlers"
)

// cache remembers answers until it is full, and refusals for a short time. Callers that miss the
// same key share one look-up.
type cache[K comparable, V any] struct {
	client  *Client
	answers *otter.Cache[K, V]
	// refusals are kept apart, so that a flood of unknown ids cannot push out a schema in use.
	refusals *otter.Cache[K, refusal]
}

// refusal has its own deadline, because the library's expiry needs a goroutine, and a serde has no Close to end one.
type refusal struct {
	err   error
	until time.Time
}

func newCache[K comparable, V any](client *Client, size int) *cache[K, V] {
	return &cache[K, V]{client: client, answers: newBounded[K, V](size), refusals: newBounded[K, refusal](size)}
}

func newBounded[K comparable, V any](size int) *otter.Cache[K, V] {
	return otter.Must(&otter.Options[K, V]{MaximumSize: size, Logger: &otter.NoopLogger{}, Executor: func(upkeep func()) { upkeep() }})
}

// peek is the hot path. It spares its caller the closure that get needs.
func (c *cache[K, V]) peek(key K) (V, bool) { return c.answers.GetIfPresent(key) }

// get returns what is known of key, or waits for load. The load belongs to the client and not to
// ctx: a caller that gives up leaves it running for the others.
func (c *cache[K, V]) get(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	var none V
	if value, found := c.peek(key); found {
		return value, nil
	}
	if refused, found := c.refusals.GetIfPresent(key); found && c.client.config.Now().Before(refused.until) {
		return none, refused.err
	}
	var value V
	var err error
	done := make(chan struct{})
	lookUp := func(ctx context.Context) {
		defer close(done)
		value, err = c.answers.Get(ctx, key, otter.LoaderFunc[K, V](func(ctx context.Context, key K) (V, error) {
			loaded, err := guarded(ctx, load)
			if handlers.ClassOf(err) == handlers.ClassBadRecord {
				c.refusals.Set(key, refusal{err: err, until: c.client.config.Now().Add(c.client.config.RefusalTTL)})
			}
			return loaded, err
		}))
	}
	if ctx.Err() == nil && !c.client.spawn(ctx, lookUp) {
		return none, errClosed
	}
	select {
	case <-done:
		if err != nil && handlers.ClassOf(err) == handlers.ClassUnknown {
			return none, gaveUp(err) // The client was closed while this caller waited for another's look-up.
		}
		return value, err
	case <-ctx.Done():
		return none, gaveUp(ctx.Err())
	}
}

func gaveUp(cause error) error {
	return handlers.Outage(fmt.Errorf("%w: gave up waiting: %w", ErrUnavailable, cause))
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
