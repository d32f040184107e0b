package sarama

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchTap is a connection, above TLS, that keeps the record batches of a fetch response as the broker sent them.
//
// sarama decompresses every batch of a response at once, so 3 MiB can become gigabytes, and it has no way to ask for the
// bytes. So the tap keeps the response, and gives sarama a copy that has no partitions. sarama still sends
// the request, logs in again when it must, and honours throttling.
type fetchTap struct {
	net.Conn
	// armed is set during a fetch. Outside one, a Kerberos token could look like a fetch request.
	armed atomic.Bool
	// expected is the response to read next, from when a fetch request is written until it is answered.
	expected atomic.Pointer[kmsg.FetchResponse]

	// sarama's reader owns the rest until the fetch returns. unread is the part of the copy that it has yet to be given.
	unread   []byte
	response *kmsg.FetchResponse
	// withheld is how much longer the response was than the copy, until sarama's metrics have been told.
	withheld atomic.Int64
}

// fetchBatches sends a fetch request. wait is how long the broker may hold it.
func (c *client) fetchBatches(ctx context.Context, address string, wait time.Duration, request *sarama.FetchRequest) (*kmsg.FetchResponse, error) {
	registry := c.config.MetricRegistry
	return askConn(ctx, c.pool, address, wait, func(c *conn) (*kmsg.FetchResponse, error) {
		tap := c.tap
		tap.armed.Store(true)
		defer tap.armed.Store(false)
		if _, err := c.broker.Fetch(request); err != nil {
			return nil, err
		}
		response := tap.response
		tap.response = nil
		if response == nil {
			return nil, errors.New("this version of sarama sends a fetch in an unknown way; use the one in Spillway's go.mod")
		}
		countFetched(registry, response)
		return response, nil
	})
}

// Write relies on sarama writing each request whole, starting with its length, key and version.
func (t *fetchTap) Write(request []byte) (int, error) {
	if t.armed.Load() && len(request) >= 8 && int16(binary.BigEndian.Uint16(request[4:])) == kmsg.Fetch.Int16() {
		t.expected.Store(&kmsg.FetchResponse{Version: int16(binary.BigEndian.Uint16(request[6:]))})
	}
	return t.Conn.Write(request)
}

func (t *fetchTap) Read(p []byte) (int, error) {
	if response := t.expected.Swap(nil); response != nil {
		if err := t.readResponse(response); err != nil {
			return 0, err
		}
	}
	if len(t.unread) == 0 {
		return t.Conn.Read(p)
	}
	count := copy(p, t.unread)
	t.unread = t.unread[count:]
	return count, nil
}

func (t *fetchTap) readResponse(response *kmsg.FetchResponse) error {
	var prefix [4]byte
	if _, err := io.ReadFull(t.Conn, prefix[:]); err != nil {
		return err
	}
	length := int32(binary.BigEndian.Uint32(prefix[:]))
	if length <= 4 || length > sarama.MaxResponseSize {
		t.unread = prefix[:] // sarama refuses it in its own words.
		return nil
	}
	frame := make([]byte, length)
	if _, err := io.ReadFull(t.Conn, frame); err != nil {
		return err
	}
	body := kbin.Reader{Src: frame}
	body.Int32() // sarama checks the correlation id.
	if response.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if err := response.ReadFrom(body.Src); err != nil {
		return fmt.Errorf("reading a fetch response: %w", err)
	}
	empty := kmsg.FetchResponse{Version: response.Version, ThrottleMillis: response.ThrottleMillis}
	t.unread = empty.AppendTo(slices.Concat(prefix[:], frame[:len(frame)-len(body.Src)]))
	shown := len(t.unread) - len(prefix)
	binary.BigEndian.PutUint32(t.unread, uint32(shown))
	t.response = response
	t.withheld.Store(int64(len(frame) - shown))
	return nil
}
