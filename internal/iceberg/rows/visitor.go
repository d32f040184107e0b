package rows

import (
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

// visitor puts the values of a payload that has a schema into a Document.
type visitor struct {
	doc *Document
	// depth is that of the payload itself, and open has the lists and objects that have not ended.
	depth int
	open  []int
	err   *Error
}

func (d *Document) visit(name string, reader datum.Reader, payload []byte, depth int) *Error {
	v := visitor{doc: d, depth: depth}
	if err := reader.Visit(payload, name, &v); err != nil {
		return failed("decoding", err)
	}
	return v.err
}

// fail keeps the first error, with the path to the item that caused it.
func (v *visitor) fail(at datum.Item, err *Error) {
	if v.err != nil || err == nil {
		return
	}
	name := at.Name
	for _, index := range slices.Backward(v.open) {
		switch parent := &v.doc.nodes[index]; {
		case parent.kind == kindList:
			err = err.in(stepElement, true)
		case parent.declared != nil && parent.declared.Kind == datum.Map:
			err = err.in(stepEntry, true)
		default:
			err = err.in(name, true)
		}
		name = v.doc.nodes[index].name
	}
	v.err = err
}

func (v *visitor) add(at datum.Item, n node) {
	if v.err != nil {
		return
	}
	if !utf8.ValidString(at.Name) {
		v.Refuse(at, "one of its keys is not UTF-8")
		return
	}
	n.name, n.declared, n.union, n.implied = at.Name, at.Type, at.Union, at.Implied
	v.fail(at, v.doc.leaf(n))
}

func (v *visitor) Refuse(at datum.Item, reason string) { v.fail(at, refuse("%s", reason)) }
func (v *visitor) Null(at datum.Item)                  { v.add(at, node{}) }
func (v *visitor) Int(at datum.Item, n int64)          { v.add(at, node{kind: kindInt, num: n}) }
func (v *visitor) Float(at datum.Item, f float64)      { v.add(at, floatNode(f)) }
func (v *visitor) Number(at datum.Item, text string)   { v.add(at, node{kind: kindNumber, text: text}) }
func (v *visitor) Bytes(at datum.Item, data string)    { v.add(at, node{kind: kindBytes, text: data}) }
func (v *visitor) Instant(at datum.Item, t time.Time)  { v.add(at, instantNode(t)) }
func (v *visitor) List(at datum.Item)                  { v.begin(at, kindList) }
func (v *visitor) Object(at datum.Item)                { v.begin(at, kindObject) }

func floatNode(f float64) node { return node{kind: kindFloat, num: int64(math.Float64bits(f))} }

func instantNode(t time.Time) node {
	_, zone := t.Zone()
	return node{kind: kindInstant, num: t.Unix(), nanos: int32(t.Nanosecond()), zone: int32(zone)}
}

func (v *visitor) Duration(at datum.Item, d time.Duration) {
	v.add(at, node{kind: kindDuration, num: int64(d)})
}

func (v *visitor) Bool(at datum.Item, b bool) {
	n := node{kind: kindBool}
	if b {
		n.num = 1
	}
	v.add(at, n)
}

func (v *visitor) Text(at datum.Item, text string) {
	if !utf8.ValidString(text) {
		v.Refuse(at, "its text is not UTF-8")
	}
	v.add(at, node{kind: kindText, text: text})
}

func (v *visitor) begin(at datum.Item, kind kind) {
	if v.depth+len(v.open) > MaxDepth {
		v.fail(at, tooDeep())
	}
	v.add(at, node{kind: kind})
	if v.err == nil {
		v.open = append(v.open, len(v.doc.nodes)-1)
	}
}

func (v *visitor) End() {
	if v.err == nil {
		v.doc.finish(v.open[len(v.open)-1])
		v.open = v.open[:len(v.open)-1]
	}
}

func (v *visitor) JSON(at datum.Item, text string) {
	if v.err != nil {
		return
	}
	index := len(v.doc.nodes)
	v.fail(at, v.doc.parse(at.Name, text, v.depth+len(v.open)))
	if v.err != nil {
		return
	}
	v.doc.describe(index, at.Type)
	if at.Type != nil && at.Type.Form == datum.JSONText {
		v.doc.nodes[index].text = text
	}
}

// describe gives a type to the JSON value at index, and to all that is in it.
func (d *Document) describe(index int, t *datum.Type) {
	n := &d.nodes[index]
	if t != nil && t.Kind == datum.Union && n.kind != kindNull {
		n.union, t = t, jsonBranch(t, n.kind)
	}
	n.declared = t
	if t == nil {
		n.union = nil
		return
	}
	pair := t.Form == datum.Pair && n.kind == kindList
	if pair {
		n.kind = kindObject
	}
	position := 0
	for i := range d.children(index) {
		if pair && position < len(t.Fields) {
			d.nodes[i].name = t.Fields[position].Name
		}
		if field := t.Field(d.nodes[i].name, position); field >= 0 && n.kind == kindObject {
			d.describe(i, t.Fields[field].Type)
		} else {
			d.describe(i, t.Elem)
		}
		position++
	}
}

// jsonBranch returns the branch that a JSON value has, or nil. A union in JSON has at most one for each kind of value.
func jsonBranch(union *datum.Type, of kind) *datum.Type {
	labels := map[kind][]string{
		kindBool: {"boolean"}, kindNumber: {"long", "double"}, kindText: {"string"}, kindList: {"array"}, kindObject: {"struct"},
	}
	for _, branch := range union.Fields {
		if slices.Contains(labels[of], branch.Name) {
			return branch.Type
		}
	}
	return nil
}
