package rows

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/twmb/avro"
)

// avroValue is a registry.Value. Naming that type would link Protobuf and JSON Schema into every app with a table.
type avroValue interface {
	AvroType() *avro.Schema
	Data() (any, error)
}

// maxAvroSchemas bounds a Document's cache of translated schemas.
const maxAvroSchemas = 256

func (d *Document) walkAvro(name string, value avroValue, depth int) *Error {
	schema := value.AvroType()
	declared, known := d.avroTypes[schema]
	if !known {
		if d.avroTypes == nil || len(d.avroTypes) >= maxAvroSchemas {
			d.avroTypes = map[*avro.Schema]iceberg.Type{}
		}
		translation := avroTranslation{named: map[string]*avro.SchemaNode{}}
		root := schema.Root()
		translation.index(root)
		declared = translation.typeOf(root, "", nil)
		d.avroTypes[schema] = declared
	}
	data, err := value.Data()
	if err != nil {
		return failed("Avro decoding", err)
	}
	return d.walkAny(name, data, declared, depth)
}

type avroTranslation struct {
	named map[string]*avro.SchemaNode
	// steps ends the translation of a short schema whose references multiply into a huge one.
	steps int
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

func isNamed(n *avro.SchemaNode) bool {
	return n.Type == "record" || n.Type == "error" || n.Type == "enum" || n.Type == "fixed"
}

func (a *avroTranslation) index(n *avro.SchemaNode) {
	if n == nil {
		return
	}
	if isNamed(n) {
		a.named[fullName(n.Name, n.Namespace)] = n
	}
	for i := range n.Fields {
		a.index(&n.Fields[i].Type)
	}
	for i := range n.Branches {
		a.index(&n.Branches[i])
	}
	a.index(n.Items)
	a.index(n.Values)
}

func (a *avroTranslation) resolve(n *avro.SchemaNode, namespace string) *avro.SchemaNode {
	for _, name := range []string{fullName(n.Type, namespace), n.Type} {
		if target := a.named[name]; target != nil && n.Name == "" && n.Items == nil && n.Values == nil {
			return target
		}
	}
	return n
}

// typeOf returns nil where only a value can tell the type, as in a record that holds itself.
func (a *avroTranslation) typeOf(n *avro.SchemaNode, namespace string, inside []*avro.SchemaNode) iceberg.Type {
	n = a.resolve(n, namespace)
	if a.steps++; a.steps > 4*MaxColumns || len(inside) > MaxDepth || slices.Contains(inside, n) {
		return nil
	}
	if logical := avroLogical(n); logical != nil {
		return logical
	}
	types := iceberg.PrimitiveTypes
	switch inside = append(inside, n); n.Type {
	case "boolean":
		return types.Bool
	case "int", "long":
		return types.Int64
	case "float":
		return types.Float32
	case "double":
		return types.Float64
	case "string", "enum":
		return types.String
	case "bytes", "fixed":
		if n.LogicalType == "duration" && n.Size == 12 {
			return nil // It decodes as a Go struct.
		}
		return types.Binary
	case "array":
		return &iceberg.ListType{Element: a.typeOf(n.Items, namespace, inside)}
	case "map":
		return &iceberg.MapType{KeyType: types.String, ValueType: a.typeOf(n.Values, namespace, inside)}
	case "record", "error":
		fields := &iceberg.StructType{}
		for i, field := range n.Fields {
			fields.FieldList = append(fields.FieldList, iceberg.NestedField{Name: field.Name, Type: a.typeOf(&n.Fields[i].Type, n.Namespace, inside)})
		}
		return fields
	}
	return a.union(n, namespace, inside)
}

// union gives null-or-one-type that type. A wider union is a struct with a field for each branch,
// of which one is set, so that the branch is not lost.
func (a *avroTranslation) union(n *avro.SchemaNode, namespace string, inside []*avro.SchemaNode) iceberg.Type {
	var fields []iceberg.NestedField
	for i := range n.Branches {
		branch := a.resolve(&n.Branches[i], namespace)
		name := branch.Type
		if isNamed(branch) {
			name = fullName(branch.Name, branch.Namespace)
		}
		if branch.Type != "null" {
			fields = append(fields, iceberg.NestedField{Name: name, Type: a.typeOf(branch, namespace, inside)})
		}
	}
	switch len(fields) {
	case 0:
		return nil
	case 1:
		return fields[0].Type
	}
	return &iceberg.StructType{FieldList: fields}
}

// avroLogical returns nil for a logical type that is unknown, or on the wrong base type, which Avro ignores.
func avroLogical(n *avro.SchemaNode) iceberg.Type {
	types := iceberg.PrimitiveTypes
	switch n.Type + " " + n.LogicalType {
	case "int date":
		return types.Date
	case "int time-millis", "long time-micros":
		return types.Time
	case "long timestamp-millis", "long timestamp-micros", "long timestamp-nanos":
		return types.TimestampTz
	case "long local-timestamp-millis", "long local-timestamp-micros", "long local-timestamp-nanos":
		return types.Timestamp
	case "string uuid":
		return types.UUID
	case "fixed uuid":
		if n.Size == 16 {
			return types.UUID
		}
	case "bytes big-decimal":
		return iceberg.DecimalTypeOf(maxPrecision, 9)
	case "bytes decimal", "fixed decimal":
		if 0 <= n.Scale && n.Scale <= n.Precision && n.Precision > 0 {
			return iceberg.DecimalTypeOf(min(n.Precision, maxPrecision), min(n.Scale, maxPrecision))
		}
	}
	return nil
}
