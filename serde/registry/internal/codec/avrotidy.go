package codec

import (
	"encoding/json"
	"strings"

	"github.com/twmb/avro"
)

// parseAvro reads a schema as a registry and Java's readers do, where the library is stricter or
// reads more into it. Otherwise one blemish would make a letter of each record that has the schema.
func parseAvro(known *avro.SchemaCache, text string, strict bool) (*avro.Schema, error) {
	var tree any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if !json.Valid([]byte(text)) || decoder.Decode(&tree) != nil {
		return known.Parse(text, anyName)
	}
	parse := func(keepDefaults bool) (*avro.Schema, error) {
		tidyAvro(tree, keepDefaults)
		tidied, _ := json.Marshal(tree) // What was decoded encodes.
		return known.Parse(string(tidied), anyName)
	}
	schema, err := parse(true)
	if err != nil && !strict {
		// A registry takes a default of the wrong type, and a writer's defaults play no part in reading.
		if schema, again := parse(false); again == nil {
			return schema, nil
		}
	}
	return schema, err
}

func tidyAvro(tree any, keepDefaults bool) {
	if union, ok := tree.([]any); ok {
		for _, branch := range union {
			tidyAvro(branch, keepDefaults)
		}
	}
	node, ok := tree.(map[string]any)
	if !ok {
		return
	}
	if node["logicalType"] == "decimal" && !validDecimal(node) {
		// The specification says to ignore a logical type that is not valid.
		for _, key := range []string{"logicalType", "precision", "scale"} {
			delete(node, key)
		}
	}
	for _, key := range []string{"type", "items", "values"} {
		tidyAvro(node[key], keepDefaults)
	}
	fields, _ := node["fields"].([]any)
	for _, each := range fields {
		field, _ := each.(map[string]any)
		// On a field, and not on its type, a logical type means nothing. The sort order is never used here.
		delete(field, "logicalType")
		delete(field, "order")
		if !keepDefaults {
			delete(field, "default")
		}
		tidyAvro(field["type"], keepDefaults)
	}
}

func validDecimal(node map[string]any) bool {
	if node["type"] != "bytes" && node["type"] != "fixed" {
		return false
	}
	text, _ := json.Marshal(node) // What was decoded encodes.
	_, err := avro.Parse(string(text), anyName)
	return err == nil
}
