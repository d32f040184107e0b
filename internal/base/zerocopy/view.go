// Package zerocopy lets Spillway's own packages read record memory without copying it.
// What it returns must never be written to, or handed to user code.
package zerocopy

// Header is one Kafka header. A nil Value is null.
type Header struct {
	Key   string
	Value []byte
}

// Headers is the type beneath record.Headers, which converts to and from it.
type Headers struct {
	list []Header
}

// Wrap takes over list, which nobody may change afterwards.
func Wrap(list []Header) Headers { return Headers{list: list} }

// List returns the headers themselves. It is nil only for the zero value.
func (h Headers) List() []Header { return h.list }

// Last returns the value of the last header named key.
func (h Headers) Last(key string) ([]byte, bool) {
	for i := len(h.list) - 1; i >= 0; i-- {
		if h.list[i].Key == key {
			return h.list[i].Value, true
		}
	}
	return nil, false
}

// Reader is embedded by serdes that may be given the source bytes themselves.
// Every other serde decodes a copy.
type Reader struct{}

func (Reader) readsInPlace() {}

// IsReader reports whether serde embeds Reader.
func IsReader(serde any) bool {
	_, ok := serde.(interface{ readsInPlace() })
	return ok
}
