package serde

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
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
	unmarshal := json.Unmarshal
	if holdsInterface(reflect.TypeFor[T](), map[reflect.Type]bool{}) {
		unmarshal = unmarshalKeepingNumbers
	} else if read := shortcutFor(reflect.TypeFor[T](), nil); read != nil {
		unmarshal = read.unmarshal
	}
	return &basic[T]{
		decode: func(data []byte) (T, error) {
			var value T
			err := decodeJSON(data, &value, unmarshal)
			return value, err
		},
		encode: func(value T) ([]byte, error) {
			data, err := json.Marshal(value)
			return data, blameRecord(err)
		},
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

// shortcut reads the JSON value at the start of data into a zero Go value, in one pass where encoding/json
// makes two slow ones. It must agree with encoding/json or give up, so it gives up on every mistake and
// every oddity, and has no errors of its own. It neither expects nor leaves space at the start.
type shortcut func(data []byte, into reflect.Value) (rest []byte, ok bool)

// unmarshal takes valid UTF-8, and a pointer to a zero value.
func (read shortcut) unmarshal(data []byte, into any) error {
	value := reflect.ValueOf(into).Elem()
	if rest, ok := read.orNull(skipSpace(data), value); ok && len(rest) == 0 {
		return nil
	}
	value.SetZero()
	return json.Unmarshal(data, into)
}

func (read shortcut) orNull(data []byte, into reflect.Value) ([]byte, bool) {
	if rest, null := cutToken(data, "null"); null {
		return rest, true
	}
	return read(data, into)
}

// shortcutFor returns nil unless t is made of plain structs, slices, pointers, scalars and times,
// and holds none of the types that it is within.
func shortcutFor(t reflect.Type, within []reflect.Type) shortcut {
	if t == reflect.TypeFor[time.Time]() {
		return readTime
	}
	pointer := reflect.PointerTo(t)
	_, streams := pointer.MethodByName("UnmarshalJSONFrom")
	if streams || pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		t == reflect.TypeFor[json.Number]() || slices.Contains(within, t) {
		return nil
	}
	within = append(within, t)
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return readString
	case t.Kind() == reflect.Bool:
		return readBool
	case zero.CanInt(), zero.CanUint(), zero.CanFloat():
		return readNumber
	case t.Kind() == reflect.Struct:
		return structShortcut(t, within)
	case t.Kind() == reflect.Pointer && t.Name() == "":
		if read := shortcutFor(t.Elem(), within); read != nil {
			return func(data []byte, into reflect.Value) ([]byte, bool) {
				into.Set(reflect.New(t.Elem()))
				return read(data, into.Elem())
			}
		}
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		if read := shortcutFor(t.Elem(), within); read != nil {
			empty := reflect.MakeSlice(t, 0, 0)
			return func(data []byte, into reflect.Value) ([]byte, bool) {
				into.Set(empty)
				return eachItem(data, "[", "]", func(data []byte) ([]byte, bool) {
					into.Grow(1)
					into.SetLen(into.Len() + 1)
					return read.orNull(data, into.Index(into.Len()-1))
				})
			}
		}
	}
	return nil
}

var plainTag = regexp.MustCompile(`^([\w.-]*)(?:,omitempty|,omitzero)*$`)

func structShortcut(t reflect.Type, within []reflect.Type) shortcut {
	var names []string
	var indexes []int
	var reads []shortcut
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		if tag == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		match, read := plainTag.FindStringSubmatch(tag), shortcutFor(field.Type, within)
		if match == nil || read == nil || field.Anonymous {
			return nil
		}
		name := cmp.Or(match[1], field.Name)
		if len(names) == 64 || slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) }) {
			return nil
		}
		names, indexes, reads = append(names, name), append(indexes, field.Index[0]), append(reads, read)
	}
	return func(data []byte, into reflect.Value) ([]byte, bool) {
		seen, next := uint64(0), 0
		return eachItem(data, "{", "}", func(data []byte) ([]byte, bool) {
			key, data, ok := cutKey(data)
			if !ok {
				return nil, false
			}
			i := next // Keys usually come in the order of the fields.
			if i == len(names) || names[i] != string(key) {
				i = slices.IndexFunc(names, func(name string) bool { return bytes.EqualFold([]byte(name), key) })
			}
			if i < 0 {
				return skipValue(data, 0)
			}
			if seen&(1<<i) != 0 {
				return nil, false
			}
			seen, next = seen|1<<i, i+1
			return reads[i].orNull(data, into.Field(indexes[i]))
		})
	}
}

