package rows

import (
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

var scalarColumns = [datum.List]iceberg.Type{
	datum.Boolean: iceberg.BooleanType{}, datum.Long: iceberg.Int64Type{},
	datum.Float: iceberg.Float32Type{}, datum.Double: iceberg.Float64Type{},
	datum.String: iceberg.StringType{}, datum.Binary: iceberg.BinaryType{}, datum.UUID: iceberg.UUIDType{},
	datum.Date: iceberg.DateType{}, datum.Time: iceberg.TimeType{},
	datum.Timestamp: iceberg.TimestampType{}, datum.TimestampTz: iceberg.TimestampTzType{},
}

// outline returns the type of a new column for t, without what is inside a struct, a list or a map.
func outline(t *datum.Type) iceberg.Type {
	switch t.Kind {
	case datum.Struct, datum.Union:
		return &iceberg.StructType{}
	case datum.List:
		return &iceberg.ListType{}
	case datum.Map:
		return &iceberg.MapType{KeyType: outline(t.Key)}
	case datum.Decimal:
		// Iceberg has no negative scale, and none above the precision.
		scale := min(max(t.Scale, 0), maxPrecision)
		return iceberg.DecimalTypeOf(min(max(t.Precision-min(t.Scale, 0), scale, 1), maxPrecision), scale)
	default:
		return scalarColumns[t.Kind]
	}
}

// declare gives a new column, which no value has reached, all that its schema says of it. Iceberg has
// no recursive types, so a type within itself is left out until a value goes that deep.
func (v *evolver) declare(c *column, t *datum.Type, path string) {
	if t == nil || c.shape != shapeOpen || v.added > MaxColumns || len(v.inside) > MaxDepth || slices.Contains(v.inside, t) {
		return
	}
	c.become(v.declared(t, path))
	v.complete(c, t, path)
}

// complete adds to a new column the parts of t that the value left out.
func (v *evolver) complete(c *column, t *datum.Type, path string) {
	if t == nil || c.field.ID > 0 {
		return
	}
	v.inside = append(v.inside, t)
	defer func() { v.inside = v.inside[:len(v.inside)-1] }()
	switch c.shape {
	case shapeList, shapeMap:
		item := c.children[len(c.children)-1]
		v.declare(item, t.Elem, join(path, item.field.Name))
	case shapeStruct:
		for _, field := range t.Fields {
			if v.reaches(field.Type) {
				v.declare(v.field(c, field.Name), field.Type, join(path, field.Name))
			}
		}
	default:
	}
}

// reaches reports whether a field of type t gets a column though the document has no value for it.
func (v *evolver) reaches(t *datum.Type) bool {
	return t != nil && (v.reach == reachAll || v.reach == reachScalars && t.Kind < datum.List)
}

// declared returns the outline of t, unless the table is partitioned by its time and its schema does not call it one.
func (v *evolver) declared(t *datum.Type, path string) iceberg.Type {
	if (t.Kind == datum.String || t.Kind == datum.Long || t.Kind == datum.Double) && slices.Contains(v.Times, path) {
		return iceberg.PrimitiveTypes.TimestampTz
	}
	return outline(t)
}

// infer returns the type of a new column for a value. What is inside a list or an object is filled in by merge.
func (v *evolver) infer(n *node, path string) iceberg.Type {
	types := iceberg.PrimitiveTypes
	saysTime := n.declared != nil && isTemporal(outline(n.declared))
	if !saysTime && (n.kind == kindText || n.numeric()) && slices.Contains(v.Times, path) {
		if n.kind == kindText && len(n.text) == len(time.DateOnly) && !isNumber(n.text) {
			return types.Date
		}
		return types.TimestampTz
	}
	if n.declared != nil {
		return outline(n.declared)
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
	default:
		return &iceberg.StructType{}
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
