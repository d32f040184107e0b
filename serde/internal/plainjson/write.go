package plainjson

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"
)

// writer appends the very bytes that encoding/json would write for an addressable value, or gives up.
type writer func(to []byte, from reflect.Value) (extended []byte, ok bool)

var drafts = sync.Pool{New: func() any { return new([]byte) }}

// marshal takes a pointer to the value.
func (write writer) marshal(from any) (data []byte, ok bool) {
	draft := drafts.Get().(*[]byte)
	defer drafts.Put(draft)
	*draft, ok = write((*draft)[:0], reflect.ValueOf(from).Elem())
	if !ok {
		return nil, false
	}
	return bytes.Clone(*draft), true
}

// writerFor returns nil unless t is plain, and holds none of the types that it is within.
func writerFor(t reflect.Type, within []reflect.Type) writer {
	if t == reflect.TypeFor[time.Time]() {
		return writeTime
	}
	if writesItself(t) || slices.Contains(within, t) {
		return nil
	}
	within = append(within, t)
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return writeString
	case t.Kind() == reflect.Bool:
		return func(to []byte, from reflect.Value) ([]byte, bool) { return strconv.AppendBool(to, from.Bool()), true }
	case zero.CanInt():
		return func(to []byte, from reflect.Value) ([]byte, bool) { return strconv.AppendInt(to, from.Int(), 10), true }
	case zero.CanUint():
		return func(to []byte, from reflect.Value) ([]byte, bool) {
			return strconv.AppendUint(to, from.Uint(), 10), true
		}
	case zero.CanFloat():
		return writeFloat
	case t.Kind() == reflect.Struct:
		return structWriter(t, within)
	case t.Kind() == reflect.Pointer && t.Name() == "":
		if write := writerFor(t.Elem(), within); write != nil {
			return unlessNil(func(to []byte, from reflect.Value) ([]byte, bool) { return write(to, from.Elem()) })
		}
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		if write := writerFor(t.Elem(), within); write != nil {
			return unlessNil(write.each)
		}
	}
	return nil
}

func unlessNil(write writer) writer {
	return func(to []byte, from reflect.Value) ([]byte, bool) {
		if from.IsNil() {
			return append(to, "null"...), true
		}
		return write(to, from)
	}
}

// each writes a slice.
func (write writer) each(to []byte, from reflect.Value) (_ []byte, ok bool) {
	to = append(to, '[')
	for i := range from.Len() {
		if i > 0 {
			to = append(to, ',')
		}
		to, ok = write(to, from.Index(i))
		if !ok {
			return to, false
		}
	}
	return append(to, ']'), true
}

func structWriter(t reflect.Type, within []reflect.Type) writer {
	fields, plain := plainFields(t)
	if !plain {
		return nil
	}
	keys, writes := make([]string, len(fields)), make([]writer, len(fields))
	for i, f := range fields {
		keys[i], writes[i] = `"`+f.name+`":`, writerFor(f.typ, within)
		if writes[i] == nil || f.omitZero {
			return nil
		}
	}
	return func(to []byte, from reflect.Value) (_ []byte, ok bool) {
		to = append(to, '{')
		start := len(to)
		for i := range fields {
			value := from.Field(fields[i].index)
			if fields[i].omitEmpty && isEmpty(value) {
				continue
			}
			if len(to) > start {
				to = append(to, ',')
			}
			to, ok = writes[i](append(to, keys[i]...), value)
			if !ok {
				return to, false
			}
		}
		return append(to, '}'), true
	}
}

func isEmpty(value reflect.Value) bool {
	if value.Kind() == reflect.Slice {
		return value.Len() == 0
	}
	return value.Kind() != reflect.Struct && value.IsZero()
}

func writeString(to []byte, from reflect.Value) ([]byte, bool) {
	start := len(to)
	to = append(append(to, '"'), from.String()...)
	if !needsEscape(to[start+1:]) {
		return append(to, '"'), true
	}
	if !utf8.ValidString(from.String()) {
		return to, false
	}
	quoted, err := json.Marshal(from.String())
	return append(to[:start], quoted...), err == nil
}

// needsEscape also goes by what encoding/json escapes for the sake of HTML and JavaScript.
func needsEscape(text []byte) bool {
	var marks, all word
	for i := 0; i < len(text); i += wordSize {
		w := wordAt(text, i)
		marks, all = marks|w.specials()|w.equal('<')|w.equal('>')|w.equal('&'), all|w
	}
	return marks != 0 || all&highBits != 0 && (!utf8.Valid(text) || bytes.ContainsRune(text, '\u2028') || bytes.ContainsRune(text, '\u2029'))
}

// writeFloat leaves to encoding/json all that might need an exponent, or is no number.
func writeFloat(to []byte, from reflect.Value) ([]byte, bool) {
	if size := math.Abs(from.Float()); size == 0 || size > 1e-5 && size < 1e20 {
		return strconv.AppendFloat(to, from.Float(), 'f', -1, from.Type().Bits()), true
	}
	return to, false
}

func writeTime(to []byte, from reflect.Value) ([]byte, bool) {
	text, err := from.Addr().Interface().(*time.Time).AppendText(append(to, '"'))
	return append(text, '"'), err == nil
}
