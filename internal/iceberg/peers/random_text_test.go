//go:build integration

package peers

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/connectjson"
	"github.com/spillway-streams/spillway/serde/registry"
)

func marshal(t *testing.T, value any) []byte {
	text, err := json.Marshal(value)
	must(t, err)
	return text
}

// jsonScalars has the scalars that both JSON formats write alike, given their schemas in this order.
func jsonScalars(d *dice, schemas ...string) []shape[any] {
	scalars := []shape[any]{
		{"", "boolean", func() (any, any) { b := d.IntN(2) == 0; return b, b }},
		{"", "long", func() (any, any) { n := d.long(); return n, n }},
		{"", "float", func() (any, any) { f := d.float(false); return f, float64(f) }},
		{"", "double", func() (any, any) { f := d.double(false); return f, f }},
		{"", "string", func() (any, any) { text := d.text(); return text, text }},
		{"", "binary", func() (any, any) { b := d.bytes(); return b, hex.EncodeToString(b) }},
		{"", "decimal(38, 2)", func() (any, any) {
			n, b := d.decimal(38)
			return pick[any](d, b, json.Number(scaled(n, 2, 2))), scaled(n, 2, 2)
		}},
		{"", "decimal(38, 18)", func() (any, any) {
			n, b := d.decimal(20)
			scale := d.IntN(19)
			return map[string]any{"scale": scale, "value": b}, scaled(n, scale, 18)
		}},
	}
	for i := range scalars {
		scalars[i].schema = schemas[i]
	}
	return scalars
}

// jsonWrappers makes a list, a map and a value that may be null, given their schemas.
func jsonWrappers(d *dice, list, byKey, nullable string) []func(shape[any]) shape[any] {
	type s = shape[any]
	return []func(s) s{
		func(item s) s {
			return s{schema: fmt.Sprintf(list, item.schema), draw: func() (any, any) {
				items, want, _ := several(d, item)
				return append([]any{}, items...), want
			}}
		},
		func(item s) s {
			return s{schema: fmt.Sprintf(byKey, item.schema), draw: func() (any, any) {
				items, _, want := several(d, item)
				object := map[string]any{}
				for i, written := range items {
					object[strconv.Itoa(i)] = written
				}
				return object, want
			}}
		},
		func(inner s) s {
			return s{fmt.Sprintf(nullable, inner.schema[1:]), inner.column, func() (any, any) {
				if d.IntN(2) == 0 {
					return nil, nil
				}
				return inner.draw()
			}}
		},
	}
}

// jsonRecord leaves out some of the fields that are null.
func jsonRecord(d *dice, whole, one string) func([]shape[any]) shape[any] {
	return func(fields []shape[any]) shape[any] {
		var texts []string
		for i, field := range fields {
			texts = append(texts, fmt.Sprintf(one, fieldName(i), field.schema[1:]))
		}
		return shape[any]{schema: fmt.Sprintf(whole, strings.Join(texts, ",")), draw: func() (any, any) {
			written, want := each(fields)
			object := map[string]any{}
			for i, value := range written {
				if value != nil || d.IntN(2) == 0 {
					object[fieldName(i)] = value
				}
			}
			return object, want
		}}
	}
}

func jsonSchemaFormat(t *testing.T, d *dice) format[any] {
	type s = shape[any]
	scalars := append(jsonScalars(d, `{"type":"boolean"}`, `{"type":"integer"}`, `{"type":"number","connect.type":"float32"}`, `{"type":"number"}`,
		`{"type":"string"}`, `{"type":"string","contentEncoding":"base64"}`,
		`{"type":"number","title":"org.apache.kafka.connect.data.Decimal","connect.type":"bytes","connect.parameters":{"scale":"2"}}`,
		`{"type":"object","title":"io.debezium.data.VariableScaleDecimal","properties":{"scale":{"type":"integer"},"value":{"type":"string","connect.type":"bytes"}}}`),
		s{`{"enum":["S","M"]}`, "string", func() (any, any) { size := pick(d, "S", "M"); return size, size }},
		s{`{"type":"string","format":"date"}`, "date", func() (any, any) { day := isoDate(d.days()); return day, day }},
		s{`{"type":"string","format":"uuid"}`, "uuid", func() (any, any) { id := d.uuid(); return id, id }},
		s{`{"$ref":"#/definitions/at"}`, "timestamptz", func() (any, any) { _, n := d.instant(time.Microsecond); return time.UnixMicro(n).UTC(), n }},
		s{`{"type":["integer","string"]}`, "", func() (any, any) {
			if n := d.long(); d.IntN(2) == 0 {
				return n, map[string]any{"long": n, "string": nil}
			}
			return "12", map[string]any{"long": nil, "string": "12"}
		}})
	scalars[6].draw = func() (any, any) { n, _ := d.decimal(38); return json.Number(scaled(n, 2, 2)), scaled(n, 2, 2) } // Base64 is no number.
	for _, c := range connectTypes(d) {
		kind := strings.NewReplacer("int32", "integer", "int64", "integer").Replace(c.written)
		scalars = append(scalars, s{fmt.Sprintf(`{"type":%q,"title":%q}`, kind, c.name), c.column, c.draw})
	}
	return format[any]{
		scalars: scalars, record: jsonRecord(d, `{"type":"object","properties":{%s}}`, `%q:{%s`),
		wrappers: jsonWrappers(d, `{"type":"array","items":%s}`, `{"type":"object","additionalProperties":%s}`, `{"oneOf":[{"type":"null"},{%s]}`),
		values: func(root s) func(any) any {
			decode := registered(t, registry.JSONSchema, `{"definitions":{"at":{"type":"string","format":"date-time"}},`+root.schema[1:])
			return func(value any) any { return decode(marshal(t, value)) }
		},
	}
}

