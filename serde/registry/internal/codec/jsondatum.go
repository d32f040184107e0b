package codec

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

// Visit implements datum.Reader.
func (s *JSONSchema) Visit(payload []byte, name string, to datum.Visitor) error {
	to.JSON(datum.Item{Name: name, Type: s.meaning()}, string(payload))
	return nil
}

// maxJSONTypes bounds the work on a short schema whose combinations multiply. Past it, values tell their own types.
const maxJSONTypes = 10_000

// jsonTypes works out what the values of a JSON schema mean. A value can be described by several
// subschemas at once, through $ref, allOf, anyOf and oneOf, so it takes them together.
type jsonTypes struct {
	documents jsonDocuments
	// known is keyed by the locations of the subschemas, which ends a recursion.
	known map[string]*datum.Type
}

// jsonKinds has the kinds of JSON value, with the label that each has in a union.
var jsonKinds = []struct{ name, label string }{
	{"boolean", "boolean"}, {"integer", "long"}, {"number", "double"}, {"string", "string"}, {"array", "array"}, {"object", "struct"},
}

// describe returns the type of a value that satisfies at least one of schemas.
func (j *jsonTypes) describe(schemas []*jsonschema.Schema) *datum.Type {
	var key strings.Builder
	for _, schema := range schemas {
		if schema.Ref != nil && schema.DraftVersion < 2019 {
			schema = schema.Ref // These drafts ignore what stands beside a $ref.
		}
		key.WriteString(schema.Location + "\n")
	}
	if t, found := j.known[key.String()]; found || len(j.known) > maxJSONTypes {
		return t
	}
	var parts []*jsonschema.Schema
	var kinds []string
	for _, schema := range schemas {
		parts = gatherParts(parts, schema)
		kinds = append(kinds, kindsOf(schema, map[*jsonschema.Schema][]string{})...)
	}
	if slices.Contains(kinds, "number") {
		kinds = slices.DeleteFunc(kinds, func(kind string) bool { return kind == "integer" })
	}
	union := &datum.Type{Kind: datum.Union}
	var names []string
	for _, kind := range jsonKinds {
		if slices.Contains(kinds, kind.name) {
			names = append(names, kind.name)
			union.Fields = append(union.Fields, datum.Field{Name: kind.label, Type: &datum.Type{Label: kind.label}})
		}
	}
	t := union
	switch len(names) {
	case 0:
		return nil
	case 1:
		t = union.Fields[0].Type
		if names[0] == "object" {
			t.Label = "" // An object may have a property of any name, so a struct column is always the object's own.
		}
	}
	j.known[key.String()] = t
	for i, name := range names {
		j.fill(union.Fields[i].Type, name, slices.DeleteFunc(slices.Clone(parts), func(part *jsonschema.Schema) bool {
			return part.Types != nil && !slices.Contains(part.Types.ToStrings(), name) && (name != "number" || !slices.Contains(part.Types.ToStrings(), "integer"))
		}))
	}
	return t
}

// alongside lists the subschemas that a value must satisfy as well as schema.
func alongside(schema *jsonschema.Schema) []*jsonschema.Schema {
	all := append([]*jsonschema.Schema{schema.Ref, schema.RecursiveRef}, schema.AllOf...)
	if schema.DynamicRef != nil {
		all = append(all, schema.DynamicRef.Ref)
	}
	return slices.DeleteFunc(all, func(inner *jsonschema.Schema) bool { return inner == nil })
}

// gatherParts adds schema and every subschema that can apply to the same value.
func gatherParts(parts []*jsonschema.Schema, schema *jsonschema.Schema) []*jsonschema.Schema {
	if slices.Contains(parts, schema) {
		return parts
	}
	parts = append(parts, schema)
	for _, inner := range slices.Concat(alongside(schema), schema.AnyOf, schema.OneOf) {
		parts = gatherParts(parts, inner)
	}
	return parts
}

// kindsOf lists the kinds of value that schema names, or nil if it names none.
func kindsOf(schema *jsonschema.Schema, known map[*jsonschema.Schema][]string) (kinds []string) {
	if kinds, found := known[schema]; found {
		return kinds
	}
	known[schema] = nil
	defer func() { known[schema] = slices.Compact(slices.Sorted(slices.Values(kinds))) }()
	switch {
	case schema.Types != nil:
		return schema.Types.ToStrings()
	case schema.Const != nil:
		return []string{kindOfValue(*schema.Const)}
	case schema.Enum != nil:
		for _, value := range schema.Enum.Values {
			kinds = append(kinds, kindOfValue(value))
		}
		return kinds
	}
	for _, inner := range alongside(schema) {
		kinds = kindsOf(inner, known)
		if kinds != nil {
			return kinds
		}
	}
	for _, inner := range slices.Concat(schema.AnyOf, schema.OneOf) {
		kinds = append(kinds, kindsOf(inner, known)...)
	}
	if kinds == nil && len(schema.Properties) > 0 {
		return []string{"object"}
	}
	return kinds
}

