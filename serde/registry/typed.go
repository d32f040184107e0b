package registry

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"

	"github.com/twmb/avro"
	"google.golang.org/protobuf/proto"

	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// typed is a serde for one Go type, which it writes with one schema.
type typed[T any] struct {
	values values
	// blank has the schema and the type to write, and no payload.
	blank  Value
	decode func(context.Context, Value) (T, error)
}

func newTyped[T any](client *Client, schema *Schema, format Format, name string, options Options) (*typed[T], error) {
	if client == nil || schema == nil || schema.Format() != format {
		return nil, fmt.Errorf("a serde for %v needs a client and a schema of format %s", reflect.TypeFor[T](), format)
	}
	kind, found := schema.compiled.Named(name)
	if !found {
		return nil, fmt.Errorf("the schema for %v declares no type that can be written", reflect.TypeFor[T]())
	}
	s := &typed[T]{values: values{client: client, options: options, only: format}, blank: newValue(schema, kind)}
	s.blank.lenient = options.SkipValidation
	return s, nil
}

func (s *typed[T]) Decode(ctx context.Context, field serde.Field, data []byte) (result T, err error) {
	v, err := s.values.Decode(ctx, field, data)
	if err != nil {
		return result, err
	}
	return s.decode(ctx, v)
}

func (s *typed[T]) Encode(ctx context.Context, field serde.Field, value T) ([]byte, error) {
	v, err := s.blank.With(value)
	if err != nil {
		return nil, err
	}
	return s.values.Encode(ctx, field, v)
}

// AvroOf reads and writes T, whose fields have tags such as `avro:"id"`. It writes with schema, and
// reads whatever resolves to it by Avro's rules: added fields take their defaults, dropped ones are
// skipped, numbers widen and aliases apply. A payload that does not resolve is ErrWrongType.
// A time or a decimal keeps the value that the writer's unit or scale gave it.
//
// A nil schema is inferred from T, which must then be a struct.
func AvroOf[T any](client *Client, schema *Schema, options Options) (serde.Serde[T], error) {
	if schema == nil {
		inferred, err := avro.SchemaFor[T]()
		if err == nil {
			schema, err = Parse(Avro, inferred.String())
		}
		if err != nil {
			return nil, fmt.Errorf("no Avro schema can be inferred from %v: %w", reflect.TypeFor[T](), err)
		}
	}
	s, err := newTyped[T](client, schema, Avro, "", options)
	if err != nil {
		return nil, err
	}
	reader := s.blank.AvroType()
	if whole, _ := schema.compiled.(*codec.AvroSchema); whole.Whole != reader {
		return nil, errors.New("AvroOf writes one type, and the schema is a union; pass one branch, or use AvroValues")
	}
	own, _ := s.blank.kind.(*codec.AvroType)
	if err := own.Fits(new(T)); err != nil {
		return nil, fmt.Errorf("%v does not fit its schema: %w", reflect.TypeFor[T](), err)
	}

	type writerType struct {
		schema [sha256.Size]byte
		name   string
	}
	type resolver = func(payload []byte, into any) error
	resolvers := newCache[writerType, resolver](client, client.config.CacheSize)
	s.decode = func(ctx context.Context, v Value) (result T, err error) {
		key := writerType{v.schema.fingerprint, v.Name()}
		resolve, found := resolvers.peek(key)
		if !found {
			writer, _ := v.kind.(*codec.AvroType)
			if resolve, err = resolvers.get(ctx, key, func(context.Context) (resolver, error) { return writer.Resolver(own) }); err != nil {
				return result, err
			}
		}
		err = resolve(v.payload, &result)
		return result, err
	}
	return s, nil
}

// ProtobufOf reads and writes a generated message, such as *pb.Order. It registers the message's
// file, and each import under its path. A payload whose message has another full name is ErrWrongType.
func ProtobufOf[T proto.Message](client *Client, options Options) (serde.Serde[T], error) {
	var zero T
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Pointer || t.Elem().PkgPath() == "google.golang.org/protobuf/types/dynamicpb" {
		return nil, fmt.Errorf("ProtobufOf needs a pointer to a generated message, not %v; Values reads any message", t)
	}
	generated := zero.ProtoReflect().Type()
	name := string(generated.Descriptor().FullName())
	source, err := codec.ProtobufSource(generated.Descriptor().ParentFile())
	if err != nil {
		return nil, err
	}
	schema, err := newSchema(source)
	if err != nil {
		return nil, err
	}
	s, err := newTyped[T](client, schema, Protobuf, name, options)
	if err != nil {
		return nil, err
	}
	s.decode = func(_ context.Context, v Value) (T, error) {
		if v.Name() != name {
			return zero, codec.Refuse(ErrWrongType, "it is a %s, not a %s", v.Name(), name)
		}
		// What is plain bytes to the writer's schema can be nested messages to this one.
		if err := s.blank.kind.Check(v.payload, client.limits); err != nil {
			return zero, err
		}
		message, _ := generated.New().Interface().(T)
		return message, codec.Blame(serde.ErrMalformed, proto.Unmarshal(v.payload, message))
	}
	return s, nil
}

// JSONOf reads and writes T as serde.JSON does. What it writes must satisfy schema, and what it
// reads must satisfy the writer's.
func JSONOf[T any](client *Client, schema *Schema, options Options) (serde.Serde[T], error) {
	s, err := newTyped[T](client, schema, JSONSchema, "", options)
	if err != nil {
		return nil, err
	}
	plain := serde.JSON[T]()
	s.decode = func(ctx context.Context, v Value) (T, error) { return plain.Decode(ctx, serde.Field{}, v.payload) }
	return s, nil
}
