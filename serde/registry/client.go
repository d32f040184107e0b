// Package registry reads and writes Avro, Protobuf and JSON Schema data that a Confluent-compatible
// Schema Registry describes.
//
// [Values] and [AvroValues] give a [Value], which carries its writer's schema, so a topic of many
// types can pass through a topology. [AvroOf], [ProtobufOf] and [JSONOf] give one Go type.
//
// A registry that is down is never taken for a bad record, nor a bad record for a registry that is
// down. Nothing is fetched from anywhere but the registry, whatever a schema refers to.
package registry

import (
	"context"
	"sync"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

var (
	errClosed   = handlers.Fatal(explain(ErrMisconfigured, nil, "its client is closed"))
	errNoClient = handlers.Fatal(explain(ErrMisconfigured, nil, "a serde was given a nil client"))
)

// Client talks to one registry, and caches its answers. Share it between serdes and goroutines.
type Client struct {
	config Config
	limits codec.Limits
	rest   *rest

	schemas  *cache[schemaKey, *Schema]
	versions *cache[subjectVersion, *document]
	ids      *cache[registration, framing]

	// mu orders each new look-up before Close, or after it.
	mu      sync.Mutex
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// NewClient checks config, and reports every mistake in it. It does not contact the registry, so
// an app can start during an outage.
func NewClient(config Config) (*Client, error) {
	config = config.withDefaults()
	urls, err := config.check()
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, limits: codec.Limits{Depth: config.MaxDepth, Values: config.MaxValues}}
	if c.rest, err = newREST(config, urls); err != nil {
		return nil, err
	}
	c.schemas = newCache[schemaKey, *Schema](c, config.CacheSize)
	c.versions = newCache[subjectVersion, *document](c, config.CacheSize)
	c.ids = newCache[registration, framing](c, max(config.CacheSize, 10*config.CacheSize))
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// Close ends the look-ups under way and closes idle connections. Later look-ups fail.
func (c *Client) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.running.Wait()
	if c.rest.own != nil {
		c.rest.own.CloseIdleConnections()
	}
}

// spawn runs work on a context that has the values of ctx, and ends only with the client.
// It returns false if the client is closed.
func (c *Client) spawn(ctx context.Context, work func(context.Context)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return false
	}
	c.running.Go(func() {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(c.life, cancel)()
		work(ctx)
	})
	return true
}
