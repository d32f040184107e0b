package codec

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

var knownDraft = regexp.MustCompile(`^https?://json-schema\.org/(schema|draft-0[467]/schema|draft/(2019-09|2020-12)/schema)#?$`)

// jsonDocuments has each schema that a compiler has been given, by its URL.
type jsonDocuments map[string]any

// parse reads a schema as Confluent's registry does, which checks none against its draft's metaschema.
func (all jsonDocuments) parse(url, text string) (any, error) {
	root, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	top, _ := root.(map[string]any)
	draft, _ := top["$schema"].(string)
	if !knownDraft.MatchString(draft) {
		delete(top, "$schema")
	}
	tidyJSON(root, strings.Contains(draft, "draft-04"))
	all[url] = root
	return root, nil
}

// tidyJSON mends what a metaschema refuses and has only one meaning.
func tidyJSON(tree any, draft4 bool) {
	if list, ok := tree.([]any); ok {
		for _, inner := range list {
			tidyJSON(inner, draft4)
		}
	}
	node, ok := tree.(map[string]any)
	if !ok {
		return
	}
	for key, value := range node {
		switch key {
		case "enum", "required", "type":
			if list, ok := value.([]any); ok {
				node[key] = distinct(list)
			}
		case "properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas":
			named, _ := value.(map[string]any)
			for _, inner := range named {
				tidyJSON(inner, draft4)
			}
		case "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties", "unevaluatedProperties",
			"propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else":
			tidyJSON(value, draft4)
		case "title", "description", "$comment", "format":
			if _, ok := value.(string); !ok {
				delete(node, key)
			}
		case "examples", "readOnly", "writeOnly", "deprecated":
			delete(node, key)
		}
	}
	if required, ok := node["required"].([]any); ok && len(required) == 0 {
		delete(node, "required")
	}
	// Draft 4 has a boolean beside the bound, and its schemas often do not say which draft they are.
	for flag, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if exclusive, ok := node[flag].(bool); ok && !draft4 {
			delete(node, flag)
			if exclusive && node[bound] != nil {
				node[flag] = node[bound]
			}
		}
	}
}

func distinct(list []any) []any {
	seen := map[string]bool{}
	return slices.DeleteFunc(list, func(value any) bool {
		text, _ := json.Marshal(value) // What was decoded encodes.
		repeated := seen[string(text)]
		seen[string(text)] = true
		return repeated
	})
}