func kindOfValue(value any) string {
	switch value := value.(type) {
	case bool:
		return "boolean"
	case string:
		return "string"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	case json.Number:
		if _, err := value.Int64(); err == nil {
			return "integer"
		}
		return "number"
	}
	return "null"
}

// fill describes the values of one kind, from the subschemas that allow that kind.
func (j *jsonTypes) fill(t *datum.Type, kind string, parts []*jsonschema.Schema) {
	connectType := j.agreed(parts, "connect.type")
	switch kind {
	case "boolean":
		t.Kind = datum.Boolean
	case "integer":
		t.Kind = datum.Long
	case "number", "string":
		t.Kind = map[string]datum.Kind{"number": datum.Double, "string": datum.String}[kind]
		switch format := j.agreed(parts, "format"); {
		case connectType == "bytes", kind == "string" && j.agreed(parts, "contentEncoding") == "base64":
			t.Kind, t.Form = datum.Binary, datum.Base64
		case connectType == "float32":
			t.Kind, t.Form = datum.Float, datum.Printed
		case connectType == "float64":
			t.Form = datum.Printed
		case kind == "string" && stringFormats[format] != 0:
			t.Kind = stringFormats[format]
		}
	case "array":
		t.Kind = datum.List
		t.Elem = j.describe(itemsOf(parts))
	case "object":
		j.fillObject(t, parts)
	}
	for _, part := range parts {
		if title := j.agreed(parts, "title"); title != "" && part.Title == title {
			parameters, _ := j.keyword(part, "connect.parameters").(map[string]any)
			t.Connect(title, parameters)
		}
	}
}

var stringFormats = map[string]datum.Kind{"date-time": datum.TimestampTz, "date": datum.Date, "uuid": datum.UUID}

func itemsOf(parts []*jsonschema.Schema) (items []*jsonschema.Schema) {
	for _, part := range parts {
		one, _ := part.Items.(*jsonschema.Schema)
		tuple, _ := part.Items.([]*jsonschema.Schema)
		items = slices.Concat(items, []*jsonschema.Schema{one, part.Items2020}, tuple, part.PrefixItems)
	}
	return slices.DeleteFunc(items, func(item *jsonschema.Schema) bool { return item == nil })
}

// fillObject makes an object with properties a struct, and one that has only a schema for any property a map.
func (j *jsonTypes) fillObject(t *datum.Type, parts []*jsonschema.Schema) {
	t.Kind = datum.Struct
	properties := map[string][]*jsonschema.Schema{}
	var others []*jsonschema.Schema
	for _, part := range parts {
		for name, property := range part.Properties {
			properties[name] = append(properties[name], property)
		}
		if additional, ok := part.AdditionalProperties.(*jsonschema.Schema); ok {
			others = append(others, additional)
		}
		others = slices.AppendSeq(others, maps.Values(part.PatternProperties))
	}
	slices.SortFunc(others, func(a, b *jsonschema.Schema) int { return cmp.Compare(a.Location, b.Location) })
	if len(properties) == 0 {
		t.Elem = j.describe(others)
		if t.Elem != nil {
			t.Kind, t.Key = datum.Map, stringType
		}
		return
	}
	position := func(name string) int64 {
		index, _ := j.keyword(properties[name][0], "connect.index").(json.Number)
		n, _ := index.Int64()
		return n
	}
	for _, name := range slices.SortedFunc(maps.Keys(properties), func(a, b string) int {
		return cmp.Or(cmp.Compare(position(a), position(b)), cmp.Compare(a, b))
	}) {
		t.Fields = append(t.Fields, datum.Field{Name: name, Type: j.describe(properties[name])})
	}
}

// agreed returns the text that a keyword has, unless subschemas that name a type differ on it.
func (j *jsonTypes) agreed(parts []*jsonschema.Schema, keyword string) string {
	var texts []string
	for _, part := range parts {
		if text, found := j.keyword(part, keyword).(string); found && keyword != "title" || part.Types != nil {
			texts = append(texts, text)
		}
	}
	texts = slices.Compact(texts)
	if len(texts) != 1 {
		return ""
	}
	return texts[0]
}

// keyword reads a schema's own text, since the compiler keeps neither annotations nor keywords that it does not know.
func (j *jsonTypes) keyword(schema *jsonschema.Schema, keyword string) any {
	document, fragment, _ := strings.Cut(schema.Location, "#")
	pointer, _ := url.PathUnescape(fragment)
	at := j.documents[document]
	for token := range jsontext.Pointer(pointer).AppendToken(keyword).Tokens() {
		switch parent := at.(type) {
		case map[string]any:
			at = parent[token]
		case []any:
			at = nil
			if i, err := strconv.Atoi(token); err == nil && 0 <= i && i < len(parent) {
				at = parent[i]
			}
		default:
			return nil
		}
	}
	return at
}
