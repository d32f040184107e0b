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
	"github.com/spillway-streams/spillway/serde/internal/plainjson"
)

// JSON reads and writes T as encoding/json does, and loses nothing silently. Text that encoding/json would
// replace with U+FFFD is refused: bytes that are not UTF-8, and half of a surrogate pair, such as "\ud83d".
// A number decoded into an interface becomes a json.Number, not a rounded float64. A byte order mark before
// the JSON is passed over. Nesting is limited to 10,000 levels.
//
// JSON[json.RawMessage] checks that a value is JSON, and passes that JSON on byte for byte.
func JSON[T any]() Serde[T] {
	if raw, ok := rawJSON().(Serde[T]); ok {
		return raw
	}
	return &basic[T]{decode: jsonDecoder[T](), encode: jsonEncoder[T]()}
}

// byteOrderMark is what some .NET and Windows programs write before UTF-8 text.
var byteOrderMark = []byte("\ufeff")

func jsonDecoder[T any]() func([]byte) (T, error) {
	unmarshal := plainjson.Unmarshaler[T]()
	if holdsInterface(reflect.TypeFor[T](), map[reflect.Type]bool{}) {
		unmarshal = unmarshalKeepingNumbers[T]
	}
	return func(data []byte) (value T, err error) {
		data = bytes.TrimPrefix(data, byteOrderMark)
		if !utf8.Valid(data) {
			return value, malformed("JSON must be UTF-8")
		}
		value, err = unmarshal(data)
		if err != nil {
			return value, blameRecord(fmt.Errorf("%w: %w", ErrMalformed, err))
		}
		return value, checkDecodedText(data, value)
	}
}

func jsonEncoder[T any]() func(T) ([]byte, error) {
	marshalPlain := plainjson.Marshaler[T]()
	return func(value T) ([]byte, error) {
		if data, ok := marshalPlain(value); ok {
			return data, nil
		}
		boxed := any(value)
		data, err := json.Marshal(boxed)
		if err != nil {
			return nil, blameRecord(err)
		}
		if err := checkEncodedText(data, boxed); err != nil {
			return nil, err
		}
		return data, nil
	}
}

func rawJSON() Serde[json.RawMessage] {
	explain := jsonDecoder[json.RawMessage]()
	checked := func(data []byte) ([]byte, error) {
		if text := bytes.TrimPrefix(data, byteOrderMark); json.Valid(text) && utf8.Valid(text) {
			return bytes.Clone(text), nil
		}
		_, err := explain(data)
		return nil, err
	}
	return &basic[json.RawMessage]{
		decode: func(data []byte) (json.RawMessage, error) { return checked(data) },
		encode: func(value json.RawMessage) ([]byte, error) { return checked(value) },
	}
}

// blameRecord marks err as the record's fault, unless a type's own JSON methods marked it otherwise.
func blameRecord(err error) error {
	if handlers.ClassOf(err) != handlers.ClassUnknown {
		return err
	}
	return handlers.BadRecord(err)
}

func unmarshalKeepingNumbers[T any](data []byte) (value T, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return value, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return value, errors.New("data follows the JSON value")
	}
	return value, nil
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
