package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/manager/expr"
	"github.com/spillway-streams/spillway/internal/manager/store"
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
		"name": func(node *yaml.Node) {
			t.NameWhere = r.file + ":" + strconv.Itoa(node.Line)
			r.text(&t.Name)(node)
		},
		"every": r.positiveAge(&t.Every),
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
