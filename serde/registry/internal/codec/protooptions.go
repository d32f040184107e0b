package codec

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// fieldMetaNumber is that of the option confluent.field_meta.
const fieldMetaNumber = 1088

// decodingOptions are the options that change how a payload is read or shown, or whether a file is valid.
var decodingOptions = []string{
	"default", "json_name", "packed", "map_entry", "allow_alias", "message_set_wire_format", "features", "deprecated_legacy_json_field_conflicts",
}

// keepWhatDecodes drops the services of a parsed file, and the options that play no part in decoding.
// A registry takes an option whose file is not imported, and Debezium registers such schemas.
func keepWhatDecodes(file *descriptorpb.FileDescriptorProto) {
	file.Service = nil
	_ = protorange.Range(file.ProtoReflect(), func(path protopath.Values) error { // The function returns no error.
		message, _ := path.Index(-1).Value.Interface().(protoreflect.Message)
		if message == nil {
			return nil
		}
		if options, ok := message.Interface().(*descriptorpb.FieldOptions); ok {
			keepFieldMeta(options)
		}
		if field := message.Descriptor().Fields().ByName("uninterpreted_option"); field != nil && message.Has(field) {
			list, kept := message.Mutable(field).List(), 0
			for i := range list.Len() {
				if option, _ := list.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption); affectsDecoding(option) {
					list.Set(kept, list.Get(i))
					kept++
				}
			}
			list.Truncate(kept)
		}
		return nil
	})
}

func affectsDecoding(option *descriptorpb.UninterpretedOption) bool {
	return slices.Contains(decodingOptions, option.GetName()[0].GetNamePart()) &&
		!slices.ContainsFunc(option.GetName(), (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension)
}

// confluentMeta is the message that confluent.field_meta holds.
var confluentMeta = sync.OnceValue(func() protoreflect.MessageDescriptor {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(builtinFile))}
	files, err := compiler.Compile(context.Background(), "confluent/meta.proto")
	if err != nil {
		panic(err) // The file is a constant.
	}
	return files[0].Messages().ByName("Meta")
})

// keepFieldMeta encodes confluent.field_meta as a descriptor would hold it, since its parameters can give a field's logical type.
func keepFieldMeta(options *descriptorpb.FieldOptions) {
	for _, option := range options.GetUninterpretedOption() {
		name, text := option.GetName(), option.GetAggregateValue()
		if strings.TrimPrefix(name[0].GetNamePart(), ".") != "confluent.field_meta" {
			continue
		}
		if len(name) > 1 {
			text = name[1].GetNamePart() + " {" + text + "}"
		}
		meta := dynamicpb.NewMessage(confluentMeta())
		if (prototext.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(text), meta) != nil {
			continue
		}
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(meta) // What was decoded encodes.
		unknown := protowire.AppendTag(options.ProtoReflect().GetUnknown(), fieldMetaNumber, protowire.BytesType)
		options.ProtoReflect().SetUnknown(protowire.AppendBytes(unknown, encoded))
	}
}

// fieldParameters returns the parameters in a field's confluent.field_meta.
func fieldParameters(field protoreflect.FieldDescriptor) map[string]any {
	parameters := map[string]any{}
	options, _ := proto.Marshal(field.Options()) // What was decoded encodes.
	for len(options) > 0 {
		number, wire, tagLength := protowire.ConsumeTag(options)
		_, _, length := protowire.ConsumeField(options)
		if length < 0 {
			break
		}
		if number == fieldMetaNumber && wire == protowire.BytesType {
			content, _ := protowire.ConsumeBytes(options[tagLength:])
			if meta := dynamicpb.NewMessage(confluentMeta()); proto.Unmarshal(content, meta) == nil {
				for key, value := range meta.Get(meta.Descriptor().Fields().ByName("params")).Map().Range {
					parameters[key.String()] = value.String()
				}
			}
		}
		options = options[length:]
	}
	return parameters
}
