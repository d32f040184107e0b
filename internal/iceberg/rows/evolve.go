package rows

import (
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/spillway-streams/spillway/internal/base/names"
)

// Growth says how a schema may grow.
type Growth struct {
	// LastID is the highest field id that the table has ever used.
	LastID int
	// Pinned are the ids of columns whose type must stay.
	Pinned []int
	// Taken are names that no new column may have.
	Taken []string
	// Times are the paths of new columns that hold a date or a timestamp even if their value is text or a number.
	Times []string
}

// reserved are the names of the columns that readers add to every table.
var reserved = []string{
	"_file", "_pos", "_deleted", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number",
	"_change_type", "_change_ordinal", "_commit_snapshot_id",
}

type evolver struct {
	Growth
	*Options
	doc *Document
	// added counts new columns as they are met, so that a huge object is refused early.
	added int
	// paths has every column's dotted path in lower case, by which readers look columns up.
	paths map[string]bool
}

// Evolve returns the schema with the new and the wider columns that the document needs. New columns
// are optional. It passes over values that no change could hold, which Encode refuses. The error is an *Error.
func (s *Schema) Evolve(doc *Document, growth Growth) (*iceberg.Schema, error) {
	v := evolver{Growth: growth, Options: &s.options, doc: doc, paths: map[string]bool{}}
	root := rootOf(s.source)
	v.index(root, "")
	if err := v.merge(root, 0, ""); err != nil {
		return nil, err
	}
	grown, err := v.settle(root, "")
	if err != nil {
		return nil, err
	}
	return iceberg.NewSchemaWithIdentifiers(s.source.ID, s.source.IdentifierFieldIDs, grown.(*iceberg.StructType).FieldList...), nil
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func (v *evolver) index(c *column, path string) {
	for _, child := range c.children {
		inner := join(path, child.field.Name)
		v.paths[strings.ToLower(inner)] = true
		v.index(child, inner)
	}
}

func tooManyColumns() *Error { return refuse("a table grows to at most %d columns", MaxColumns) }

// merge grows c to hold the node at index at.
func (v *evolver) merge(c *column, at int, path string) *Error {
	n := &v.doc.nodes[at]
	if c.shape == shapeOpen {
		*c = *newColumn(iceberg.NestedField{Name: c.field.Name, Type: v.infer(n, path)})
	}
	// A new column that held a value must not be dropped for want of a type.
	if n.kind != kindNull {
		c.seen = 1
	}
	switch {
	case n.kind == kindNull:
	case c.shape == shapeScalar:
		return v.widen(c, n)
	case c.shape == shapeStruct && n.kind == kindObject:
		return v.mergeFields(c, at, path)
	case c.shape == shapeList && n.kind == kindList, c.shape == shapeMap && n.kind == kindObject:
		item := c.children[len(c.children)-1]
		for i := range v.doc.children(at) {
			if err := v.merge(item, i, join(path, item.field.Name)); err != nil {
				return err.in(c.step(), true)
			}
		}
	case c.field.ID == 0:
		return mixed()
	}
	return nil
}

func (c *column) step() string {
	if c.shape == shapeMap {
		return stepEntry
	}
	return stepElement
}

func mixed() *Error { return refuse("its values have no one type that holds them all") }

func (v *evolver) mergeFields(c *column, at int, path string) *Error {
	for i := range v.doc.children(at) {
		n := &v.doc.nodes[i]
		position := c.lookup(n.name, 0)
		if position < 0 {
			if n.kind == kindNull && n.declared == nil {
				continue
			}
			if v.added++; v.added > MaxColumns {
				return tooManyColumns().in(n.name, false)
			}
			position = len(c.children)
			c.add(newColumn(iceberg.NestedField{Name: strings.Clone(n.name)}))
		}
		child := c.children[position]
		if err := v.merge(child, i, join(path, n.name)); err != nil {
			return err.in(n.name, child.field.ID != 0)
		}
	}
	return nil
}

func (v *evolver) widen(c *column, n *node) *Error {
	_, err := v.appendScalar(nil, c.field.Type, n)
	switch {
	case err == nil:
	case err.wider != nil && slices.Contains(v.Pinned, c.field.ID):
		return refuse("%s, and the table is partitioned by it", err.reason)
	case err.wider != nil:
		c.field.Type = err.wider
	case c.field.ID != 0 || n.declared != nil:
	case c.field.Type == iceberg.PrimitiveTypes.Int64 && n.numeric():
		c.field.Type = inferNumber(n) // As in [1, 2.5].
	case !c.field.Type.Equals(v.infer(n, "")) && !isTime(c.field.Type):
		return mixed()
	}
	return nil
}

func isTime(t iceberg.Type) bool {
	return t == iceberg.PrimitiveTypes.TimestampTz || t == iceberg.PrimitiveTypes.Date
}

// infer returns the type of a new column. That of a list or an object is filled in by merge.
func (v *evolver) infer(n *node, path string) iceberg.Type {
	types := iceberg.PrimitiveTypes
	if (n.kind == kindText || n.numeric()) && slices.Contains(v.Times, path) {
		if n.kind == kindText && len(n.text) == len(time.DateOnly) {
			return types.Date
		}
		return types.TimestampTz
	}
	if n.declared != nil {
		return n.declared
	}
	switch n.kind {
	case kindBool:
		return types.Bool
	case kindInt, kindDuration:
		return types.Int64
	case kindFloat:
		return types.Float64
	case kindNumber:
		return inferNumber(n)
	case kindText:
		return types.String
	case kindBytes:
		return types.Binary
	case kindInstant:
		return types.TimestampTz
	case kindList:
		return &iceberg.ListType{}
	case kindObject:
		return &iceberg.StructType{}
	default:
		return nil
	}
}

func inferNumber(n *node) iceberg.Type {
	whole := n.kind == kindNumber && !strings.ContainsAny(n.text, ".eE")
	if _, ok := integerOf(n); ok && whole {
		return iceberg.PrimitiveTypes.Int64
	}
	if _, ok := floatOf(n, 64); !ok || whole {
		if e, ok := exactOf(n); ok && e.whole()+e.scale() <= maxPrecision {
			return iceberg.DecimalTypeOf(maxPrecision, e.scale())
		}
	}
	return iceberg.PrimitiveTypes.Float64
}

// typed reports whether enough is known of a new column to create it.
func (c *column) typed() bool {
	switch c.shape {
	case shapeOpen:
		return false
	case shapeScalar:
		return true
	case shapeStruct:
		return slices.ContainsFunc(c.children, (*column).typed)
	default:
		return c.children[len(c.children)-1].typed()
	}
}

// settle returns the final type of c, and gives ids to the new columns in it.
func (v *evolver) settle(c *column, path string) (iceberg.Type, *Error) {
	if c.shape == shapeScalar {
		return c.field.Type, nil
	}
	var fields []iceberg.NestedField
	for _, child := range c.children {
		name, inner, isNew := child.field.Name, join(path, child.field.Name), child.field.ID == 0
		if isNew && c.shape == shapeStruct && child.seen == 0 && !child.typed() {
			continue
		}
		var err *Error
		if isNew {
			err = v.admit(child, inner)
		}
		if err == nil {
			child.field.Type, err = v.settle(child, inner)
		}
		if err != nil && c.shape != shapeStruct {
			return nil, err.in(c.step(), true)
		} else if err != nil {
			return nil, err.in(name, !isNew)
		}
		fields = append(fields, child.field)
	}
	if clash := clashing(fields); clash != nil {
		return nil, clash
	}
	switch {
	case len(fields) == 0:
		return nil, refuse("it is an object with no values, and Parquet cannot store an empty struct")
	case c.shape == shapeList:
		return &iceberg.ListType{ElementID: fields[0].ID, Element: fields[0].Type, ElementRequired: fields[0].Required}, nil
	case c.shape == shapeMap:
		return &iceberg.MapType{
			KeyID: fields[0].ID, KeyType: fields[0].Type,
			ValueID: fields[1].ID, ValueType: fields[1].Type, ValueRequired: fields[1].Required,
		}, nil
	}
	return &iceberg.StructType{FieldList: fields}, nil
}

// admit checks a new column, and gives it an id.
func (v *evolver) admit(c *column, path string) *Error {
	name, folded := c.field.Name, strings.ToLower(path)
	switch {
	case c.shape == shapeOpen:
		return refuse("it is empty or all null, so the type of its new column is unknown")
	case name == "" || names.Label(name) != name:
		return refuse("a column needs a printable name of 1 to 255 bytes")
	case slices.Contains(reserved, folded):
		return refuse("Iceberg reserves that name")
	case slices.Contains(v.Taken, path):
		return refuse("a partition field has that name")
	case v.paths[folded]:
		return refuse("readers could not tell it from another column, whose path differs at most in case")
	case len(v.paths) >= MaxColumns:
		return tooManyColumns()
	}
	v.paths[folded] = true
	v.LastID++
	c.field.ID = v.LastID
	return nil
}
