package rows

import (
	"encoding/binary"

	"github.com/apache/iceberg-go"
)

// Row is a checked value, in a form that lives only in memory. It names fields by id, so it stays
// good while its schema gains columns or widens them.
//
// A struct is, for each field that is not null, its id plus one and its value; then a zero.
// A list or a map is a count, then the items. An item starts with 0 if it is null, else with 1.
type Row struct {
	Data []byte
	// Weight is about the bytes that the row takes in Arrow.
	Weight int
}

type encoder struct {
	*Schema
	doc    *Document
	out    []byte
	weight int
}

// Encode checks the document against the schema. The row is written over scratch if it fits there.
// The error is an *Error.
func (s *Schema) Encode(doc *Document, scratch []byte) (Row, error) {
	e := encoder{Schema: s, doc: doc, out: scratch[:0], weight: s.root.width}
	if err := e.object(s.root, 0); err != nil {
		return Row{}, err
	}
	return Row{Data: e.out, Weight: e.weight + len(e.out)}, nil
}

// value encodes the node at index at, which is not null.
func (e *encoder) value(c *column, at int) (err *Error) {
	switch n := &e.doc.nodes[at]; {
	case c.shape == shapeScalar:
		e.out, err = e.options.appendScalar(e.out, c.field.Type, n)
		return err
	case c.shape == shapeStruct && n.kind == kindObject:
		return e.object(c, at)
	case c.shape == shapeList && n.kind == kindList, c.shape == shapeMap && n.kind == kindObject:
		return e.items(c, at)
	default:
		return mismatch(n, c.typeName())
	}
}

func (e *encoder) object(c *column, at int) *Error {
	e.stamp++
	stamp, next := e.stamp, 0
	for i := range e.doc.children(at) {
		n := &e.doc.nodes[i]
		position := c.lookup(n.name, next)
		if position < 0 {
			if n.kind == kindNull || e.options.IgnoreUnknown {
				continue
			}
			return (&Error{reason: "the table has no such column", Evolvable: true}).in(n.name, false)
		}
		next = position + 1
		if err := e.field(c.children[position], i, stamp); err != nil {
			return err.in(n.name, true)
		}
	}
	for _, child := range c.children {
		if child.seen == stamp {
			continue
		}
		var err *Error
		if child.absent != nil {
			e.out, err = e.options.appendScalar(e.tag(child), child.field.Type, child.absent)
		} else if child.field.Required {
			err = refuse("it is missing, and its column is required")
		}
		if err != nil {
			return err.in(child.field.Name, true)
		}
	}
	e.out = append(e.out, 0)
	return nil
}

func (e *encoder) tag(c *column) []byte { return binary.AppendUvarint(e.out, uint64(c.field.ID)+1) }

func (e *encoder) field(c *column, at int, stamp uint64) *Error {
	if c.seen == stamp {
		return refuse("it is given twice")
	}
	c.seen = stamp
	if e.doc.nodes[at].kind == kindNull {
		return allowNull(c)
	}
	e.out = e.tag(c)
	return e.value(c, at)
}

func allowNull(c *column) *Error {
	if c.field.Required {
		return refuse("it is null, and its column is required")
	}
	return nil
}

func (e *encoder) items(c *column, at int) *Error {
	item, step, count := c.children[len(c.children)-1], stepElement, 0
	for range e.doc.children(at) {
		count++
	}
	if e.weight += count * item.width; e.weight > maxWeight && !e.doc.Trusted {
		return refuse("with a null in each absent column, the row would take over %d MiB", maxWeight>>20)
	}
	e.out = binary.AppendUvarint(e.out, uint64(count))
	var keys map[string]bool
	if c.shape == shapeMap {
		step, keys = stepEntry, make(map[string]bool, count)
	}
	for i := range e.doc.children(at) {
		var err *Error
		if c.shape == shapeMap {
			err = e.key(c.children[0], e.doc.nodes[i].name, keys)
		}
		if err == nil {
			err = e.item(item, i)
		}
		if err != nil {
			return err.in(step, true)
		}
	}
	return nil
}

func (e *encoder) item(c *column, at int) *Error {
	if e.doc.nodes[at].kind == kindNull {
		e.out = append(e.out, 0)
		return allowNull(c)
	}
	e.out = append(e.out, 1)
	return e.value(c, at)
}

func (e *encoder) key(c *column, text string, taken map[string]bool) (err *Error) {
	key := node{kind: kindText, text: text}
	switch c.field.Type.(type) {
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.Float32Type, iceberg.Float64Type:
		if isNumber(text) {
			key.kind = kindNumber
		}
	}
	start := len(e.out)
	if e.out, err = e.options.appendScalar(e.out, c.field.Type, &key); err != nil {
		return refuse("one of its keys: %s", err.reason) // Iceberg never widens a key.
	}
	if taken[string(e.out[start:])] {
		return refuse("one of its keys is given twice")
	}
	taken[string(e.out[start:])] = true
	return nil
}
