package serde

import (
	"context"
	"fmt"
	"reflect"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// GokaCodec is the shape of goka.Codec.
type GokaCodec interface {
	Encode(value any) (data []byte, err error)
	Decode(data []byte) (value any, err error)
}

// Goka uses a goka codec whose values are of type T, often a pointer. With T any, it takes whatever
// the codec gives. As in goka, the codec is called from several goroutines at once.
//
// The codec's errors are the record's fault, unless it marks them otherwise. A decoded value that is
// no T is a mistake in the program, and so fails the stream and makes no letter.
func Goka[T any](codec GokaCodec) Serde[T] {
	if codec == nil {
		return nil // which Build reports
	}
	return gokaSerde[T]{codec}
}

type gokaSerde[T any] struct{ codec GokaCodec }

func (g gokaSerde[T]) Decode(_ context.Context, _ Field, data []byte) (value T, err error) {
	decoded, err := g.codec.Decode(data)
	if err != nil {
		return value, blameRecord(err)
	}
	value, ok := decoded.(T)
	switch want := reflect.TypeFor[T](); {
	case ok:
	case decoded != nil:
		err = handlers.Fatal(errinfo.Plain(fmt.Errorf("the codec %T decodes to %T, and the stream wants %v; use serde.Goka[%[2]T]", g.codec, decoded, want)))
	case want.Kind() != reflect.Interface && want.Kind() != reflect.Pointer && want.Kind() != reflect.Map && want.Kind() != reflect.Slice:
		err = malformed("the codec %T decoded it to nil, which is no %v", g.codec, want)
	}
	return value, err
}

func (g gokaSerde[T]) Encode(_ context.Context, _ Field, value T) ([]byte, error) {
	data, err := g.codec.Encode(value)
	if err != nil {
		return nil, blameRecord(err)
	}
	// A codec may return the value's own bytes, or a buffer that it will use again.
	return append(make([]byte, 0, len(data)), data...), nil
}
