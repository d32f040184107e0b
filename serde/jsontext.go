package serde

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// encoding/json puts U+FFFD in the place of text that is not Unicode, and gives no error. This file finds such
// text. It looks at the bytes first, which is cheap, and searches the Go value only if they give a reason to.

const replacement = string(unicode.ReplacementChar)

// checkDecodedText refuses a value that has U+FFFD where data has half of a surrogate pair. Such
// a half does no harm in a field that the value does not have, or that it keeps as a json.RawMessage.
func checkDecodedText[T any](data []byte, value T) error {
	if !hasLoneSurrogate(data) {
		return nil
	}
	replaced := func(text string) bool { return strings.Contains(text, replacement) }
	search := textSearch{matches: replaced, seen: map[visit]bool{}}
	if path, found := search.in(reflect.ValueOf(value)); found {
		return malformed(`%s has half of a surrogate pair, such as \ud83d, which is no character`, describePath(path))
	}
	return nil
}

// hasLoneSurrogate reports whether valid JSON has a \u escape for a surrogate that is not one of a pair.
func hasLoneSurrogate(data []byte) bool {
	for {
		at := bytes.IndexByte(data, '\\')
		if at < 0 {
			return false
		}
		data = data[at:]
		length := len(`\n`)
		if first := leadingEscape(data); utf16.IsSurrogate(first) {
			if utf16.DecodeRune(first, leadingEscape(data[escapeLength:])) == unicode.ReplacementChar {
				return true
			}
			length = 2 * escapeLength
		}
		data = data[min(length, len(data)):]
	}
}

const escapeLength = len(`\u0000`)

// leadingEscape returns the number in the \u escape with which data starts, or else 0.
func leadingEscape(data []byte) rune {
	if len(data) < escapeLength || data[0] != '\\' || data[1] != 'u' {
		return 0
	}
	number, _ := strconv.ParseUint(string(data[2:escapeLength]), 16, 16) // The JSON is valid, so these are digits.
	return rune(number)
}

// checkEncodedText refuses a value that has text that is not UTF-8. data is what encoding/json wrote for it.
func checkEncodedText(data []byte, value any) error {
	valid := utf8.Valid(data) // A json.RawMessage is copied unchecked.
	if valid && !bytes.Contains(data, []byte(`\ufffd`)) && !bytes.Contains(data, []byte(replacement)) {
		return nil
	}
	search := textSearch{matches: func(text string) bool { return !utf8.ValidString(text) }, encoding: true, seen: map[visit]bool{}}
	if path, found := search.in(reflect.ValueOf(value)); found || !valid {
		return handlers.BadRecord(errinfo.Plain(fmt.Errorf("%s is not UTF-8, so JSON cannot hold it; use []byte for bytes", describePath(path))))
	}
	return nil
}

func describePath(path string) string {
	if path == "" {
		return "the value"
	}
	return "the field " + strings.TrimPrefix(path, ".")
}

// textSearch looks for a string among those of a value that JSON reads or writes.
type textSearch struct {
	matches func(string) bool
	// encoding makes it look at what a type's MarshalText gives, in the place of its fields.
	encoding bool
	// seen ends the search in a value that holds itself.
	seen map[visit]bool
	// private is set within a type that has its own JSON methods, and so may read or write any of its fields.
	private bool
}

type visit struct {
	typ     reflect.Type
	address uintptr
	length  int
}

// in returns the path of the first string that matches. The path has no map keys, since those are a record's data.
func (s textSearch) in(v reflect.Value) (path string, found bool) {
	if !v.IsValid() || s.isNilOrSeen(v) {
		return "", false
	}
	methods := reflect.PointerTo(v.Type())
	if s.encoding && methods.Implements(reflect.TypeFor[json.Marshaler]()) {
		s.private = true
	} else if text, ok := s.marshalText(v); ok {
		return "", s.matches(text)
	} else if !s.encoding {
		s.private = s.private || methods.Implements(reflect.TypeFor[json.Unmarshaler]()) || methods.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	}
	switch v.Kind() {
	case reflect.String:
		return "", s.matches(v.String())
	case reflect.Pointer, reflect.Interface:
		return s.in(v.Elem())
	case reflect.Struct:
		return s.inFields(v)
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			if path, found := s.in(v.Index(i)); found {
				return "[" + strconv.Itoa(i) + "]" + path, true
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			if _, found := s.in(key); found {
				return "[a key]", true
			}
			if path, found := s.in(value); found {
				return "[…]" + path, true
			}
		}
	}
	return "", false
}

func (s textSearch) isNilOrSeen(v reflect.Value) bool {
	if kind := v.Kind(); kind != reflect.Pointer && kind != reflect.Map && kind != reflect.Slice {
		return false
	}
	this := visit{typ: v.Type(), address: v.Pointer()}
	if v.Kind() == reflect.Slice {
		this.length = v.Len()
	}
	seen := s.seen[this]
	s.seen[this] = true
	return seen || v.IsNil()
}

// marshalText reports whether encoding/json writes v by its MarshalText method, and returns that text.
func (s textSearch) marshalText(v reflect.Value) (text string, ok bool) {
	if !s.encoding || !v.CanInterface() || v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		return "", false
	}
	if v.CanAddr() {
		v = v.Addr()
	}
	marshaler, ok := v.Interface().(encoding.TextMarshaler)
	if !ok {
		return "", false
	}
	written, _ := marshaler.MarshalText() // It has succeeded once already.
	return string(written), true
}

func (s textSearch) inFields(v reflect.Value) (path string, found bool) {
	for field, value := range v.Fields() {
		tag := field.Tag.Get("json")
		if !s.private && (tag == "-" || (!field.IsExported() && !field.Anonymous)) {
			continue
		}
		path, found := s.in(value)
		if !found {
			continue
		}
		name, _, _ := strings.Cut(tag, ",")
		if s.private {
			return "", true
		} else if field.Anonymous && name == "" {
			return path, true
		}
		return "." + cmp.Or(name, field.Name) + path, true
	}
	return "", false
}
