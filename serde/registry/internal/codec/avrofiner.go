package codec

import (
	"math/big"
	"reflect"
	"slices"
	"strings"
)

// A reader's schema can say milliseconds where the writer's says microseconds, as one inferred from
// a time.Time always does. A time.Time, a time.Duration or a big.Rat holds the writer's value all the
// same, so it is put there after decoding. Any other Go type counts the reader's unit, and is refused.

// finerValue is a time.Time, a time.Duration or a *big.Rat, and its place in the decoded value.
type finerValue struct {
	path  avroPath
	value any
}

// avroStep leads into a record's field, an array's item or a map's value.
type avroStep struct {
	of    avroKind
	name  string
	index int
}

type avroPath []avroStep

// place names the fields of a path. It leaves out map keys, which are the record's.
func (p avroPath) place() string {
	var fields []string
	for _, step := range p {
		if step.of == avroRecord {
			fields = append(fields, step.name)
		}
	}
	if len(fields) == 0 {
		return ""
	}
	return ", in field " + strings.Join(fields, ".")
}

func (r *avroRewrite) restore(into any) error {
	for _, finer := range r.finer {
		if !place(reflect.ValueOf(into).Elem(), finer.path, reflect.ValueOf(finer.value)) {
			return Refuse(ErrWrongType, "the reader's unit or scale cannot hold the writer's value%s; read it into a %T", finer.path.place(), finer.value)
		}
	}
	return nil
}

// place sets what path leads to within target, and reports whether that has value's type.
func place(target reflect.Value, path avroPath, value reflect.Value) bool {
	switch {
	case !target.IsValid():
		return false
	case len(path) == 0 && target.Type() == value.Type():
		target.Set(value)
		return true
	case len(path) == 0 && target.Type() == reflect.TypeFor[big.Rat]():
		return value.Kind() == reflect.Pointer && place(target, nil, value.Elem())
	case target.Kind() == reflect.Pointer:
		return place(target.Elem(), path, value)
	case target.Kind() == reflect.Interface:
		return placeInCopy(target.Elem(), path, value, target.Set)
	case len(path) == 0:
		return false
	}
	switch step := path[0]; target.Kind() {
	case reflect.Struct:
		return place(avroField(target, step.name), path[1:], value)
	case reflect.Slice, reflect.Array:
		return step.index < target.Len() && place(target.Index(step.index), path[1:], value)
	case reflect.Map:
		key := reflect.ValueOf(step.name)
		if !key.CanConvert(target.Type().Key()) {
			return false
		}
		key = key.Convert(target.Type().Key())
		return placeInCopy(target.MapIndex(key), path[1:], value, func(changed reflect.Value) { target.SetMapIndex(key, changed) })
	default:
		return false
	}
}

// placeInCopy is place for what an interface or a map holds, which cannot be changed where it is.
func placeInCopy(held reflect.Value, path avroPath, value reflect.Value, store func(reflect.Value)) bool {
	if !held.IsValid() {
		return false
	}
	copied := reflect.New(held.Type()).Elem()
	copied.Set(held)
	placed := place(copied, path, value)
	store(copied)
	return placed
}

// avroField finds a struct's field as the Avro library does: a tagged one wins, and then the shallowest.
func avroField(parent reflect.Value, name string) reflect.Value {
	var untagged reflect.Value
	for queue := []reflect.Value{parent}; len(queue) > 0; queue = queue[1:] {
		for field, value := range queue[0].Fields() {
			tag, options, _ := strings.Cut(field.Tag.Get("avro"), ",")
			inline := field.Anonymous && tag == "" || slices.Contains(strings.Split(options, ","), "inline")
			switch {
			case inline && reflect.Indirect(value).Kind() == reflect.Struct:
				queue = append(queue, reflect.Indirect(value))
			case !field.IsExported():
			case tag == name:
				return value
			case tag == "" && field.Name == name && !untagged.IsValid():
				untagged = value
			}
		}
	}
	return untagged
}
