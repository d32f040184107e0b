package config

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func isPlain(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Style == 0 }

func child(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}

var curlyQuoted = regexp.MustCompile(`^[“”„‘’].*[“”‘’]$`)

// prepare carries out merges, and refuses what is sound YAML but not what its author meant.
func (r *reader) prepare(node *yaml.Node) {
	switch {
	case node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!"):
		r.fail(node, "! starts a YAML tag, and none is supported; put the value in quotes, or write ${NAME} for a variable")
	case isPlain(node) && hasInvisible(node.Value):
		r.fail(node, "%s; if it is meant, put the value in quotes", invisibleText(node.Value))
	case isPlain(node) && curlyQuoted.MatchString(node.Value):
		r.fail(node, `curly quotes are not quotes to YAML; type " or '`)
	}
	for _, inner := range node.Content {
		r.prepare(inner)
	}
	if node.Kind == yaml.MappingNode {
		r.merge(node)
	}
}

// merge replaces each <<: with the entries that it stands for and that the mapping does not have.
// An anchor comes before its aliases, so its own merges are done.
func (r *reader) merge(mapping *yaml.Node) {
	var own, sources []*yaml.Node
	taken := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Tag == "!!merge" {
			r.each(resolved(pair[1]), func(source *yaml.Node) { sources = append(sources, source) })
		} else {
			own, taken[pair[0].Value] = append(own, pair...), true
		}
	}
	mapping.Content = own
	for _, source := range sources {
		r.entries(source, "what << merges", func(key, value *yaml.Node) {
			if !taken[key.Value] {
				mapping.Content, taken[key.Value] = append(mapping.Content, key, value), true
			}
		})
	}
}

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)

// literal keeps YAML from making other data of a field's value than was written.
func (r *reader) literal(node *yaml.Node, seen map[*yaml.Node]bool) {
	node = resolved(node)
	if seen[node] {
		return
	}
	seen[node] = true
	if node.Tag == "!!timestamp" {
		node.Tag = "!!str"
	} else if isPlain(node) && leadingZero.MatchString(node.Value) {
		r.fail(node, "%s: put it in quotes if it is text, or write the number without a leading zero", node.Value)
	}
	for _, inner := range node.Content {
		r.literal(inner, seen)
	}
}
