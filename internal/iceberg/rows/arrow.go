package rows

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
)

// ErrStale means that a schema changed in such a way that rows encoded before must be checked again.
var ErrStale = errors.New("the table was replaced, or a column dropped, retyped or made required, while rows were waiting")

// Holds reports whether the rows encoded under older are all good under s.
func (s *Schema) Holds(older *Schema) bool { return s.root.holds(older.root) }

func (c *column) holds(older *column) bool {
	if c.shape != older.shape || c.field.Required && !older.field.Required {
		return false
	}
	if c.shape == shapeScalar {
		return widens(older.field.Type, c.field.Type)
	}
	kept := 0
	for i, child := range c.children {
		position, found := i, true
		if c.shape == shapeStruct {
			position, found = older.byID[child.field.ID]
		}
		if found {
			kept++
		}
		if found && !child.holds(older.children[position]) || !found && child.field.Required {
			return false
		}
	}
	return kept == len(older.children)
}

func widens(from, to iceberg.Type) bool {
	switch from := from.(type) {
	case iceberg.Int32Type:
		return to == from || to == iceberg.PrimitiveTypes.Int64
	case iceberg.Float32Type:
		return to == from || to == iceberg.PrimitiveTypes.Float64
	case iceberg.DecimalType:
		wider, ok := to.(iceberg.DecimalType)
		return ok && wider.Scale() == from.Scale() && wider.Precision() >= from.Precision()
	}
	return from.Equals(to)
}

// Build returns rows as one Arrow batch. They were encoded under s, or under a schema that s Holds.
func (s *Schema) Build(rows []Row) (arrow.RecordBatch, error) {
	schema, err := table.SchemaToArrowSchema(s.source, nil, true, false)
	if err != nil {
		return nil, err
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	defer builder.Release()
	builder.Reserve(len(rows))
	d := decoder{Schema: s}
	for _, row := range rows {
		d.data = row.Data
		d.object(s.root, builder.Field)
	}
	return builder.NewRecordBatch(), nil
}

// decoder trusts its data, which only encoder makes.
type decoder struct {
	*Schema
	data []byte
}

func (d *decoder) take(n int) []byte {
	taken := d.data[:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) count() int {
	value, n := binary.Uvarint(d.data)
	d.take(n)
	return int(value)
}

func (d *decoder) integer() int64 {
	value, n := binary.Varint(d.data)
	d.take(n)
	return value
}

func (d *decoder) word() uint64 { return binary.LittleEndian.Uint64(d.take(8)) }

func (d *decoder) object(c *column, builder func(int) array.Builder) {
	d.stamp++
	stamp, next := d.stamp, 0
	for tag := d.count(); tag != 0; tag = d.count() {
		if next >= len(c.children) || c.children[next].field.ID != tag-1 {
			next = c.byID[tag-1]
		}
		c.children[next].seen = stamp
		d.value(c.children[next], builder(next))
		next++
	}
	for i, child := range c.children {
		if child.seen != stamp {
			builder(i).AppendNull()
		}
	}
}

func (d *decoder) item(c *column, builder array.Builder) {
	if d.take(1)[0] == 0 {
		builder.AppendNull()
	} else {
		d.value(c, builder)
	}
}

func (d *decoder) value(c *column, builder array.Builder) {
	switch b := builder.(type) {
	case *array.StringBuilder:
		b.BinaryBuilder.Append(d.take(d.count()))
	case *array.BinaryBuilder:
		b.Append(d.take(d.count()))
	case *array.FixedSizeBinaryBuilder:
		b.Append(d.take(d.count()))
	case *extensions.UUIDBuilder:
		b.Append(uuid.UUID(d.take(d.count())))
	case *array.BooleanBuilder:
		b.Append(d.integer() != 0)
	case *array.Int32Builder:
		b.Append(int32(d.integer()))
	case *array.Int64Builder:
		b.Append(d.integer())
	case *array.Date32Builder:
		b.Append(arrow.Date32(d.integer()))
	case *array.Time64Builder:
		b.Append(arrow.Time64(d.integer()))
	case *array.TimestampBuilder:
		b.Append(arrow.Timestamp(d.integer()))
	case *array.Float32Builder:
		b.Append(float32(math.Float64frombits(d.word())))
	case *array.Float64Builder:
		b.Append(math.Float64frombits(d.word()))
	case *array.Decimal128Builder:
		high := int64(d.word())
		b.Append(decimal128.New(high, d.word()))
	case *array.StructBuilder:
		b.Append(true)
		d.object(c, b.FieldBuilder)
	case *array.ListBuilder:
		b.Append(true)
		for range d.count() {
			d.item(c.children[0], b.ValueBuilder())
		}
	case *array.MapBuilder:
		b.Append(true)
		for range d.count() {
			d.value(c.children[0], b.KeyBuilder())
			d.item(c.children[1], b.ItemBuilder())
		}
	}
}
