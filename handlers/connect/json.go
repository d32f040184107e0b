package connect

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/base/names"
)

// Each pattern matches strings too, so that what is inside one is left alone.
const quoted = `"(?:\\.|[^"\\\n])*"`

var (
	comment       = regexp.MustCompile(quoted + `|(?://|#).*|/\*(?s:.*?)(?:\*/|\z)`)
	trailingComma = regexp.MustCompile(quoted + `|,\s*[}\]]`)
)

// plainJSON removes comments and trailing commas. Every line keeps its number.
func plainJSON(text string) string {
	text = comment.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == '"' {
			return match
		}
		return " " + strings.Repeat("\n", strings.Count(match, "\n"))
	})
	return trailingComma.ReplaceAllStringFunc(text, func(match string) string { return strings.TrimPrefix(match, ",") })
}

func looksLikeJSON(text string) bool {
	text = strings.TrimSpace(text)
	return strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")
}

// parseJSON reads both bodies of Connect's REST API: a config alone, or a name and a config.
func parseJSON(text string) (Settings, error) {
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+strings.Count(text[:max(syntax.Offset-1, 0)], "\n"), err)
		}
		return nil, fmt.Errorf("it is not valid JSON: %w", err)
	}
	var config map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&config) != nil {
		return nil, errors.New("it is a JSON list; give one connector, as an object")
	}

	if _, failed := config["error_code"]; failed {
		return nil, errors.New("it is an error from Connect's REST API, not a connector's configuration")
	}

	settings := Settings{}
	if inner, wrapped := config["config"].(map[string]any); wrapped {
		delete(config, "config")
		if err := checkPlace(config); err != nil {
			return nil, err
		}
		if name, ok := config[keyName].(string); ok {
			settings[keyName] = name
		}
		config = inner
	}
	for _, key := range slices.Sorted(maps.Keys(config)) {
		switch value := config[key].(type) {
		case nil: // As in Connect, null means the default.
		case map[string]any, []any:
			if aboutErrors(key) {
				return nil, fmt.Errorf(`%q is an object or a list; write each setting as one key, such as "errors.tolerance": "all"`, names.Label(key))
			}
			if err := checkPlace(value); err != nil {
				return nil, err
			}
		default:
			settings[key] = fmt.Sprint(value)
		}
	}
	return settings, nil
}

// checkPlace refuses errors.* settings where they would have no effect.
func checkPlace(value any) error {
	var inner []any
	switch value := value.(type) {
	case []any:
		inner = value
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if aboutErrors(key) {
				return fmt.Errorf(`%q is out of place; settings go in the top-level "config" object, or at the top level if there is none`, names.Label(key))
			}
			inner = append(inner, value[key])
		}
	}
	for _, each := range inner {
		if err := checkPlace(each); err != nil {
			return err
		}
	}
	return nil
}
