package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/avro"

	"github.com/spillway-streams/spillway/serde"
)

// AvroSchema is a compiled Avro schema. A union at its top declares one type for each branch,
// which is how a subject holds several kinds of event.
type AvroSchema struct {
	// Whole has its references inlined.
	Whole *avro.Schema
	union bool
	types []*AvroType
}

// AvroType is an Avro schema, or one branch of a union at its top.
type AvroType struct {
	// Writer describes the body of a payload.
	Writer func() (*avro.Schema, error)
	node   *avroNode
	// branch is the union index that starts each payload, if the schema is a union.
	branch []byte
	// bare is set for a schema of bytes alone, whose payload Confluent's serializers write with no length.
	bare bool
	// choices is set if the schema has a union of several types besides null.
	choices bool
}

func compileAvro(source *Source) (Schema, error) {
	var known avro.SchemaCache
	for _, imported := range source.closure() {
		if _, err := parseAvro(&known, imported.Source.Text, false); err != nil {
			return nil, fmt.Errorf("reference %q: %w", imported.Name, err)
		}
	}
	whole, err := parseAvro(&known, source.Text, source.Strict)
	if err != nil {
		return nil, err
	}
	root := whole.Root()
	tree := avroTree{named: map[string]*avroNode{}}
	node, err := tree.build(root, "")
	if err != nil {
		return nil, err
	}
	schema := &AvroSchema{Whole: whole, union: node.kind == avroUnion}
	if !schema.union {
		schema.types = []*AvroType{{
			Writer: func() (*avro.Schema, error) { return whole, nil },
			node:   node, bare: node.kind == avroBytes, choices: tree.choices,
		}}
		return schema, nil
	}
	for i, branch := range node.children {
		schema.types = append(schema.types, &AvroType{
			Writer: sync.OnceValues(func() (*avro.Schema, error) {
				writer, err := root.Branches[i].Schema(anyName)
				return writer, Blame(ErrInvalidSchema, err)
			}),
			node: branch, branch: binary.AppendVarint(nil, int64(i)), choices: tree.choices,
		})
	}
	return schema, nil
}

// anyName accepts the names that registries have long accepted, such as namespaces with hyphens.
var anyName = avro.WithLaxNames(nil)

// Type implements Schema.
func (s *AvroSchema) Type(_ []int, payload []byte) (Type, error) {
	if !s.union {
		return s.types[0], nil
	}
	branch, n := binary.Varint(payload)
	if n <= 0 || branch < 0 || branch >= int64(len(s.types)) {
		return nil, malformed("it starts with no branch of its Avro union")
	}
	return s.types[branch], nil
}

// Named implements Schema.
func (s *AvroSchema) Named(name string) (Type, bool) {
	i := slices.IndexFunc(s.types, func(t *AvroType) bool { return name == "" || t.Name() == name })
	if i < 0 {
		return nil, false
	}
	return s.types[i], true
}

// Name implements Type.
func (t *AvroType) Name() string { return t.node.name }

// Indexes implements Type.
func (*AvroType) Indexes() []byte { return nil }

// body returns the part of a payload that Writer describes.
func (t *AvroType) body(payload []byte) []byte {
	switch {
	case t.bare:
		return append(binary.AppendVarint(nil, int64(len(payload))), payload...)
	case t.branch != nil:
		_, n := binary.Varint(payload)
		return payload[n:]
	}
	return payload
}

// Check implements Type. It allocates nothing, which makes passing a payload through cheap.
func (t *AvroType) Check(payload []byte, limits Limits) error {
	r := avroReader{data: t.body(payload), budget: newBudget(limits, payload)}
	if r.skip(t.node, 0) && len(r.data) > 0 {
		return malformed("%d bytes follow the Avro value; was it written with another schema?", len(r.data))
	}
	return r.failure()
}

// Data implements Type.
func (t *AvroType) Data(payload []byte) (any, error) {
	writer, err := t.Writer()
	if err != nil {
		return nil, err
	}
	var data any
	if !t.choices {
		_, err = writer.Decode(t.body(payload), &data)
		return data, Blame(serde.ErrMalformed, err)
	}
	if _, err = writer.Decode(t.body(payload), &data, avro.TaggedUnions()); err != nil {
		return nil, Blame(serde.ErrMalformed, err)
	}
	return untag(t.node, data), nil
}

// untag takes the branch's name off each union that has only one type besides null. The others
// keep it: without it, encoding the data again could pick another branch.
func untag(node *avroNode, data any) any {
	switch value := data.(type) {
	case []any:
		for i := range value {
			value[i] = untag(node.children[0], value[i])
		}
	case map[string]any:
		if node.kind == avroRecord {
			for i, field := range node.labels {
				value[field] = untag(node.children[i], value[field])
			}
			break
		}
		for key, inner := range value {
			child := 0
			if node.kind == avroUnion {
				child = slices.IndexFunc(node.children, func(branch *avroNode) bool { return branch.name == key })
			}
			if child >= 0 {
				value[key] = untag(node.children[child], inner)
			}
			if node.kind == avroUnion && !node.choice {
				return value[key]
			}
		}
	}
	return data
}

// Encode implements Type.
func (t *AvroType) Encode(data any) ([]byte, error) {
	writer, err := t.Writer()
	if err != nil {
		return nil, err
	}
	payload, err := writer.AppendEncode(slices.Clip(t.branch), data)
	if err != nil {
		return nil, Blame(ErrInvalidValue, err)
	}
	if t.bare {
		_, n := binary.Varint(payload)
		payload = payload[n:]
	}
	// The encoder lets through what readers refuse, such as a string that is not UTF-8.
	return payload, Blame(ErrInvalidValue, t.Check(payload, Own))
}

// Fits says why no payload of this type could be decoded into into, which is a pointer.
// It finds a field that a struct lacks or has the wrong type for, unless it is inside a union or a collection.
func (t *AvroType) Fits(into any) error {
	writer, err := t.Writer()
	if err != nil {
		return err
	}
	// Zeros are a value of any type. What a Go type's own methods make of them says nothing.
	_, err = writer.Decode(make([]byte, 1<<16), into)
	if misfit, ok := errors.AsType[*avro.SemanticError](err); ok && (misfit.AvroType == "record" && strings.Contains(err.Error(), "missing field") || misfit.Err == nil && !t.choices) {
		return err
	}
	return nil
}
