package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway-streams/spillway/internal/manager/expr"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/names"
)

// CheckTopic says why text is no topic's name.
func CheckTopic(text string) error {
	if err := names.CheckTopic(text); err != nil {
		return fmt.Errorf("%q is no topic name: %w", text, err)
	}
	return nil
}

// ParsePattern returns an expression that matches whole topic names.
func ParsePattern(text string) (*regexp.Regexp, error) {
	if _, err := regexp.Compile(text); err != nil {
		return nil, fmt.Errorf(`it must be a regular expression, such as .*\.dlq: %w`, err)
	}
	switch {
	case variable.MatchString(text):
		return nil, errors.New(takesNoVariable)
	case strings.Contains(text, "-*") || strings.Contains(text, "_*"):
		return nil, errors.New("in a regular expression, * repeats the character before it; write .* for any text")
	}
	return regexp.Compile("^(?:" + text + ")$")
}

func (r *reader) workflow(node *yaml.Node, c *Config) {
	w := &Workflow{}
	var rules *yaml.Node
	unclaimed := func(topic string) error {
		if other := c.Workflows.Reading(topic); other != nil && slices.Contains(other.Topics, topic) {
			return fmt.Errorf("the workflow %s already reads %s", other.Name, topic)
		}
		return CheckTopic(topic)
	}
	r.mapping(node, "a workflow", fields{
		"name": parsed(r, &w.Name, name), "topics": r.list(&w.Topics, unclaimed), "pattern": parsed(r, &w.Pattern, ParsePattern),
		"table":               func(node *yaml.Node) { w.Table = r.table(node) },
		"message_type_header": r.text(&w.TypeHeader),
		"traits": func(node *yaml.Node) {
			r.entries(node, "traits", func(key, value *yaml.Node) { w.Traits = append(w.Traits, r.trait(key, value)) })
		},
		"resend":    func(node *yaml.Node) { r.resend(node, w) },
		"rules":     func(node *yaml.Node) { rules = node },
		"retention": r.positiveAge(&w.Retention),
	})
	if node.Kind != yaml.MappingNode {
		return
	}
	r.require(node, "a workflow", "name")
	topics := child(node, "topics")
	if kafka := topics != nil || child(node, "pattern") != nil; kafka == (w.Table != nil) {
		r.fail(node, "a workflow needs topics or a pattern, or else a table")
	} else if topics != nil && (isNull(topics) || topics.Kind == yaml.SequenceNode && len(topics.Content) == 0) {
		r.fail(topics, "topics is empty")
	}
	if w.Name != "" && slices.ContainsFunc(c.Workflows, func(other *Workflow) bool { return other.Name == w.Name }) {
		r.fail(child(node, "name"), "two workflows are named %s", w.Name)
	}
	c.Workflows = append(c.Workflows, w)
	if c.Workflows.Reading(w.Target.To) != nil && w.Target.To != "" {
		r.fail(child(node, "resend"), "%s is read as a dead-letter topic, so resends to it would come straight back", w.Target.To)
	}
	if rules != nil {
		r.each(rules, func(node *yaml.Node) { r.rule(node, w, c) })
	}
}

func (r *reader) table(node *yaml.Node) *Table {
	t := &Table{Every: 10 * time.Second, Catalog: Catalog{Properties: map[string]string{}}}
	c := &t.Catalog
	property := func(key, value *yaml.Node) {
		var text string
		if isSecretProperty(key.Value) {
			r.secret(&text)(value)
		} else {
			r.expanded(&text)(value)
		}
		c.Properties[key.Value] = text
	}
	r.mapping(node, "table", fields{
		"name": r.text(&t.Name), "every": r.positiveAge(&t.Every),
		"catalog": func(node *yaml.Node) {
			t.Where = r.file + ":" + strconv.Itoa(node.Line)
			r.mapping(node, "catalog", fields{
				"dir": r.path(&c.Dir), "type": r.text(&c.Type), "uri": r.address(&c.URI), "name": r.text(&c.Name), "warehouse": r.expanded(&c.Warehouse),
				"properties": func(node *yaml.Node) { r.entries(node, "properties", property) },
			})
		},
	})
	r.require(node, "table", "name", "catalog")
	return t
}

func isSecretProperty(key string) bool {
	return slices.ContainsFunc([]string{"token", "credential", "password", "secret-access-key"}, func(end string) bool { return strings.HasSuffix(key, end) })
}

func (r *reader) trait(key, node *yaml.Node) Trait {
	t := Trait{Name: key.Value}
	r.check(key, store.CheckName(t.Name))
	r.mapping(node, "a trait", fields{"header": r.text(&t.Header), "field": parsed(r, &t.Field, expr.ParsePath), "cel": parsed(r, &t.CEL, expr.Compile)})
	r.requireOne(node, "a trait", "header", "field", "cel")
	for _, part := range node.Content {
		t.Definition += strconv.Quote(resolved(part).Value)
	}
	return t
}

func (r *reader) resend(node *yaml.Node, w *Workflow) {
	r.mapping(node, "resend", fields{
		"to": r.text(&w.Target.To), "to_source": r.boolean(&w.Target.ToSource), "keep_timestamp": r.boolean(&w.KeepTimestamp),
		"changes": func(node *yaml.Node) {
			r.each(node, func(node *yaml.Node) { w.Changes = append(w.Changes, r.change(node)) })
		},
	})
	if to := child(node, "to"); to != nil {
		r.check(to, w.Target.Check())
	}
}

