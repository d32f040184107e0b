// Package record holds the raw Kafka record: bytes, headers and origin.
// It knows no Kafka client, and never confuses null with empty.
package record

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
)

// NoType is the message type of a record that declares none.
const NoType = "N/A"

// Record is a Kafka record as it is on the wire.
type Record struct {
	_ struct{} // Literals must name their fields, so that more can be added.

	Topic     string
	Partition int32
	Offset    int64

	// Key and Value are nil when null, and non-nil when empty.
	Key, Value []byte
	Headers    Headers
	Timestamp  time.Time
}

// Origin is the place of a record in Kafka. It will never gain a field.
type Origin struct {
	Topic     string
	Partition int32
	Offset    int64
}

// String returns the origin as topic[partition]@offset.
func (o Origin) String() string {
	return o.Topic + "[" + strconv.Itoa(int(o.Partition)) + "]@" + strconv.FormatInt(o.Offset, 10)
}

// Origin returns the record's place.
func (r Record) Origin() Origin {
	return Origin{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
}

// Size returns the number of bytes in the key, the value and the headers.
func (r Record) Size() int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers.list() {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// Clone returns a record that shares no memory with r.
func (r Record) Clone() Record {
	r.Key, r.Value = clone(r.Key), clone(r.Value)
	if list := r.Headers.list(); list != nil {
		own := make([]zerocopy.Header, len(list))
		for i, h := range list {
			own[i] = zerocopy.Header{Key: strings.Clone(h.Key), Value: clone(h.Value)}
		}
		r.Headers = wrap(own)
	}
	return r
}

// clone keeps nil and empty apart. Unlike bytes.Clone's, its empty result pins no buffer.
func clone(b []byte) []byte {
	if b != nil && len(b) == 0 {
		return []byte{}
	}
	return bytes.Clone(b)
}
