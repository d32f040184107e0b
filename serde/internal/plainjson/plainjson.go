// Package plainjson reads and writes plain Go types as JSON, faster than encoding/json does.
//
// Plain types are structs, slices, pointers, scalars and times for which encoding/json has no special rule. The package
// must never give a result that differs from that of encoding/json, so it leaves every mistake and every doubtful case to it.
package plainjson

import (
	"encoding/json"
	"reflect"
	"sync"
)

// Unmarshaler returns a function that does what json.Unmarshal does to a zero T. Its input must be valid UTF-8.
func Unmarshaler[T any]() func(data []byte) (T, error) {
	read, values := readerFor(reflect.TypeFor[T](), nil), new(scratch[T])
	if read == nil {
		return func(data []byte) (value T, err error) {
			err = json.Unmarshal(data, &value)
			return value, err
		}
	}
	return func(data []byte) (T, error) {
		value := values.take()
		defer values.give(value)
		err := read.unmarshal(data, value)
		return *value, err
	}
}

// Marshaler returns a function that gives the bytes that json.Marshal would. It reports false
// for a value that it leaves to json.Marshal, which includes any with a string that is not UTF-8.
func Marshaler[T any]() func(value T) (data []byte, ok bool) {
	write, values := writerFor(reflect.TypeFor[T](), nil), new(scratch[T])
	if write == nil {
		return func(T) ([]byte, bool) { return nil, false }
	}
	return func(value T) ([]byte, bool) {
		own := values.take()
		defer values.give(own)
		*own = value
		return write.marshal(own)
	}
}

// scratch is a pool of zero values for reflection to work on. A plain type has no method that could keep one.
type scratch[T any] struct{ pool sync.Pool }

func (s *scratch[T]) take() *T {
	if value, ok := s.pool.Get().(*T); ok {
		return value
	}
	return new(T)
}

func (s *scratch[T]) give(value *T) {
	var zero T
	*value = zero
	s.pool.Put(value)
}
