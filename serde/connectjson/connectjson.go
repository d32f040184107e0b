// Package connectjson reads and writes the JSON that Kafka Connect's JsonConverter writes with
// schemas.enable=true: an object with a "schema" and a "payload".
//
// A [Value] keeps its schema, so a table stores Connect's and Debezium's dates, times and decimals
// as what they mean. It never changes a payload.
package connectjson

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/maypok86/otter/v2"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/datum"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/serde"
)

// Value is a payload with its Connect schema. It never changes. The zero Value, which a tombstone has, is null.
type Value struct {
	carrier
	schema  *schema
	payload []byte
}

// carrier lets a table read a Value by its schema.
type carrier = datum.Carrier

// Name returns the name of the value's schema, such as "shop.public.orders.Envelope". It may be empty.
func (v Value) Name() string {
	if v.schema == nil {
		return ""
	}
	return v.schema.name
}

// Payload returns a copy of the payload's JSON, as Connect wrote it.
func (v Value) Payload() []byte {
	if v.payload == nil {
		return []byte("null")
	}
	return bytes.Clone(v.payload)
}

// MarshalJSON returns the payload.
func (v Value) MarshalJSON() ([]byte, error) { return v.Payload(), nil }

// Field returns a field of a struct with its own schema, such as the "after" of a Debezium event.
// It reports false if the schema has no such field, or the field is absent or null.
func (v Value) Field(name string) (Value, bool) {
	var fields map[string]jsontext.Value
	if v.schema == nil || v.schema.fields[name] == nil || json.Unmarshal(v.payload, &fields, asJavaReads) != nil {
		return Value{}, false
	}
	if payload := fields[name]; payload != nil && payload.Kind() != 'n' {
		return newValue(v.schema.fields[name], payload), true
	}
	return Value{}, false
}

func newValue(s *schema, payload []byte) Value {
	return Value{carrier: datum.Carry(s), schema: s, payload: payload}
}

// Jackson takes a name that is given twice and half a surrogate pair, so such a record can pass through. A table refuses it.
var asJavaReads = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// cachedSchemaBytes bounds the text of the schemas that one serde keeps parsed.
const cachedSchemaBytes = 4 << 20

// Values reads a schema and its payload, and writes them again. Anything else is serde.ErrMalformed.
func Values() serde.Serde[Value] {
	return values{otter.Must(&otter.Options[string, *schema]{
		MaximumWeight: cachedSchemaBytes,
		Weigher:       func(text string, _ *schema) uint32 { return uint32(min(len(text), cachedSchemaBytes)) },
		Executor:      func(upkeep func()) { upkeep() },
	})}
}

// values keeps schemas by their text, since every record repeats its own.
type values struct{ schemas *otter.Cache[string, *schema] }

func (s values) Decode(_ context.Context, _ serde.Field, data []byte) (Value, error) {
	if !utf8.Valid(data) {
		return Value{}, malformed("JSON must be UTF-8", nil)
	}
	var envelope map[string]jsontext.Value
	if err := json.Unmarshal(data, &envelope, asJavaReads); err != nil {
		return Value{}, malformed("it is not a JSON object", err)
	}
	text, payload := envelope["schema"], envelope["payload"]
	if len(envelope) != 2 || text == nil || payload == nil {
		return Value{}, malformed(`it needs "schema" and "payload", and no other field; with schemas.enable=false, use serde.JSON`, nil)
	}
	parsed, found := s.schemas.GetIfPresent(string(text))
	if !found {
		var err error
		if parsed, err = parseSchema(text); err != nil {
			return Value{}, malformed("its schema is not one of Connect's", err)
		}
		s.schemas.Set(string(text), parsed)
	}
	return newValue(parsed, payload), nil
}

func (values) Encode(_ context.Context, _ serde.Field, v Value) ([]byte, error) {
	if v.schema == nil {
		return nil, handlers.BadRecord(errinfo.Plain(errors.New("the zero connectjson.Value has no schema")))
	}
	return slices.Concat([]byte(`{"schema":`), v.schema.source, []byte(`,"payload":`), v.payload, []byte("}")), nil
}

// malformed joins words that may be logged to a cause, or nil, that may quote the record.
func malformed(words string, cause error) error {
	err := errinfo.Plain(fmt.Errorf("%w: %s", serde.ErrMalformed, words))
	if cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return handlers.BadRecord(err)
}
