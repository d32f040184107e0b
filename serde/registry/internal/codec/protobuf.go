package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway-streams/spillway/internal/base/datum"
	"github.com/spillway-streams/spillway/serde"
)

const (
	anyMessage               = "google.protobuf.Any"
	anyURLField, anyValField = 1, 2
)

// ProtobufSchema is a compiled .proto file. It declares one type for each message.
type ProtobufSchema struct {
	File protoreflect.FileDescriptor
	// declaring is the file whose messages a payload's indexes count.
	declaring protoreflect.FileDescriptor
	known     *dynamicpb.Types
	types     map[protoreflect.FullName]*ProtobufType
}

// ProtobufType is one message of a file.
type ProtobufType struct {
	Message protoreflect.MessageDescriptor
	known   *dynamicpb.Types
	indexes []byte
	meaning func() *datum.Type
}

func newProtobufSchema(linked protoreflect.FileDescriptor) (*ProtobufSchema, error) {
	// The runtime's own descriptors are built from the compiler's: that makes the checks which
	// parseFile left out, and lets go of the syntax trees.
	set, seen := &descriptorpb.FileDescriptorSet{}, map[string]bool{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		if seen[file.Path()] {
			return
		}
		seen[file.Path()] = true
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
		for i := range file.Imports().Len() {
			add(file.Imports().Get(i).FileDescriptor)
		}
	}
	add(linked)
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return nil, err
	}
	schema := &ProtobufSchema{known: dynamicpb.NewTypes(files), types: map[protoreflect.FullName]*ProtobufType{}}
	if schema.File, err = files.FindFileByPath(linked.Path()); err != nil {
		return nil, err
	}
	schema.declaring = declaringFile(schema.File)
	schema.index(schema.declaring.Messages(), nil)
	return schema, nil
}

// declaringFile follows a file that has no messages to the one that it imports publicly, as Confluent's deserializer does.
func declaringFile(file protoreflect.FileDescriptor) protoreflect.FileDescriptor {
	for i := 0; i < file.Imports().Len() && file.Messages().Len() == 0; i++ {
		if imported := file.Imports().Get(i); imported.IsPublic {
			return declaringFile(imported.FileDescriptor)
		}
	}
	return file
}

// IndexesByName returns the framing of each message. It is nil if there is only one, whose place cannot differ.
func (s *ProtobufSchema) IndexesByName() map[string][]byte {
	if len(s.types) < 2 {
		return nil
	}
	all := make(map[string][]byte, len(s.types))
	for name, t := range s.types {
		all[string(name)] = t.indexes
	}
	return all
}

func (s *ProtobufSchema) index(messages protoreflect.MessageDescriptors, path []int) {
	for i := range messages.Len() {
		if message := messages.Get(i); !message.IsMapEntry() {
			s.types[message.FullName()] = &ProtobufType{
				Message: message, known: s.known, indexes: encodeIndexes(append(path, i)),
				meaning: sync.OnceValue(func() *datum.Type { return protoTypes{}.message(message) }),
			}
			s.index(message.Messages(), append(path, i))
		}
	}
}

// Type implements Schema.
func (s *ProtobufSchema) Type(indexes []int, _ []byte) (Type, error) {
	var found *ProtobufType
	messages := s.declaring.Messages()
	for _, index := range indexes {
		found = nil
		if index >= messages.Len() {
			break
		}
		found, messages = s.types[messages.Get(index).FullName()], messages.Get(index).Messages()
	}
	if found == nil {
		return nil, malformed("its Protobuf indexes name no message of its schema")
	}
	return found, nil
}

// Named implements Schema.
func (s *ProtobufSchema) Named(name string) (Type, bool) {
	if name == "" && s.declaring.Messages().Len() > 0 {
		name = string(s.declaring.Messages().Get(0).FullName())
	}
	t, found := s.types[protoreflect.FullName(name)]
	return t, found
}

// Name implements Type.
func (t *ProtobufType) Name() string { return string(t.Message.FullName()) }

// Indexes implements Type.
func (t *ProtobufType) Indexes() []byte { return t.indexes }

