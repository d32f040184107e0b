// Package rows turns JSON, Go values and payloads that have a schema into rows of an Iceberg schema, and says how a schema
// must grow to hold a value. It does no I/O.
//
// It must never change a value to make it fit: what a column cannot hold exactly is refused.
// Its errors name fields, and never quote a value or a map's key.
package rows

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

// The limits on one value and on an inferred schema.
const (
	MaxDepth   = 64
	MaxValues  = 1 << 20
	MaxColumns = 1000
	// maxWeight bounds the memory of one row in Arrow, where every absent column takes room too.
	maxWeight = 256 << 20
)

type kind uint8

const (
	kindNull     kind = iota
	kindBool          // num is 0 or 1
	kindInt           // num
	kindNumber        // text, in JSON's syntax
	kindFloat         // num holds the bits of a float64
	kindText          // text, which is UTF-8
	kindBytes         // text
	kindInstant       // num is Unix seconds; nanos; zone
	kindDuration      // num is nanoseconds
	kindList
	kindObject
)

var kindNames = [...]string{
	"null", "a boolean", "a number", "a number", "a number", "text", "bytes", "a time", "a duration", "a list", "an object",
}

// node is one value of a Document. Its descendants follow it, up to end.
type node struct {
	name, text string
	// declared is the type that the value's own schema gives it, and union is the union that it is a branch of. Either may be nil.
	declared, union *datum.Type
	num             int64
	end             int32
	nanos           int32
	zone            int32 // seconds east of UTC
	kind            kind
	// implied is set if the payload left the field out, and the value is its schema's default.
	implied bool
}

// Document is one value, taken apart. Its memory is reused by the next Load.
type Document struct {
	// Trusted lifts the limits on size, for values that must be stored whatever they cost.
	Trusted bool
	nodes   []node
	json    *jsonReader
}

// Load takes value apart. It must be an object: JSON in a json.RawMessage, []byte or string,
// a value that carries its schema, or a struct or map.
func (d *Document) Load(value any) error {
	if cap(d.nodes) > 1<<14 || d.json != nil && len(d.json.text) > 1<<16 {
		d.nodes, d.json = nil, nil // One huge value must not pin its memory.
	}
	d.nodes = d.nodes[:0]
	var err *Error
	if text, ok := jsonText(value); ok {
		err = d.parse("", text, 0)
	} else {
		err = d.walkAny("", value, 0)
	}
	switch {
	case err != nil:
		return err
	case d.nodes[0].kind != kindObject:
		return refuse("a row must be an object, not %s", kindNames[d.nodes[0].kind])
	}
	return nil
}

// push adds a node with no descendants yet, and returns its index.
func (d *Document) push(n node) (int, *Error) {
	if len(d.nodes) >= MaxValues && !d.Trusted {
		return 0, refuse("a row is limited to %d values", MaxValues)
	}
	n.end = int32(len(d.nodes) + 1)
	d.nodes = append(d.nodes, n)
	return len(d.nodes) - 1, nil
}

func (d *Document) leaf(n node) *Error {
	_, err := d.push(n)
	return err
}

// finish ends the list or object at index.
func (d *Document) finish(index int) { d.nodes[index].end = int32(len(d.nodes)) }

// children yields the index of each child of the list or object at parent.
func (d *Document) children(parent int) func(func(int) bool) {
	return func(yield func(int) bool) {
		for i := parent + 1; i < int(d.nodes[parent].end); i = int(d.nodes[i].end) {
			if !yield(i) {
				return
			}
		}
	}
}

func (d *Document) child(parent int, name string) int {
	if d.nodes[parent].kind == kindObject {
		for i := range d.children(parent) {
			if d.nodes[i].name == name {
				return i
			}
		}
	}
	return -1
}

// find returns the index of the value at a dotted path, or -1. A name may itself hold dots.
func (d *Document) find(parent int, path string) int {
	if n := &d.nodes[parent]; n.union != nil {
		// A path may name the branch, as that of its column does.
		if path == n.declared.Label {
			return parent
		}
		path = strings.TrimPrefix(path, n.declared.Label+".")
	}
	if i := d.child(parent, path); i >= 0 {
		return i
	}
	for dot := range len(path) {
		if path[dot] != '.' {
			continue
		}
		if i := d.child(parent, path[:dot]); i >= 0 {
			if found := d.find(i, path[dot+1:]); found >= 0 {
				return found
			}
		}
	}
	return -1
}

// Texts appends the field at a dotted path as text, or each of its items if it is a list.
// A field that is absent, null or empty adds nothing. Nor does one at its Protobuf default, unless defaults is set.
func (d *Document) Texts(into []string, path string, defaults bool) ([]string, error) {
	at := d.find(0, path)
	if at < 0 || d.nodes[at].implied && !defaults {
		return into, nil
	}
	first, end := at, at+1
	if d.nodes[at].kind == kindList {
		first, end = at+1, int(d.nodes[at].end)
	}
	for i := first; i < end; i++ {
		switch n := &d.nodes[i]; n.kind {
		case kindNull:
		case kindText, kindNumber:
			if n.text != "" {
				into = append(into, n.text)
			}
		case kindInt:
			into = append(into, strconv.FormatInt(n.num, 10))
		case kindFloat:
			into = append(into, strconv.FormatFloat(math.Float64frombits(uint64(n.num)), 'f', -1, 64))
		case kindBool:
			into = append(into, strconv.FormatBool(n.num != 0))
		default:
			return into, refuse("it holds %s, not text", kindNames[n.kind]).in(path, true)
		}
	}
	return into, nil
}

// SetText sets a top-level field, in place of any that the value gave.
func (d *Document) SetText(name, text string) {
	for at := d.child(0, name); at >= 0; at = d.child(0, name) {
		end := d.nodes[at].end
		d.nodes = slices.Delete(d.nodes, at, int(end))
		for i := at; i < len(d.nodes); i++ {
			d.nodes[i].end -= end - int32(at)
		}
		d.finish(0)
	}
	d.nodes = append(d.nodes, node{name: name, kind: kindText, text: text, end: int32(len(d.nodes) + 1)})
	d.finish(0)
}

// Error says which field could not be stored, and why.
type Error struct {
	// Evolvable is set if a new or wider column could hold the field.
	Evolvable bool
	// Foreign is set if the text has a part that came from the record or the user's code.
	Foreign bool

	path   []string // innermost first
	reason string
	cause  error
	wider  iceberg.Type
}

func refuse(format string, args ...any) *Error { return &Error{reason: fmt.Sprintf(format, args...)} }

// The steps of a path into a list and a map. They hide the index and the key.
const (
	stepElement = "[]"
	stepEntry   = "{}"
)

// in puts the error inside a field. Known says that the name is a schema's, not a record's.
func (e *Error) in(name string, known bool) *Error {
	e.path = append(e.path, name)
	e.Foreign = e.Foreign || !known
	return e
}

func (e *Error) Error() string {
	reason := e.reason
	if e.cause != nil {
		reason += ": " + e.cause.Error()
	}
	if len(e.path) == 0 {
		return reason
	}
	var path strings.Builder
	for i, step := range slices.Backward(e.path) {
		if i < len(e.path)-1 && step != stepElement && step != stepEntry {
			path.WriteByte('.')
		}
		path.WriteString(step)
	}
	return fmt.Sprintf("field %.300q: %s", path.String(), reason)
}

func (e *Error) Unwrap() error { return e.cause }
