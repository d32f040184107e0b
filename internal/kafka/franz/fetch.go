package franz

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/internal/kafka"
)

// fetching returns the defaults for a client that reads.
func (c *client) fetching() []kgo.Opt {
	size := kafka.FetchBytes(c.cfg.BufferBytes)
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(size),
		kgo.FetchMaxPartitionBytes(size / 2), // By default, this has room for a whole producer batch.
		// A partition that is resumed waits for the fetch in progress.
		kgo.FetchMaxWait(250 * time.Millisecond),
	}
}

// openConsumer makes the client that Poll reads from, with its fetches limited by their decompressed size.
func (c *client) openConsumer(required []kgo.Opt) (*kgo.Client, error) {
	// This is the user's decompressor, or the default one with the user's MaxDecompressBatchBytes.
	decompressor, _ := c.requests.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	c.limiter = newFetchLimiter(decompressor, kafka.DeliveryBytes(c.cfg.BufferBytes))
	required = append(required, kgo.WithDecompressor(c.limiter), kgo.WithHooks(c.limiter))
	return c.open(c.ctx, c.fetching(), slices.Concat(required, c.renewing(), c.recycling()))
}