func connectFormat(t *testing.T, d *dice) format[any] {
	scalars := jsonScalars(d, `{"type":"boolean"}`, `{"type":"int64"}`, `{"type":"float"}`, `{"type":"double"}`, `{"type":"string"}`, `{"type":"bytes"}`,
		`{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}`,
		`{"type":"struct","name":"io.debezium.data.VariableScaleDecimal","fields":[{"field":"scale","type":"int32"},{"field":"value","type":"bytes"}]}`)
	for _, c := range connectTypes(d) {
		scalars = append(scalars, shape[any]{fmt.Sprintf(`{"type":%q,"name":%q}`, c.written, c.name), c.column, c.draw})
	}
	values := connectjson.Values()
	return format[any]{
		scalars: scalars, record: jsonRecord(d, `{"type":"struct","fields":[%s]}`, `{"field":%q,%s`),
		wrappers: jsonWrappers(d, `{"type":"array","items":%s}`, `{"type":"map","keys":{"type":"string"},"values":%s}`, `{"optional":true,%s`),
		values: func(root shape[any]) func(any) any {
			return func(payload any) any {
				value, err := values.Decode(t.Context(), serde.Field{}, fmt.Appendf(nil, `{"schema":%s,"payload":%s}`, root.schema, marshal(t, payload)))
				must(t, err)
				return value
			}
		},
	}
}

func goScalar[T any](column string, draw func() (T, any)) shape[reflect.Value] {
	return shape[reflect.Value]{reflect.TypeFor[T]().String(), column, func() (reflect.Value, any) {
		value, want := draw()
		return reflect.ValueOf(value), want
	}}
}

func goFormat(d *dice) format[reflect.Value] {
	type s = shape[reflect.Value]
	typeOf := func(of s) reflect.Type { value, _ := of.draw(); return value.Type() }
	return format[reflect.Value]{
		scalars: []s{
			goScalar("boolean", func() (bool, any) { b := d.IntN(2) == 0; return b, b }),
			goScalar("long", func() (int64, any) { n := d.long(); return n, n }),
			goScalar("long", func() (uint32, any) { n := d.between(0, math.MaxUint32); return uint32(n), n }),
			goScalar("long", func() (time.Duration, any) { n := d.long(); return time.Duration(n), n }),
			goScalar("float", func() (float32, any) { f := d.float(true); return f, printedFloat(float64(f)) }),
			goScalar("double", func() (float64, any) { f := d.double(true); return f, printedFloat(f) }),
			goScalar("string", func() (string, any) { text := d.text(); return text, text }),
			goScalar("binary", func() ([]byte, any) { b := d.bytes(); return b, hex.EncodeToString(b) }),
			goScalar("uuid", func() (uuid.UUID, any) { id := d.uuid(); return uuid.MustParse(id), id }),
			goScalar("timestamptz", func() (time.Time, any) { _, n := d.instant(time.Microsecond); return time.UnixMicro(n), n }),
			goScalar("decimal(38, 0)", func() (*big.Int, any) { n, _ := d.decimal(38); return n, n.String() }),
			goScalar("decimal(38, 9)", func() (*big.Rat, any) {
				n, _ := d.decimal(38)
				return new(big.Rat).SetFrac(n, big.NewInt(1e9)), scaled(n, 9, 9)
			}),
		},
		record: func(fields []s) s {
			var declared []reflect.StructField
			for i, field := range fields {
				declared = append(declared, reflect.StructField{Name: fmt.Sprint("F", i), Type: typeOf(field), Tag: reflect.StructTag(`json:"` + fieldName(i) + `,omitempty"`)})
			}
			return s{schema: reflect.StructOf(declared).String(), draw: func() (reflect.Value, any) {
				values, want := each(fields)
				record := reflect.New(reflect.StructOf(declared)).Elem()
				for i, value := range values {
					record.Field(i).Set(value)
				}
				return record, want
			}}
		},
		wrappers: []func(s) s{
			func(item s) s {
				empty := reflect.MakeSlice(reflect.SliceOf(typeOf(item)), 0, 0)
				return s{draw: func() (reflect.Value, any) {
					items, want, _ := several(d, item)
					return reflect.Append(empty, items...), want
				}}
			},
			func(item s) s {
				mapType := reflect.MapOf(reflect.TypeFor[int](), typeOf(item))
				return s{draw: func() (reflect.Value, any) {
					items, _, want := several(d, item)
					byKey := reflect.MakeMap(mapType)
					for i, value := range items {
						byKey.SetMapIndex(reflect.ValueOf(i), value)
					}
					return byKey, want
				}}
			},
			func(inner s) s {
				return s{inner.schema, inner.column, func() (reflect.Value, any) {
					value, want := inner.draw()
					pointer := reflect.New(value.Type())
					if pointer.Elem().Set(value); d.IntN(2) == 0 {
						return reflect.Zero(pointer.Type()), nil
					}
					return pointer, want
				}}
			},
		},
		values: func(s) func(reflect.Value) any { return reflect.Value.Interface },
	}
}