func (r *reader) change(node *yaml.Node) Change {
	var c Change
	known := fields{
		"cel":   parsed(r, &c.CEL, expr.Compile),
		"value": func(*yaml.Node) {}, // Its meaning depends on the operation.
	}
	var operations []string
	for _, operation := range []Operation{SetHeader, RemoveHeader, SetField, RemoveField, Replace} {
		operations = append(operations, string(operation))
		known[string(operation)] = func(node *yaml.Node) {
			c.Operation = operation
			r.text(&c.Name)(node)
			if operation == SetField || operation == RemoveField {
				parsed(r, &c.Field, expr.ParsePath)(node)
			} else if operation == Replace && c.Name != "key" && c.Name != "value" {
				r.fail(node, "%q: replace takes key or value", c.Name)
			}
		}
	}
	r.mapping(node, "a change", known)
	r.requireOne(node, "a change", operations...)
	value := child(node, "value")
	switch c.Operation {
	case SetHeader, SetField, Replace:
		r.requireOne(node, string(c.Operation), "value", "cel")
	case RemoveHeader, RemoveField:
		if value != nil || child(node, "cel") != nil {
			r.fail(node, "%s takes no value or cel", c.Operation)
		}
	}
	if value != nil {
		c.Value = r.fixedValue(resolved(value), c.Operation)
	}
	return c
}

func (r *reader) fixedValue(node *yaml.Node, operation Operation) (value any) {
	if node.Kind == yaml.ScalarNode && node.Value != "" && variable.FindString(node.Value) == node.Value {
		r.fail(node, takesNoVariable+", or give that text with cel")
	}
	if node.Kind == yaml.ScalarNode && !isNull(node) && operation != SetField {
		return node.Value // A header of 1.10 or 007 is that text, not the number that YAML reads.
	}
	if r.literal(node, map[*yaml.Node]bool{}); r.check(node, node.Decode(&value)) {
		_, err := expr.JSON(value)
		r.check(node, err)
	}
	return value
}

func (r *reader) filter(node *yaml.Node) store.Filter {
	all := url.Values{}
	r.entries(node, "a filter", func(key, value *yaml.Node) {
		var list []string
		if key.Value == "trait" && value.Kind == yaml.MappingNode {
			r.entries(value, "trait", func(name, values *yaml.Node) {
				r.each(values, func(item *yaml.Node) {
					text, _ := r.scalar(item)
					list = append(list, name.Value+"="+text)
				})
			})
		} else {
			r.each(value, func(item *yaml.Node) {
				text, _ := r.scalar(item)
				list = append(list, text)
			})
		}
		if len(list) == 0 {
			r.fail(key, "%s is empty, and would match every letter", key.Value)
		} else if _, err := store.ParseFilter(url.Values{key.Value: list}); r.check(key, err) {
			all[key.Value] = list
		}
	})
	f, err := store.ParseFilter(all)
	r.check(node, err)
	return f
}

func (r *reader) rule(node *yaml.Node, w *Workflow, c *Config) {
	rule := store.RuleSpec{Workflow: w.Name}
	var ruleName string
	var inline *store.Filter
	before := len(r.mistakes)
	r.mapping(node, "a rule", fields{
		"name": parsed(r, &ruleName, name),
		"filter": func(node *yaml.Node) {
			if node.Kind == yaml.MappingNode {
				inline = new(r.filter(node))
			} else if r.text(&rule.Filter)(node); rule.Filter != "" {
				if _, exists := c.Filters[rule.Filter]; !exists {
					r.fail(node, "there is no filter %q under filters", rule.Filter)
				}
			}
		},
		"action": parsed(r, &rule.Action, func(text string) (store.Action, error) {
			if action := store.Action(text); action.Result() != "" && action != store.Reopen {
				return action, nil
			}
			return "", errors.New("write resend, dismiss or mark_handled")
		}),
		"delay": parsed(r, &rule.Delay, func(text string) (string, error) {
			_, err := store.ParseAge(text)
			return text, err
		}),
		"rate": parsed(r, &rule.Rate, func(text string) (float64, error) {
			rate, err := strconv.ParseFloat(text, 64)
			if err != nil {
				return 0, errors.New("write the number of letters a second")
			}
			return rate, store.Work{Action: store.Resend, Rate: rate}.Check()
		}),
		"max_resends": parsed(r, &rule.MaxResends, count), "to": r.text(&rule.To), "to_source": r.boolean(&rule.ToSource),
		"fetch_missing": r.boolean(&rule.FetchMissing),
	})
	if r.require(node, "a rule", "name", "filter", "action"); len(r.mistakes) > before {
		return
	}
	if _, taken := c.Rules[ruleName]; taken {
		r.fail(child(node, "name"), "two rules are named %s", ruleName)
	} else if _, taken := c.Filters[ruleName]; taken && inline != nil {
		r.fail(child(node, "name"), "this rule's filter takes its name, and there is already a filter %s", ruleName)
	} else if inline != nil {
		c.Filters[ruleName], rule.Filter = *inline, ruleName
	}
	if w.Name != "" && rule.Filter != "" {
		r.check(node, rule.Check())
	}
	c.Rules[ruleName] = rule
}