func readString(data []byte, into reflect.Value) ([]byte, bool) {
	quoted, rest, escaped := cutString(data)
	if quoted == nil {
		return nil, false
	}
	if escaped {
		return rest, json.Unmarshal(quoted, into.Addr().Interface()) == nil
	}
	into.SetString(string(quoted[1 : len(quoted)-1]))
	return rest, true
}

func readTime(data []byte, into reflect.Value) ([]byte, bool) {
	quoted, rest, escaped := cutString(data)
	return rest, quoted != nil && !escaped && into.Addr().Interface().(*time.Time).UnmarshalJSON(quoted) == nil
}

func readBool(data []byte, into reflect.Value) ([]byte, bool) {
	if rest, ok := cutToken(data, "true"); ok {
		into.SetBool(true)
		return rest, true
	}
	return cutToken(data, "false")
}

func readNumber(data []byte, into reflect.Value) ([]byte, bool) {
	text, rest := cutNumber(data)
	switch bits := into.Type().Bits(); {
	case into.CanInt():
		n, err := strconv.ParseInt(string(text), 10, bits)
		into.SetInt(n)
		return rest, err == nil
	case into.CanUint():
		n, err := strconv.ParseUint(string(text), 10, bits)
		into.SetUint(n)
		return rest, err == nil
	default:
		n, err := strconv.ParseFloat(string(text), bits)
		into.SetFloat(n)
		return rest, err == nil
	}
}

// skipValue checks a value that no field wants.
func skipValue(data []byte, depth int) ([]byte, bool) {
	if len(data) == 0 || depth > 100 {
		return nil, false
	}
	switch data[0] {
	case '{':
		return eachItem(data, "{", "}", func(data []byte) ([]byte, bool) {
			if _, data, ok := cutKey(data); ok {
				return skipValue(data, depth+1)
			}
			return nil, false
		})
	case '[':
		return eachItem(data, "[", "]", func(data []byte) ([]byte, bool) { return skipValue(data, depth+1) })
	case '"':
		quoted, rest, escaped := cutString(data)
		return rest, quoted != nil && (!escaped || json.Valid(quoted))
	case 't':
		return cutToken(data, "true")
	case 'f':
		return cutToken(data, "false")
	case 'n':
		return cutToken(data, "null")
	}
	text, rest := cutNumber(data)
	return rest, text != nil
}

// eachItem reads an array or an object.
func eachItem(data []byte, opening, closing string, read func([]byte) ([]byte, bool)) ([]byte, bool) {
	data, more := cutToken(data, opening)
	if !more {
		return nil, false
	}
	if rest, empty := cutToken(data, closing); empty {
		return rest, true
	}
	for more {
		if data, more = read(data); !more {
			return nil, false
		}
		data, more = cutToken(data, ",")
	}
	return cutToken(data, closing)
}

func cutKey(data []byte) (key, rest []byte, ok bool) {
	quoted, rest, escaped := cutString(data)
	if quoted == nil || escaped {
		return nil, nil, false
	}
	rest, ok = cutToken(rest, ":")
	return quoted[1 : len(quoted)-1], rest, ok
}

// cutString returns nil if data does not start with a string. It does not check escapes.
func cutString(data []byte) (quoted, rest []byte, escaped bool) {
	if len(data) == 0 || data[0] != '"' {
		return nil, nil, false
	}
	for i := 1; i < len(data) && data[i] >= ' '; i++ {
		switch data[i] {
		case '"':
			return data[:i+1], skipSpace(data[i+1:]), escaped
		case '\\':
			escaped = true
			i++
		}
	}
	return nil, nil, false
}

// cutNumber returns nil if data does not start with a number in JSON's grammar, which is stricter than strconv's.
func cutNumber(data []byte) (text, rest []byte) {
	i := 0
	take := func(a, b byte) bool {
		found := i < len(data) && (data[i] == a || data[i] == b)
		if found {
			i++
		}
		return found
	}
	digits := func() bool {
		start := i
		for i < len(data) && '0' <= data[i] && data[i] <= '9' {
			i++
		}
		return i > start
	}
	take('-', '-')
	if !take('0', '0') && !digits() || take('.', '.') && !digits() {
		return nil, nil
	}
	if take('e', 'E') {
		if take('+', '-'); !digits() {
			return nil, nil
		}
	}
	return data[:i], skipSpace(data[i:])
}

// cutToken returns data as it is if it does not start with token.
func cutToken(data []byte, token string) (rest []byte, found bool) {
	if len(data) < len(token) || data[0] != token[0] || len(token) > 1 && string(data[:len(token)]) != token {
		return data, false
	}
	return skipSpace(data[len(token):]), true
}

func skipSpace(data []byte) []byte {
	for len(data) > 0 && (data[0] == ' ' || data[0] == '\n' || data[0] == '\t' || data[0] == '\r') {
		data = data[1:]
	}
	return data
}
