package franz

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// fetching sizes a fetch as a small part of the stream's buffer, since records grow when they are parsed.
func (c *client) fetching() []kgo.Opt {
	size := int32(min(max(c.cfg.BufferBytes/16, 64<<10), 16<<20))
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(size),
		kgo.FetchMaxPartitionBytes(size / 2), // By default, room for a whole batch of a producer
		// A partition that is resumed waits for the fetch in progress.
		kgo.FetchMaxWait(250 * time.Millisecond),
	}
}
