package plainjson

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// readsItself reports whether encoding/json has a rule for reading t.
func readsItself(t reflect.Type) bool {
	_, streams := reflect.PointerTo(t).MethodByName("UnmarshalJSONFrom")
	return streams || hasOwnRules[json.Unmarshaler, encoding.TextUnmarshaler](t)
}

// writesItself reports whether encoding/json has a rule for writing t.
func writesItself(t reflect.Type) bool {
	_, streams := reflect.PointerTo(t).MethodByName("MarshalJSONTo")
	return streams || hasOwnRules[json.Marshaler, encoding.TextMarshaler](t) || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextAppender]())
}

func hasOwnRules[AsJSON, AsText any](t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return t == reflect.TypeFor[json.Number]() || pointer.Implements(reflect.TypeFor[AsJSON]()) || pointer.Implements(reflect.TypeFor[AsText]())
}

type jsonField struct {
	name                string
	index               int
	typ                 reflect.Type
	omitEmpty, omitZero bool
}

var plainTag = regexp.MustCompile(`^([\w.-]*)((?:,omitempty|,omitzero)*)$`)

// plainFields reports false for a struct with an embedded field, an unusual tag, or names that are alike.
func plainFields(t reflect.Type) (fields []jsonField, plain bool) {
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		if tag == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		match := plainTag.FindStringSubmatch(tag)
		if match == nil || field.Anonymous {
			return nil, false
		}
		name := cmp.Or(match[1], field.Name)
		if slices.ContainsFunc(fields, func(other jsonField) bool { return strings.EqualFold(name, other.name) }) {
			return nil, false
		}
		fields = append(fields, jsonField{
			name: name, index: field.Index[0], typ: field.Type,
			omitEmpty: strings.Contains(match[2], "omitempty"), omitZero: strings.Contains(match[2], "omitzero"),
		})
	}
	return fields, true
}
