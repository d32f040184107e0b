package payload

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// maxDepth is the deepest JSON that is indented. Deeper JSON would grow out of proportion.
const maxDepth = 64

// lenient accepts what producers write and most readers take, since a letter is shown as it is.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// IsJSON reports whether data is one JSON value.
func IsJSON(data []byte) bool { return jsontext.Value(data).IsValid(lenient...) }

// indent changes only the spaces between tokens. It leaves alone what is too long or too deep to show.
func indent(data []byte) []byte {
	if len(data) > maxText || isDeep(data) {
		return data
	}
	indented := jsontext.Value(bytes.Clone(data))
	if indented.Indent(jsontext.WithIndent("  ")) != nil {
		return data
	}
	return indented
}

func isDeep(data []byte) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), lenient...)
	for decoder.StackDepth() <= maxDepth {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
