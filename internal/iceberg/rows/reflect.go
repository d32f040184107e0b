package rows

import (
	"database/sql/driver"
	"encoding"
	"encoding/json"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

func (d *Document) walkAny(name string, value any, depth int) *Error {
	return d.walk(name, reflect.ValueOf(value), depth)
}

// walk adds a Go value.
func (d *Document) walk(name string, v reflect.Value, depth int) *Error {
	for hops := 0; v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface; hops++ {
		if hops > MaxDepth {
			return tooDeep()
		}
		if v.IsNil() {
			return d.null(name, v.Type())
		}
		v = v.Elem()
	}
	if !v.IsValid() {
		return d.leaf(node{name: name})
	}
	if depth > MaxDepth {
		return tooDeep()
	}
	t := goTypeOf(v.Type())
	n := node{name: name, declared: t.declared}
	if (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.IsNil() {
		return d.leaf(n)
	}
	if t.special {
		return d.walkSpecial(n, v, depth)
	}
	switch {
	case v.Kind() == reflect.Bool:
		n.kind = kindBool
		if v.Bool() {
			n.num = 1
		}
	case v.CanInt():
		n.kind, n.num = kindInt, v.Int()
	case v.CanUint():
		n.kind, n.text = kindNumber, strconv.FormatUint(v.Uint(), 10)
	case v.CanFloat():
		n.kind, n.num = kindFloat, floatNode(v.Float()).num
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

func (d *Document) null(name string, t reflect.Type) *Error {
	return d.leaf(node{name: name, declared: goTypeOf(t).declared})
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
	if reader, payload := datum.Of(pointer); reader != nil {
		return d.visit(n.name, reader, payload, depth)
	}
	switch value := pointer.(type) {
	case *time.Time:
		_, zone := value.Zone()
		n.kind, n.num, n.nanos, n.zone = kindInstant, value.Unix(), int32(value.Nanosecond()), int32(zone)
	case *time.Duration:
		n.kind, n.num = kindDuration, int64(*value)
	case *json.Number:
		n.kind, n.text = kindNumber, string(*value)
		if !isNumber(n.text) {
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
		return d.walkAny(n.name, inner, depth+1)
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
	for i := range v.Len() {
		if err := d.walk("", v.Index(i), depth+1); err != nil {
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
	for _, field := range t.fields {
		if value, unreachable := v.FieldByIndexErr(field.index); unreachable != nil {
			err = d.null(field.name, field.typ) // It is a field of an embedded pointer that is nil.
		} else {
			err = d.walk(field.name, value, depth+1)
		}
		if err != nil {
			return err.in(field.name, true)
		}
	}
	d.finish(index)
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
	entries, err := entriesOf(v)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := d.walk(e.key, e.value, depth+1); err != nil && n.declared != nil {
			return err.in(stepEntry, true)
		} else if err != nil {
			return err.in(e.key, false)
		}
	}
	d.finish(index)
	return nil
}

// entriesOf lists a map in the order of its keys.
func entriesOf(v reflect.Value) ([]entry, *Error) {
	entries := make([]entry, 0, v.Len())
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
