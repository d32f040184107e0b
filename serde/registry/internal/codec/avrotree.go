package codec

import (
	"fmt"
	"strings"

	"github.com/twmb/avro"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

type avroKind uint8

const (
	avroNull avroKind = iota
	avroBoolean
	avroInt
	avroLong
	avroFloat
	avroDouble
	avroBytes
	avroString
	avroFixed
	avroEnum
	avroRecord
	avroArray
	avroMap
	avroUnion
)

var avroKinds = map[string]avroKind{
	"null": avroNull, "boolean": avroBoolean, "int": avroInt, "long": avroLong, "float": avroFloat, "double": avroDouble,
	"bytes": avroBytes, "string": avroString, "fixed": avroFixed, "enum": avroEnum, "record": avroRecord, "error": avroRecord,
	"array": avroArray, "map": avroMap, "union": avroUnion,
}

// avroNode is a schema in the form that is quickest to walk beside a payload. Recursive types are cycles.
type avroNode struct {
	kind avroKind
	// choice marks a union of several types besides null.
	choice bool
	// name is the full name of a named type, and otherwise the kind's.
	name    string
	logical string
	// children are a record's fields, a union's branches, or the one type in an array or a map.
	children []*avroNode
	// labels are a record's field names, or an enum's symbols.
	labels      []string
	size, scale int
	// from is the library's node, which has aliases and defaults.
	from *avro.SchemaNode
	// meaning is nil for null.
	meaning *datum.Type
}

type avroTree struct {
	named   map[string]*avroNode
	choices bool
}

func (t *avroTree) build(from *avro.SchemaNode, namespace string) (*avroNode, error) {
	kind, builtin := avroKinds[from.Type]
	if !builtin {
		for _, name := range []string{namespace + "." + from.Type, strings.TrimPrefix(from.Type, ".")} {
			if node, found := t.named[name]; found {
				return node, nil
			}
		}
		return nil, fmt.Errorf("type %q is used before it is defined", from.Type)
	}
	node := &avroNode{kind: kind, name: from.Type, logical: from.LogicalType, size: from.Size, scale: from.Scale, from: from}
	node.meaning = &datum.Type{Kind: avroMeanings[kind]}
	if kind == avroRecord || kind == avroEnum || kind == avroFixed {
		node.name, namespace = from.Name, from.Namespace
		if dot := strings.LastIndexByte(from.Name, '.'); dot >= 0 {
			node.name, namespace = strings.TrimPrefix(from.Name, "."), from.Name[:dot]
		} else if namespace != "" {
			node.name = namespace + "." + from.Name
		}
		t.named[node.name] = node
	}

	var children []*avro.SchemaNode
	switch kind {
	case avroEnum:
		node.labels = from.Symbols
	case avroRecord:
		for i, field := range from.Fields {
			node.labels, children = append(node.labels, field.Name), append(children, &from.Fields[i].Type)
		}
	case avroArray:
		children = append(children, from.Items)
	case avroMap:
		children = append(children, from.Values)
	case avroUnion:
		others := 0
		for i, branch := range from.Branches {
			children = append(children, &from.Branches[i])
			if branch.Type != "null" {
				others++
			}
		}
		node.choice = others > 1
		t.choices = t.choices || node.choice
	default:
	}
	for _, child := range children {
		built, err := t.build(child, namespace)
		if err != nil {
			return nil, err
		}
		node.children = append(node.children, built)
	}
	node.describe()
	return node, nil
}
