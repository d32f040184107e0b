package rows

import (
	"database/sql/driver"
	"encoding"
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
)

func (d *Document) walkAny(name string, value any, declared iceberg.Type, depth int) *Error {
	return d.walk(name, reflect.ValueOf(value), declared, depth)
}

// walk adds a Go value. Declared, if not nil, outranks what the Go type says.
func (d *Document) walk(name string, v reflect.Value, declared iceberg.Type, depth int) *Error {
	for hops := 0; v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface; hops++ {
		if hops > MaxDepth {
			return tooDeep()
		}
		if v.IsNil() {
			if declared == nil {
				declared = goTypeOf(v.Type()).declared
			}
			return d.leaf(node{name: name, declared: declared})
		}
		v = v.Elem()
	}
	if !v.IsValid() {
		return d.leaf(node{name: name, declared: declared})
	}
	if depth > MaxDepth {
		return tooDeep()
	}
	t := goTypeOf(v.Type())
	if declared == nil {
		declared = t.declared
	}
	n := node{name: name, declared: declared}
	if (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.IsNil() {
		return d.leaf(n)
	}
	if t.special {
		return d.walkSpecial(n, v, depth)
	}
	switch {
	case v.Kind() == reflect.Bool:
		if n.kind = kindBool; v.Bool() {
			n.num = 1
		}
	case v.CanInt():
		n.kind, n.num = kindInt, v.Int()
	case v.CanUint():
		n.kind, n.text = kindNumber, strconv.FormatUint(v.Uint(), 10)
	case v.CanFloat():
		n.kind, n.num = kindFloat, int64(math.Float64bits(v.Float()))
	case v.Kind() == reflect.String:
		return d.text(n, v.String())
	case t.bytes:
		n.kind, n.text = kindBytes, string(addressable(v).Bytes())
	case v.Kind() == reflect.Slice, v.Kind() == reflect.Array:
		return d.walkList(n, v, depth)
	case v.Kind() == reflect.Map:
		return d.walkMap(n, v, depth)
	case v.Kind() == reflect.Struct && t.mistake == "":
		return d.walkStruct(n, v, t, depth)
	case v.Kind() == reflect.Struct:
		return refuse("%s", t.mistake)
	default:
		return refuse("a Go %s cannot be stored", v.Kind())
	}
	return d.leaf(n)
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

func (d *Document) text(n node, text string) *Error {
	if !utf8.ValidString(text) {
		return refuse("its text is not UTF-8")
	}
	n.kind, n.text = kindText, text
	return d.leaf(n)
}

// walkSpecial adds a value whose type says for itself what it means.
func (d *Document) walkSpecial(n node, v reflect.Value, depth int) *Error {
	pointer := addressable(v).Addr().Interface()
	if value, ok := pointer.(avroValue); ok && value.AvroType() != nil {
		return d.walkAvro(n.name, value, depth)
	}
	switch value := pointer.(type) {
	case *time.Time:
		_, zone := value.Zone()
		n.kind, n.num, n.nanos, n.zone = kindInstant, value.Unix(), int32(value.Nanosecond()), int32(zone)
	case *time.Duration:
		n.kind, n.num = kindDuration, int64(*value)
	case *json.Number:
		if n.kind, n.text = kindNumber, string(*value); !isNumber(n.text) {
			return refuse("its json.Number is not a number")
		}
	case *big.Int:
		n.kind, n.text = kindNumber, value.String()
	case *big.Rat:
		digits, finite := value.FloatPrec()
		if !finite {
			return refuse("its fraction has no exact decimal form")
		}
		n.kind, n.text = kindNumber, value.FloatString(digits)
	case json.Marshaler:
		data, err := value.MarshalJSON()
		if err != nil {
			return failed("MarshalJSON", err)
		}
		at := len(d.nodes)
		if err := d.parse(n.name, string(data), depth); err != nil {
			return err
		}
		d.nodes[at].declared = n.declared
		return nil
	case encoding.TextMarshaler:
		data, err := value.MarshalText()
		if err != nil {
			return failed("MarshalText", err)
		}
		return d.text(n, string(data))
	case driver.Valuer:
		inner, err := value.Value()
		if err != nil {
			return failed("Value", err)
		}
		return d.walkAny(n.name, inner, n.declared, depth+1)
	}
	return d.leaf(n)
}

func failed(method string, err error) *Error {
	return &Error{reason: "its " + method + " failed", cause: err, Foreign: true}
}

func (d *Document) walkList(n node, v reflect.Value, depth int) *Error {
	n.kind = kindList
	index, err := d.push(n)
	if err != nil {
		return err
	}
	var element iceberg.Type
	if list, ok := n.declared.(*iceberg.ListType); ok {
		element = list.Element
	}
	for i := range v.Len() {
		if err := d.walk("", v.Index(i), element, depth+1); err != nil {
			return err.in(stepElement, true)
		}
	}
	d.finish(index)
	return nil
}

func (d *Document) walkStruct(n node, v reflect.Value, t *goType, depth int) *Error {
	n.kind = kindObject
	index, err := d.push(n)
	if err != nil {
		return err
	}
	for i, field := range t.fields {
		// The error means a nil embedded pointer, whose fields are null.
		value, _ := v.FieldByIndexErr(field.index)
		if err := d.walk(field.name, value, declaredField(n.declared, field.name, i), depth+1); err != nil {
			return err.in(field.name, true)
		}
	}
	d.finish(index)
	return nil
}

// declaredField returns the type of a struct's field, which is likely to be at position guess.
func declaredField(declared iceberg.Type, name string, guess int) iceberg.Type {
	if parent, ok := declared.(*iceberg.StructType); ok {
		for i := range parent.FieldList {
			if field := &parent.FieldList[(guess+i)%len(parent.FieldList)]; field.Name == name {
				return field.Type
			}
		}
	}
	return nil
}

type entry struct {
	key   string
	value reflect.Value
}

func (d *Document) walkMap(n node, v reflect.Value, depth int) *Error {
	n.kind = kindObject
	index, err := d.push(n)
	if err != nil {
		return err
	}
	entries, err := entriesOf(v, n.declared)
	if err != nil {
		return err
	}
	asMap, isMap := n.declared.(*iceberg.MapType)
	for i, e := range entries {
		if isMap {
			if err := d.walk(e.key, e.value, asMap.ValueType, depth+1); err != nil {
				return err.in(stepEntry, true)
			}
		} else if err := d.walk(e.key, e.value, declaredField(n.declared, e.key, i), depth+1); err != nil {
			return err.in(e.key, false)
		}
	}
	d.finish(index)
	return nil
}

// entriesOf lists a map in a fixed order: that of its declared fields, else that of its keys.
func entriesOf(v reflect.Value, declared iceberg.Type) ([]entry, *Error) {
	entries := make([]entry, 0, v.Len())
	if parent, ok := declared.(*iceberg.StructType); ok && v.Type() == reflect.TypeFor[map[string]any]() {
		fields, _ := reflect.TypeAssert[map[string]any](v)
		for _, field := range parent.FieldList {
			if value, found := fields[field.Name]; found {
				entries = append(entries, entry{field.Name, reflect.ValueOf(value)})
			}
		}
		if len(entries) == len(fields) {
			return entries, nil
		}
		entries = entries[:0]
	}
	for key, value := range v.Seq2() {
		text, err := keyText(key)
		if err != nil {
			return nil, err
		}
		if !utf8.ValidString(text) {
			return nil, refuse("one of its keys is not UTF-8")
		}
		entries = append(entries, entry{text, value})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	return entries, nil
}

func keyText(key reflect.Value) (string, *Error) {
	if key.Kind() == reflect.String {
		return key.String(), nil
	}
	if marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](key); ok {
		text, err := marshaler.MarshalText()
		if err != nil {
			return "", failed("key's MarshalText", err)
		}
		return string(text), nil
	}
	switch {
	case key.CanInt():
		return strconv.FormatInt(key.Int(), 10), nil
	case key.CanUint():
		return strconv.FormatUint(key.Uint(), 10), nil
	}
	return "", refuse("a Go map with keys of type %s cannot be stored", key.Type())
}
