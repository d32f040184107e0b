package sarama

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchTap is a connection, above TLS, that keeps the record batches of a fetch response as the broker sent them.
//
// sarama decompresses every batch of a response at once, so 3 MiB can become gigabytes, and it has no way to ask for the
// bytes. The tap shows it each partition's first batch as one that the fetch limit cut short, at which it stops. sarama
// still sends the request, logs in again when it must, honours throttling, and counts the bytes in its metrics.
type fetchTap struct {
	net.Conn
	// armed is set during a fetch. Outside one, a Kerberos token could look like a fetch request.
	armed atomic.Bool
	// expected is the response to read next, from when a fetch request is written until it is answered.
	expected atomic.Pointer[kmsg.FetchResponse]

	// sarama's reader owns the rest until the fetch returns. unread is the part of the response that it has yet to be given.
	unread   []byte
	response *kmsg.FetchResponse
	// lengths has the true length of each first batch, by the address of its length field.
	lengths map[*[4]byte][4]byte
}

// fetchBatches sends a fetch request. wait is how long the broker may hold it.
func (c *client) fetchBatches(ctx context.Context, address string, wait time.Duration, request *sarama.FetchRequest) (*kmsg.FetchResponse, error) {
	return askConn(ctx, c.pool, address, wait, func(c *conn) (*kmsg.FetchResponse, error) {
		tap := c.tap
		tap.armed.Store(true)
		defer tap.armed.Store(false)
		if _, err := c.broker.Fetch(request); err != nil {
			return nil, err
		}
		for field, length := range tap.lengths {
			*field = length
		}
		response := tap.response
		tap.response, tap.lengths = nil, nil
		if response == nil {
			return nil, errors.New("this version of sarama sends a fetch in an unknown way; use the one in Spillway's go.mod")
		}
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
	if len(t.unread) == 0 {
		t.unread = nil // An idle connection must not keep the response in memory.
	}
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
	frame := make([]byte, len(prefix)+int(length))
	copy(frame, prefix[:])
	if _, err := io.ReadFull(t.Conn, frame[len(prefix):]); err != nil {
		return err
	}
	body := kbin.Reader{Src: frame[len(prefix):]}
	body.Int32() // sarama checks the correlation id.
	if response.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if err := response.ReadFrom(body.Src); err != nil {
		return fmt.Errorf("reading a fetch response: %w", err)
	}
	t.unread, t.response, t.lengths = frame, response, map[*[4]byte][4]byte{}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if len(partition.RecordBatches) >= lengthEnd {
				field := (*[4]byte)(partition.RecordBatches[lengthEnd-4:])
				t.lengths[field] = *field
				binary.BigEndian.PutUint32(field[:], uint32(length)) // No batch is as long as its response.
			}
		}
	}
	return nil
}
