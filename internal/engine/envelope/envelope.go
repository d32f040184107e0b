// Package envelope is the stored form of a parked record.
//
// The key is "<topic id>:<offset>". The value is a version byte, then signed varints and byte strings
// in the order that Encode writes them. A byte string is its length, -1 for null, and its bytes.
package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spillway-streams/spillway/record"
)

const version = 1

// Envelope is a parked record and the state of its retries.
type Envelope struct {
	TopicID string
	Record  record.Record
	// Attempts is zero, and the times are too, for a record that only waits behind another.
	Attempts          int
	FirstFailure, Due time.Time
	// TraceParent is the W3C context of the record's span, if it had one.
	TraceParent string
}

// Key returns the Kafka key of the envelope for a source record.
func Key(topicID string, offset int64) []byte {
	return strconv.AppendInt([]byte(topicID+":"), offset, 10)
}

// MaxSize returns a bound on the bytes of a Kafka batch that holds only the envelope of r.
func MaxSize(r *record.Record) int { return r.Size() + 10*r.Headers.Len() + len(r.Topic) + 512 }

// Encode returns the Kafka value, which is never null.
func Encode(e *Envelope) []byte {
	r := &e.Record
	data := append(make([]byte, 0, r.Size()+len(r.Topic)+96), version)
	for _, n := range [...]int64{
		int64(r.Partition), r.Offset, r.Timestamp.UnixMilli(),
		int64(e.Attempts), millis(e.FirstFailure), millis(e.Due), int64(r.Headers.Len()),
	} {
		data = binary.AppendVarint(data, n)
	}
	for _, field := range [...][]byte{[]byte(e.TopicID), []byte(r.Topic), []byte(e.TraceParent), r.Key, r.Value} {
		data = appendBytes(data, field)
	}
	for _, h := range r.Headers.All() {
		data = appendBytes(appendBytes(data, []byte(h.Key)), h.Value)
	}
	return data
}

// millis rounds up, so that a restored retry is never early.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Add(time.Millisecond - 1).UnixMilli()
}

func appendBytes(data, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(data, -1)
	}
	return append(binary.AppendVarint(data, int64(len(field))), field...)
}

// Decode reads a Kafka value. The result shares no memory with it.
func Decode(data []byte) (Envelope, error) {
	if len(data) == 0 || data[0] != version {
		return Envelope{}, fmt.Errorf("not a parked record of version %d", version)
	}
	in := reader{rest: data[1:]}
	var e Envelope
	r := &e.Record
	r.Partition, r.Offset, r.Timestamp = int32(in.number()), in.number(), time.UnixMilli(in.number())
	e.Attempts, e.FirstFailure, e.Due = int(in.number()), in.time(), in.time()
	count := in.number()
	e.TopicID, r.Topic, e.TraceParent = string(in.bytes()), string(in.bytes()), string(in.bytes())
	r.Key, r.Value = in.bytes(), in.bytes()
	var headers []record.Header
	for ; count > 0 && !in.broken; count-- {
		headers = append(headers, record.Header{Key: string(in.bytes()), Value: in.bytes()})
	}
	if in.broken || count < 0 || len(in.rest) > 0 {
		return Envelope{}, errors.New("a parked record is damaged")
	}
	*r = r.Clone()
	r.Headers = record.NewHeaders(headers...)
	return e, nil
}

type reader struct {
	rest   []byte
	broken bool
}

func (r *reader) number() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.broken = true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) time() time.Time {
	if n := r.number(); n != 0 {
		return time.UnixMilli(n)
	}
	return time.Time{}
}

func (r *reader) bytes() []byte {
	size := r.number()
	if size < -1 || size > int64(len(r.rest)) {
		r.broken = true
	}
	if size == -1 || r.broken {
		return nil
	}
	field := r.rest[:size]
	r.rest = r.rest[size:]
	return field
}
