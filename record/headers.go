package record

import (
	"bytes"
	"slices"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
)

// Header is one Kafka header. A nil Value is null. It will never gain a field.
type Header struct {
	Key   string
	Value []byte
}

// Headers is an ordered list of headers, in which a key may repeat. The zero value is empty.
//
// It is copy-on-write: Add, Set and Delete change only the variable they are called on,
// never a copy of it or the record that it came from.
type Headers zerocopy.Headers

func wrap(list []zerocopy.Header) Headers { return Headers(zerocopy.Wrap(list)) }

func (h Headers) list() []zerocopy.Header { return zerocopy.Headers(h).List() }

// NewHeaders returns headers that hold a copy of list.
func NewHeaders(list ...Header) Headers {
	own := make([]zerocopy.Header, len(list))
	for i, header := range list {
		own[i] = zerocopy.Header{Key: header.Key, Value: clone(header.Value)}
	}
	return wrap(own)
}

// Text returns a header whose value is text.
func Text(key, value string) Header { return Header{Key: key, Value: []byte(value)} }

// Len returns the number of headers.
func (h Headers) Len() int { return len(h.list()) }

// Get returns the value of the last header named key, as text. Null reads as "".
func (h Headers) Get(key string) (value string, found bool) {
	raw, found := zerocopy.Headers(h).Last(key)
	return string(raw), found
}

// Bytes returns a copy of the value of the last header named key. Null reads as nil.
func (h Headers) Bytes(key string) (value []byte, found bool) {
	raw, found := zerocopy.Headers(h).Last(key)
	return clone(raw), found
}

// All returns a copy of every header, in order.
func (h Headers) All() []Header {
	all := make([]Header, h.Len())
	for i, header := range h.list() {
		all[i] = Header{Key: header.Key, Value: clone(header.Value)}
	}
	return all
}

// Equal reports whether both hold the same headers in the same order.
func (h Headers) Equal(other Headers) bool {
	return slices.EqualFunc(h.list(), other.list(), func(a, b zerocopy.Header) bool {
		return a.Key == b.Key && bytes.Equal(a.Value, b.Value) && (a.Value == nil) == (b.Value == nil)
	})
}

// Add appends a header, and keeps any others named key.
func (h *Headers) Add(key string, value []byte) {
	*h = wrap(append(slices.Clip(h.list()), zerocopy.Header{Key: key, Value: clone(value)}))
}

// Set replaces every header named key with one at the end.
func (h *Headers) Set(key string, value []byte) {
	h.Delete(key)
	h.Add(key, value)
}

// Delete removes every header named key.
func (h *Headers) Delete(key string) {
	named := func(header zerocopy.Header) bool { return header.Key == key }
	if slices.ContainsFunc(h.list(), named) {
		*h = wrap(slices.DeleteFunc(slices.Clone(h.list()), named))
	}
}
