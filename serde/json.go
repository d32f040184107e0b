package serde

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/handlers"
)

// JSON reads and writes T as encoding/json does, and loses nothing silently: invalid UTF-8 is refused,
// and a number decoded into an interface becomes a json.Number, not a rounded float64.
// Nesting is limited to 10,000 levels.
//
// JSON[json.RawMessage] checks that a value is JSON, and passes it on byte for byte.
func JSON[T any]() Serde[T] {
	if raw, ok := rawJSON().(Serde[T]); ok {
		return raw
	}
	return &basic[T]{decode: jsonDecoder[T](), encode: jsonEncoder[T]()}
}

func jsonDecoder[T any]() func([]byte) (T, error) {
	unmarshal := json.Unmarshal
	if holdsInterface(reflect.TypeFor[T](), map[reflect.Type]bool{}) {
		unmarshal = unmarshalKeepingNumbers
	} else if read := readerFor(reflect.TypeFor[T](), nil); read != nil {
		unmarshal, values := read.unmarshal, new(scratch[T])
		return func(data []byte) (T, error) {
			value := values.take()
			defer values.give(value)
			err := decodeJSON(data, value, unmarshal)
			return *value, err
		}
	}
	return func(data []byte) (T, error) {
		var value T
		err := decodeJSON(data, &value, unmarshal)
		return value, err
	}
}

func jsonEncoder[T any]() func(T) ([]byte, error) {
	write, values := writerFor(reflect.TypeFor[T](), nil), new(scratch[T])
	return func(value T) ([]byte, error) {
		if write != nil {
			own := values.take()
			defer values.give(own)
			*own = value
			if data, ok := write.marshal(own); ok {
				return data, nil
			}
		}
		data, err := json.Marshal(value)
		return data, blameRecord(err)
	}
}

func rawJSON() Serde[json.RawMessage] {
	checked := func(data []byte) ([]byte, error) {
		if json.Valid(data) && utf8.Valid(data) {
			return bytes.Clone(data), nil
		}
		return nil, decodeJSON(data, new(json.RawMessage), json.Unmarshal)
	}
	return &basic[json.RawMessage]{
		decode: func(data []byte) (json.RawMessage, error) { return checked(data) },
		encode: func(value json.RawMessage) ([]byte, error) { return checked(value) },
	}
}

func decodeJSON(data []byte, into any, unmarshal func([]byte, any) error) error {
	if !utf8.Valid(data) {
		return malformed("JSON must be UTF-8")
	}
	if err := unmarshal(data, into); err != nil {
		return blameRecord(fmt.Errorf("%w: %w", ErrMalformed, err))
	}
	return nil
}

// blameRecord marks err as the record's fault, unless a type's own JSON methods marked it otherwise.
func blameRecord(err error) error {
	if handlers.ClassOf(err) != handlers.ClassUnknown {
		return err
	}
	return handlers.BadRecord(err)
}

func unmarshalKeepingNumbers(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("data follows the JSON value")
	}
	return nil
}

// holdsInterface tells the types that need the slower decoder from those that do not.
func holdsInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		return true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsInterface(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if holdsInterface(field.Type, seen) {
				return true
			}
		}
	}
	return false
}