// Check implements Type. A proto3 payload is checked without building a message.
func (t *ProtobufType) Check(payload []byte, limits Limits) error {
	walk := protoWalk{budget: newBudget(limits, payload), known: t.known}
	if _, err := walk.message(t.Message, payload, 1, 0); err != nil || !walk.unsure {
		return err
	}
	_, err := t.decode(payload)
	return err
}

func (t *ProtobufType) decode(payload []byte) (*dynamicpb.Message, error) {
	message := dynamicpb.NewMessage(t.Message)
	return message, Blame(serde.ErrMalformed, proto.UnmarshalOptions{Resolver: t.known}.Unmarshal(payload, message))
}

// Data implements Type.
func (t *ProtobufType) Data(payload []byte) (any, error) {
	message, err := t.decode(payload)
	if err != nil {
		return nil, err
	}
	return message, nil
}

// Encode implements Type.
func (t *ProtobufType) Encode(data any) ([]byte, error) {
	message, ok := data.(proto.Message)
	if !ok || !message.ProtoReflect().IsValid() || message.ProtoReflect().Descriptor().FullName() != t.Message.FullName() {
		return nil, Refuse(ErrInvalidValue, "a %T is nil, or is no proto.Message of type %s", data, t.Name())
	}
	payload, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err == nil {
		err = t.Check(payload, Own)
	}
	return payload, Blame(ErrInvalidValue, err)
}

// JSON implements Type. An Any of a type that the schema does not import shows its bytes in base64.
func (t *ProtobufType) JSON(payload []byte) ([]byte, error) {
	message, err := t.decode(payload)
	if err != nil {
		return nil, err
	}
	return t.print(message)
}

// print returns a message of t's schema as JSON. It changes each Any of an unknown type.
func (t *ProtobufType) print(message protoreflect.Message) ([]byte, error) {
	// Opening an Any copies its bytes. Check cannot see into one that is merged from several pieces,
	// so the copies count too.
	size := 0
	measure := func(path protopath.Values) error {
		last := path.Index(-1)
		if field := last.Step.FieldDescriptor(); field != nil {
			size += len(field.Name())
		}
		if inner, ok := last.Value.Interface().(protoreflect.Message); ok && inner.Descriptor().FullName() == anyMessage {
			t.wrapUnknown(inner)
			size += proto.Size(inner.Interface())
			if size > maxJSON {
				return protorange.Terminate
			}
		}
		return nil
	}
	err := protorange.Options{Resolver: t.known}.Range(message, measure, nil)
	if size > maxJSON {
		return nil, jsonTooLong()
	}
	var text []byte
	if err == nil {
		text, err = protojson.MarshalOptions{UseProtoNames: true, Resolver: orBytes{t.known}}.Marshal(message.Interface())
	}
	if err != nil {
		return nil, Blame(serde.ErrMalformed, fmt.Errorf("it has no JSON form: %w", err))
	}
	var compact bytes.Buffer // protojson varies its spacing on purpose.
	err = json.Compact(&compact, text)
	return compact.Bytes(), Blame(serde.ErrMalformed, err)
}

// wrapUnknown turns the content of an Any of an unknown type into a BytesValue, which orBytes then names.
func (t *ProtobufType) wrapUnknown(packed protoreflect.Message) {
	url, value := packed.Descriptor().Fields().ByNumber(anyURLField), packed.Descriptor().Fields().ByNumber(anyValField)
	if url == nil || value == nil || value.Kind() != protoreflect.BytesKind || value.IsList() || !packed.Has(url) {
		return
	}
	if _, err := t.known.FindMessageByURL(packed.Get(url).String()); err != nil {
		wrapped := protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), packed.Get(value).Bytes())
		packed.Set(value, protoreflect.ValueOfBytes(wrapped))
	}
}

type orBytes struct{ *dynamicpb.Types }

func (r orBytes) FindMessageByURL(url string) (protoreflect.MessageType, error) {
	if found, err := r.Types.FindMessageByURL(url); err == nil {
		return found, nil
	}
	return (*wrapperspb.BytesValue)(nil).ProtoReflect().Type(), nil
}
