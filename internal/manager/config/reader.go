package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway-streams/spillway/internal/manager/store"
)

// reader walks a YAML document and collects its mistakes.
type reader struct {
	file     string
	getenv   func(string) string
	mistakes []mistake
	// visits bounds the walk, which aliases could otherwise multiply.
	visits int
}

type mistake struct {
	// line is 0 if it is not known.
	line int
	text string
}

func (m mistake) in(file string) error {
	if m.line == 0 {
		return fmt.Errorf("%s: %s", file, m.text)
	}
	return fmt.Errorf("%s:%d: %s", file, m.line, m.text)
}

// fields has a function for each key that a mapping may have.
type fields map[string]func(*yaml.Node)

func (r *reader) fail(at *yaml.Node, format string, args ...any) {
	r.mistakes = append(r.mistakes, mistake{at.Line, fmt.Sprintf(format, args...)})
}

func (r *reader) check(at *yaml.Node, err error) bool {
	if err != nil {
		r.fail(at, "%v", err)
	}
	return err == nil
}

// entries visits each key and value of a mapping.
func (r *reader) entries(node *yaml.Node, what string, visit func(key, value *yaml.Node)) {
	const maxVisits = 100_000
	node = resolved(node)
	if node.Kind != yaml.MappingNode {
		if !isNull(node) {
			r.fail(node, "%s must be a mapping of name: value", what)
		}
		return
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		r.visits++
		if r.visits >= maxVisits {
			if r.visits == maxVisits {
				r.fail(key, "the file has more than %d settings", maxVisits)
			}
			return
		}
		if line, repeated := seen[key.Value]; repeated {
			r.fail(key, "%q is already set on line %d", key.Value, line)
			continue
		}
		seen[key.Value] = key.Line
		visit(key, resolved(pair[1]))
	}
}

func (r *reader) mapping(node *yaml.Node, what string, known fields) {
	r.entries(node, what, func(key, value *yaml.Node) {
		if read := known[key.Value]; read != nil {
			read(value)
		} else {
			r.fail(key, "%s has no setting %q; it has %s", what, key.Value, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
	})
}

func (r *reader) require(node *yaml.Node, what string, keys ...string) {
	for _, key := range keys {
		if child(node, key) == nil && (node.Kind == yaml.MappingNode || isNull(node)) {
			r.fail(node, "%s needs %s", what, key)
		}
	}
}

// requireOne reports a mapping that does not have exactly one of keys.
func (r *reader) requireOne(node *yaml.Node, what string, keys ...string) {
	present := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return child(node, key) == nil })
	if len(present) != 1 {
		r.fail(node, "%s needs exactly one of %s", what, strings.Join(keys, ", "))
	}
}

// each visits the items of a list. A single item needs no list around it.
func (r *reader) each(node *yaml.Node, visit func(*yaml.Node)) {
	if node.Kind != yaml.SequenceNode {
		if !isNull(node) {
			visit(node)
		}
		return
	}
	for _, item := range node.Content {
		visit(resolved(item))
	}
}

func (r *reader) scalar(node *yaml.Node) (string, bool) {
	if node.Style&yaml.FlowStyle != 0 {
		r.fail(node, "one value is needed here; text that starts with { or [ needs quotes around it")
		return "", false
	}
	if node.Kind != yaml.ScalarNode || isNull(node) || node.Value == "" {
		r.fail(node, "one value is needed here")
		return "", false
	}
	return node.Value, true
}

const takesNoVariable = "this setting takes no ${NAME}; write the value itself"

// text reads a name that is taken as it is written.
func (r *reader) text(into *string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		*into, _ = r.scalar(node)
		if variable.MatchString(*into) {
			r.fail(node, takesNoVariable)
		}
	}
}

// parsed reads a value through parse, whose error is the mistake.
func parsed[T any](r *reader, into *T, parse func(string) (T, error)) func(*yaml.Node) {
	return func(node *yaml.Node) {
		if text, ok := r.scalar(node); ok {
			var err error
			if *into, err = parse(text); err != nil {
				r.fail(node, "%q: %v", text, err)
			}
		}
	}
}

var (
	variable = regexp.MustCompile(`\$\{(\w+)\}`)
	// otherVariable is how shells and template engines write one. A user name such as $ConnectionString is text.
	otherVariable = regexp.MustCompile(`\$[{(]|\{\{|(^|[/:@])\$[A-Z][A-Z0-9_]*\b|%[A-Z][A-Z0-9_]{2,}%`)
)

// expanded reads text in which ${NAME} stands for an environment variable.
func (r *reader) expanded(into *string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		text, _ := r.scalar(node)
		if otherVariable.MatchString(variable.ReplaceAllString(text, "")) {
			r.fail(node, "write a variable as ${NAME}, with nothing else between the braces")
			return
		}
		*into = variable.ReplaceAllStringFunc(text, func(reference string) string {
			name := reference[2 : len(reference)-1]
			value := r.getenv(name)
			if value == "" {
				r.fail(node, "the environment variable %s is not set", name)
			}
			return value
		})
	}
}

func (r *reader) secret(into *string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		if variable.FindString(node.Value) != node.Value {
			r.fail(node, "a secret comes from the environment: write ${NAME}")
			return
		}
		r.expanded(into)(node)
	}
}

// list reads values with variables. Commas separate values too, so that one variable can hold several.
func (r *reader) list(into *[]string, check func(string) error) func(*yaml.Node) {
	return func(node *yaml.Node) {
		r.each(node, func(item *yaml.Node) {
			var text string
			r.expanded(&text)(item)
			for value := range strings.SplitSeq(text, ",") {
				value = strings.TrimSpace(value)
				if value != "" && (check == nil || r.check(item, check(value))) {
					*into = append(*into, value)
				}
			}
		})
	}
}

// path reads a file's name, which is relative to the configuration's own.
func (r *reader) path(into *string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		r.expanded(into)(node)
		if strings.HasPrefix(*into, "~/") || strings.HasPrefix(*into, `~\`) {
			r.fail(node, "only a shell knows ~; write ${HOME}")
			*into = ""
		} else if *into != "" && !filepath.IsAbs(*into) {
			*into = filepath.Join(filepath.Dir(r.file), *into)
		}
	}
}

func (r *reader) boolean(into *bool) func(*yaml.Node) {
	return func(node *yaml.Node) {
		switch strings.ToLower(node.Value) {
		case "true", "yes", "on":
			*into = true
		case "false", "no", "off":
			*into = false
		default:
			r.fail(node, "%q: write true or false", node.Value)
		}
	}
}

func (r *reader) positiveAge(into *time.Duration) func(*yaml.Node) {
	return parsed(r, into, func(text string) (time.Duration, error) {
		age, err := store.ParseAge(text)
		if err == nil && age == 0 {
			err = fmt.Errorf("it must be above zero; leave the setting out for its default")
		}
		return age, err
	})
}

func count(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("write a whole number above zero")
	}
	return n, nil
}
