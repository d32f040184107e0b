package rows

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"math"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
)

func supported(t iceberg.Type) bool {
	switch t.(type) {
	case iceberg.VariantType, iceberg.GeometryType, iceberg.GeographyType, iceberg.UnknownType:
		return false
	}
	return true
}

// defaultOf returns a field's write default, which the table's metadata holds as JSON.
func defaultOf(field iceberg.NestedField) *node {
	var d Document
	if field.WriteDefault == nil || d.walkAny("", field.WriteDefault, 0) != nil || len(d.nodes) > 1 {
		return nil
	}
	n := &d.nodes[0]
	switch field.Type.(type) {
	case iceberg.BinaryType, iceberg.FixedType:
		if data, err := hex.DecodeString(n.text); n.kind == kindText && err == nil {
			n.kind, n.text = kindBytes, string(data)
		}
	case iceberg.NestedType:
		return nil
	}
	return n
}

func mismatch(n *node, typeName string) *Error {
	return refuse("%s does not fit a column of type %s", kindNames[n.kind], typeName)
}

func (n *node) numeric() bool {
	return n.kind == kindInt || n.kind == kindNumber || n.kind == kindFloat
}

func appendText(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

// appendScalar encodes n, which is not null, as type t. Types that can be widened encode alike:
// a varint for every integer and time, 8 bytes for a float, 16 for a decimal, else a length and bytes.
func (o *Options) appendScalar(to []byte, t iceberg.Type, n *node) ([]byte, *Error) {
	switch t := t.(type) {
	case iceberg.StringType:
		if n.kind == kindBytes && !utf8.ValidString(n.text) {
			return to, refuse("its bytes are not UTF-8, which a column of type string needs")
		}
		if n.kind == kindText || n.kind == kindBytes {
			return appendText(to, n.text), nil
		}
	case iceberg.Int64Type, iceberg.Int32Type:
		if n.kind == kindDuration || n.numeric() {
			return appendInteger(to, t, n)
		}
	case iceberg.Float64Type, iceberg.Float32Type:
		if n.numeric() {
			return appendFloat(to, t, n)
		}
	case iceberg.BooleanType:
		if n.kind == kindBool {
			return binary.AppendVarint(to, n.num), nil
		}
	case iceberg.DecimalType:
		if n.kind == kindText && isNumber(n.text) {
			return appendDecimal(to, t, parseExact(n.text))
		}
		if e, ok := exactOf(n); ok {
			return appendDecimal(to, t, e)
		}
	case iceberg.BinaryType, iceberg.FixedType, iceberg.UUIDType:
		if n.kind == kindText || n.kind == kindBytes {
			return appendBytes(to, t, n)
		}
	case iceberg.DateType, iceberg.TimeType,
		iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		value, err := o.temporal(t, n)
		return binary.AppendVarint(to, value), err
	default:
		return to, refuse("a column of type %s cannot be written", t)
	}
	return to, mismatch(n, t.String())
}

func needsWider(t, wider iceberg.Type) *Error {
	err := refuse("its number needs a column of type %s, not %s", wider, t)
	err.Evolvable, err.wider = true, wider
	return err
}

func appendInteger(to []byte, t iceberg.Type, n *node) ([]byte, *Error) {
	value, ok := n.num, true
	if n.kind != kindDuration {
		value, ok = integerOf(n)
	}
	if !ok {
		return to, refuse("its number has a fraction or is too large for a column of type %s", t)
	}
	if _, narrow := t.(iceberg.Int32Type); narrow && int64(int32(value)) != value {
		return to, needsWider(t, iceberg.PrimitiveTypes.Int64)
	}
	return binary.AppendVarint(to, value), nil
}

func appendFloat(to []byte, t iceberg.Type, n *node) ([]byte, *Error) {
	_, narrow := t.(iceberg.Float32Type)
	if narrow {
		if value, ok := floatOf(n, 32); ok {
			return binary.LittleEndian.AppendUint64(to, math.Float64bits(value)), nil
		}
	}
	value, ok := floatOf(n, 64)
	switch {
	case !ok:
		return to, refuse("a column of type %s would round its number", t)
	case narrow:
		return to, needsWider(t, iceberg.PrimitiveTypes.Float64)
	}
	return binary.LittleEndian.AppendUint64(to, math.Float64bits(value)), nil
}

func appendDecimal(to []byte, t iceberg.DecimalType, e exact) ([]byte, *Error) {
	switch digits := e.whole() + t.Scale(); {
	case e.scale() > t.Scale():
		return to, refuse("a column of type %s would round its number", t)
	case digits > maxPrecision:
		return to, refuse("its number is too large for a column of type %s", t)
	case digits > t.Precision():
		return to, needsWider(t, iceberg.DecimalTypeOf(digits, t.Scale()))
	}
	value := e.decimal(t.Scale())
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(to, uint64(value.HighBits())), value.LowBits()), nil
}

func appendBytes(to []byte, t iceberg.Type, n *node) ([]byte, *Error) {
	data := n.text
	_, isUUID := t.(iceberg.UUIDType)
	if n.kind == kindText && isUUID {
		id, err := uuid.Parse(n.text)
		if err != nil || len(n.text) != 36 {
			return to, refuse("its text is not a UUID")
		}
		data = string(id[:])
	} else if n.kind == kindText {
		decoded, err := base64.StdEncoding.Strict().DecodeString(n.text)
		if err != nil {
			return to, refuse("text for a column of type %s must be base64", t)
		}
		data = string(decoded)
	}
	if fixed, ok := t.(iceberg.FixedType); ok && len(data) != fixed.Len() || isUUID && len(data) != 16 {
		return to, refuse("%d bytes do not fit a column of type %s", len(data), t)
	}
	return appendText(to, data), nil
}
