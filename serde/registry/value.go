package registry

import (
	"bytes"

	"github.com/twmb/avro"

	"github.com/spillway-streams/spillway/internal/base/datum"
	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

var errZeroValue = codec.Refuse(ErrInvalidValue, "it is the zero registry.Value, which has no schema")

// Value is a payload with the schema that wrote it. The payload has been checked, but is decoded
// only when asked, and is written on byte for byte. A Value never changes: With makes another.
//
// The zero Value, which a tombstone has, has no schema and cannot be encoded.
type Value struct {
	carrier
	schema  *Schema
	kind    codec.Type
	payload []byte
	// lenient is set if the value was read without validation, and so is changed without it.
	lenient bool
	// made is set if this process encoded the payload, and so nothing in it has been encrypted.
	made bool
}

// carrier lets a table read a Value by its schema.
type carrier = datum.Carrier

func newValue(schema *Schema, kind codec.Type) Value {
	return Value{carrier: datum.Carry(kind), schema: schema, kind: kind}
}

// Schema returns the writer's schema. It is nil for the zero Value.
func (v Value) Schema() *Schema { return v.schema }

// Name returns the full name of the value's Avro type or Protobuf message, or its JSON schema's title.
// An Avro type with no name has its kind's, such as "string".
func (v Value) Name() string {
	if v.kind == nil {
		return ""
	}
	return v.kind.Name()
}

// Payload returns a copy of the encoded data, without its framing.
func (v Value) Payload() []byte { return bytes.Clone(v.payload) }

// Frame returns the value in the prefix form, with a schema id of the caller's choice.
func (v Value) Frame(id int) []byte {
	if v.kind == nil {
		return nil
	}
	return codec.Frame(int32(id), v.kind.Indexes(), v.payload)
}

// Data decodes the payload. Each call returns new data, which the caller may change.
//
// Protobuf gives a proto.Message. JSON gives what encoding/json does, with json.Number for numbers.
// Avro gives nil, bool, int32, int64, float32, float64, string, []byte, []any, and map[string]any
// for records and maps. Its dates and timestamps are time.Time in UTC, times of day time.Duration,
// decimals *big.Rat, fixed UUIDs [16]byte and durations avro.Duration. A union of null and one
// type is nil or that type; within a wider union, a value is a map from its branch's name to it.
func (v Value) Data() (any, error) {
	if v.kind == nil {
		return nil, errZeroValue
	}
	return v.kind.Data(v.payload)
}

// With encodes other data as the same type of the same schema.
func (v Value) With(data any) (Value, error) {
	if v.kind == nil {
		return Value{}, errZeroValue
	}
	var err error
	v.made = true
	if v.payload, err = v.kind.Encode(data); err == nil {
		err = v.validate()
	}
	if err != nil {
		return Value{}, err
	}
	return v, nil
}

// validate applies a JSON schema. The other formats cannot encode what their schema forbids.
func (v Value) validate() error {
	if schema, ok := v.kind.(*codec.JSONSchema); ok && !v.lenient {
		return schema.Validate(v.payload)
	}
	return nil
}

// MarshalJSON shows the payload as JSON, whatever its format. Avro's fields keep their order, its
// unions are bare, its times RFC 3339, its decimals exact numbers and its bytes base64.
// Protobuf has its standard mapping, with the schema's field names. The zero Value is null.
func (v Value) MarshalJSON() ([]byte, error) {
	if v.kind == nil {
		return []byte("null"), nil
	}
	return v.kind.JSON(v.payload)
}

// AvroType returns the writer's schema for Data, with logical types, and references inlined. It is
// nil unless the value is Avro. Values of one cached schema share the pointer, so it can key a cache.
func (v Value) AvroType() *avro.Schema {
	t, ok := v.kind.(*codec.AvroType)
	if !ok {
		return nil
	}
	writer, _ := t.Writer() // Data reports the error.
	return writer
}
