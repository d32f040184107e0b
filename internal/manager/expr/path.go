package expr

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// Path names a field of a JSON value.
type Path string

var index = regexp.MustCompile(`\[(\d+)\]`)

// ParsePath reads names and list indexes joined by dots, such as items.0.sku or $.items[0].sku.
func ParsePath(text string) (Path, error) {
	parts := strings.Split(strings.TrimPrefix(index.ReplaceAllString(text, ".$1"), "$."), ".")
	if slices.Contains(parts, "") || strings.ContainsAny(strings.Join(parts, ""), "[]*") {
		return "", errors.New("write names and indexes joined by dots, such as customer.id or items.0.sku")
	}
	for i, part := range parts {
		parts[i] = gjson.Escape(part) // The libraries' wildcards and modifiers are not part of the syntax.
	}
	return Path(strings.Join(parts, ".")), nil
}

// Text returns the field: a string without its quotes, anything else as it is written. Null is not found.
func (p Path) Text(data []byte) (text string, found bool) {
	field := gjson.GetBytes(data, string(p))
	switch field.Type {
	case gjson.Null:
		return "", false
	case gjson.String:
		return field.Str, true
	}
	return field.Raw, true
}

// Set returns data with the field set to the JSON value. Every other byte stays as it was.
func (p Path) Set(data, value []byte) ([]byte, error) {
	return sjson.SetRawBytes(data, string(p), value)
}

// Remove returns data without the field.
func (p Path) Remove(data []byte) ([]byte, error) { return sjson.DeleteBytes(data, string(p)) }
