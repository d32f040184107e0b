package rows

import (
	"database/sql/driver"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
)

// goType is what reflection says of a Go type, worked out once.
type goType struct {
	// declared is nil, or has nil parts, where only a value can tell the type.
	declared       iceberg.Type
	special, bytes bool
	fields         []goField
	mistake        string
}

type goField struct {
	name  string
	index []int
	typ   reflect.Type
}

var goTypes sync.Map // reflect.Type → *goType

func goTypeOf(t reflect.Type) *goType {
	if known, ok := goTypes.Load(t); ok {
		return known.(*goType)
	}
	described := &goType{declared: declare(t, nil), special: isSpecial(t), bytes: isBytes(t)}
	if t.Kind() == reflect.Struct && !described.special {
		described.fields, described.mistake = fieldsOf(t)
	}
	goTypes.Store(t, described)
	return described
}

// CheckType says why no value of type t could be a row.
func CheckType(t reflect.Type) error {
	if t == reflect.TypeFor[string]() || t == reflect.TypeFor[[]byte]() {
		return nil
	}
	for hops := 0; t.Kind() == reflect.Pointer && hops < MaxDepth; hops++ {
		t = t.Elem()
	}
	switch described := goTypeOf(t); {
	case described.mistake != "":
		return errors.New(described.mistake)
	case described.special, t.Kind() == reflect.Struct, t.Kind() == reflect.Map, t.Kind() == reflect.Interface:
		return nil
	}
	return fmt.Errorf("a %s cannot be a row; use JSON, an Avro record, a struct or a map", t)
}

// Lacks reports whether t is a struct that has no field for the start of a dotted path.
func Lacks(t reflect.Type, path string) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	fields := goTypeOf(t).fields
	return fields != nil && !slices.ContainsFunc(fields, func(field goField) bool {
		return path == field.name || strings.HasPrefix(path, field.name+".")
	})
}

func isSpecial(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return t == reflect.TypeFor[time.Duration]() || t == reflect.TypeFor[json.Number]() ||
		pointer.Implements(reflect.TypeFor[json.Marshaler]()) ||
		pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]()) ||
		pointer.Implements(reflect.TypeFor[driver.Valuer]())
}

func isBytes(t reflect.Type) bool {
	return (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8 && !isSpecial(t.Elem())
}

// declare returns the Iceberg type of t. Inside are the types on the way to it.
func declare(t reflect.Type, inside []reflect.Type) iceberg.Type {
	if slices.Contains(inside, t) {
		return nil // Iceberg has no recursive types, so the value decides how deep the columns go.
	}
	inside = append(inside, t)
	types := iceberg.PrimitiveTypes
	switch t {
	case reflect.TypeFor[time.Time]():
		return types.TimestampTz
	case reflect.TypeFor[time.Duration]():
		return types.Int64
	case reflect.TypeFor[uuid.UUID]():
		return types.UUID
	case reflect.TypeFor[big.Int]():
		return iceberg.DecimalTypeOf(maxPrecision, 0)
	case reflect.TypeFor[big.Rat]():
		return iceberg.DecimalTypeOf(maxPrecision, 9)
	}
	switch zero := reflect.Zero(t); {
	case isSpecial(t):
		return nil
	case isBytes(t):
		return types.Binary
	case t.Kind() == reflect.Bool:
		return types.Bool
	case zero.CanInt(), zero.CanUint():
		return types.Int64
	case t.Kind() == reflect.Float32:
		return types.Float32
	case t.Kind() == reflect.Float64:
		return types.Float64
	case t.Kind() == reflect.String:
		return types.String
	case t.Kind() == reflect.Pointer:
		return declare(t.Elem(), inside)
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return &iceberg.ListType{Element: declare(t.Elem(), inside)}
	case t.Kind() == reflect.Map && t.Elem().Kind() != reflect.Interface:
		key := types.String
		if declare(t.Key(), inside) == types.Int64 {
			key = types.Int64
		}
		return &iceberg.MapType{KeyType: key, ValueType: declare(t.Elem(), inside)}
	case t.Kind() == reflect.Struct:
		fields, _ := fieldsOf(t)
		declared := &iceberg.StructType{}
		for _, field := range fields {
			declared.FieldList = append(declared.FieldList, iceberg.NestedField{Name: field.name, Type: declare(field.typ, inside)})
		}
		return declared
	}
	return nil
}

// fieldsOf lists the exported fields of a struct, with those of embedded structs among them.
func fieldsOf(t reflect.Type) (fields []goField, mistake string) {
	var collect func(t reflect.Type, index []int, inside []reflect.Type)
	collect = func(t reflect.Type, index []int, inside []reflect.Type) {
		for field := range t.Fields() {
			name, tagged := columnName(field)
			at := append(slices.Clip(index), field.Index...)
			inner := field.Type
			if inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			}
			switch {
			case name == "-":
			case field.Anonymous && !tagged && inner.Kind() == reflect.Struct && !isSpecial(inner):
				if !slices.Contains(inside, inner) {
					collect(inner, at, append(inside, inner))
				}
			case field.IsExported():
				fields = append(fields, goField{name: name, index: at, typ: field.Type})
			}
		}
	}
	collect(t, nil, []reflect.Type{t})
	if len(fields) == 0 && t.NumField() > 0 {
		return nil, fmt.Sprintf("a %s has no exported fields to store", t)
	}
	for i, field := range fields {
		if slices.ContainsFunc(fields[:i], func(other goField) bool { return other.name == field.name }) {
			return nil, fmt.Sprintf("a %s has two fields named %q; rename one with an iceberg tag", t, field.name)
		}
	}
	return fields, ""
}

func columnName(field reflect.StructField) (name string, tagged bool) {
	for _, key := range []string{"iceberg", "json", "avro"} {
		if name, _, _ := strings.Cut(field.Tag.Get(key), ","); name != "" {
			return name, true
		}
	}
	return field.Name, false
}
