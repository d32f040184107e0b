package serde

import (
	"context"
	"encoding/binary"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
)

// basic is a serde that needs nothing but the data.
type basic[T any] struct {
	zerocopy.Reader
	decode func([]byte) (T, error)
	encode func(T) ([]byte, error)
}

func (b *basic[T]) Decode(_ context.Context, _ Field, data []byte) (T, error) { return b.decode(data) }

func (b *basic[T]) Encode(_ context.Context, _ Field, value T) ([]byte, error) {
	return b.encode(value)
}

// Bytes passes bytes through as copies, so a callback may change or reuse them.
func Bytes() Serde[[]byte] {
	own := func(data []byte) ([]byte, error) { return append(make([]byte, 0, len(data)), data...), nil }
	return &basic[[]byte]{decode: own, encode: own}
}

// View passes bytes through without copying. It is faster than Bytes, and trusts you: a callback
// that changes the bytes corrupts the record's retries and its letter, and one that keeps them
// keeps a whole fetch in memory.
func View() Serde[[]byte] {
	// The capacity is clipped so that an append cannot run into the next record of the fetch.
	same := func(data []byte) ([]byte, error) { return data[:len(data):len(data)], nil }
	return &basic[[]byte]{decode: same, encode: same}
}

// String passes bytes through as a string. It does not check that they are UTF-8.
func String() Serde[string] {
	return &basic[string]{
		decode: func(data []byte) (string, error) { return string(data), nil },
		encode: func(value string) ([]byte, error) { return []byte(value), nil },
	}
}

// Int16 is Java's ShortSerde: two bytes, big-endian.
func Int16() Serde[int16] { return integer[int16](2) }

// Int32 is Java's IntegerSerde: four bytes, big-endian.
func Int32() Serde[int32] { return integer[int32](4) }

// Int64 is Java's LongSerde: eight bytes, big-endian.
func Int64() Serde[int64] { return integer[int64](8) }

func integer[T int16 | int32 | int64](size int) Serde[T] {
	return &basic[T]{
		decode: func(data []byte) (T, error) {
			if len(data) != size {
				return 0, malformed("an int%d has %d bytes, not %d", size*8, size, len(data))
			}
			var wide [8]byte
			copy(wide[8-size:], data)
			return T(binary.BigEndian.Uint64(wide[:])), nil
		},
		encode: func(value T) ([]byte, error) {
			return binary.BigEndian.AppendUint64(nil, uint64(value))[8-size:], nil
		},
	}
}
