package codec

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// rootFile is the name of the file being compiled. A registry keeps no name for it.
const rootFile = "(schema).proto"

func compileProtobuf(source *Source) (Schema, error) {
	texts := map[string]string{rootFile: source.Text}
	for _, imported := range source.closure() {
		texts[imported.Name] = imported.Source.Text
	}
	compiler := protocompile.Compiler{
		MaxParallelism: 1,
		Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
			text, found := texts[path]
			if !found && !source.Strict && !isBuiltin(path) {
				// It may declare only options. If a type of it is needed, linking says so.
				return protocompile.SearchResult{Proto: &descriptorpb.FileDescriptorProto{Name: &path}}, nil
			} else if !found {
				return builtinFile(path)
			}
			file, err := parseFile(path, text)
			return protocompile.SearchResult{Proto: file}, err
		})),
	}
	files, err := compiler.Compile(context.Background(), rootFile)
	if err != nil {
		return nil, err
	}
	return newProtobufSchema(files[0])
}

// parseFile reads either form that registries and their clients use: source text, or a descriptor in base64.
func parseFile(path, text string) (*descriptorpb.FileDescriptorProto, error) {
	if raw, err := base64.StdEncoding.DecodeString(text); err == nil {
		file := &descriptorpb.FileDescriptorProto{}
		if err := proto.Unmarshal(raw, file); err != nil || len(raw) == 0 {
			return nil, errors.New("it is neither .proto source nor a file descriptor in base64")
		}
		file.Name = &path
		nameFields(file.GetMessageType())
		return file, nil
	}
	problems := reporter.NewHandler(nil)
	tree, err := parser.Parse(path, strings.NewReader(text), problems)
	if err != nil {
		return nil, err
	}
	// The checks of this step refuse the map entries that a registry spells out. Linking makes the rest.
	parsed, err := parser.ResultFromAST(tree, false, problems)
	if err != nil {
		return nil, err
	}
	file := parsed.FileDescriptorProto()
	keepWhatDecodes(file)
	settleMapEntries(file.GetMessageType())
	return file, nil
}

// nameFields adds the JSON names that Python's descriptors leave out, and the compiler requires.
func nameFields(messages []*descriptorpb.DescriptorProto) {
	for _, message := range messages {
		for _, field := range message.GetField() {
			if field.JsonName != nil {
				continue
			}
			words := strings.Split(field.GetName(), "_")
			for i, word := range words {
				if i > 0 && word != "" {
					words[i] = strings.ToUpper(word[:1]) + word[1:]
				}
			}
			field.JsonName = new(strings.Join(words, ""))
		}
		nameFields(message.GetNestedType())
	}
}

// settleMapEntries makes positions in the descriptor match message indexes, which count only the
// messages that the text declares: the entries made for map<> fields go last. It also accepts an
// entry that is declared with "option map_entry = true", as a registry prints one from a descriptor.
func settleMapEntries(messages []*descriptorpb.DescriptorProto) {
	for _, message := range messages {
		var declared, made []*descriptorpb.DescriptorProto
		for _, nested := range message.GetNestedType() {
			if nested.GetOptions().GetMapEntry() {
				made = append(made, nested)
			} else {
				declared = append(declared, nested)
			}
		}
		message.NestedType = slices.Concat(declared, made)
		if options := message.GetOptions(); options != nil {
			options.UninterpretedOption = slices.DeleteFunc(options.UninterpretedOption, func(o *descriptorpb.UninterpretedOption) bool {
				if len(o.GetName()) != 1 || o.GetName()[0].GetNamePart() != "map_entry" {
					return false
				}
				options.MapEntry = new(o.GetIdentifierValue() == "true")
				return true
			})
		}
		settleMapEntries(declared)
	}
}

// ProtobufSource returns a generated file as a registry takes it. Each import goes under the
// subject that is its path, as Confluent's serializers have it.
func ProtobufSource(file protoreflect.FileDescriptor) (*Source, error) {
	return protobufSource(file, map[string]*Source{})
}

func protobufSource(file protoreflect.FileDescriptor, done map[string]*Source) (*Source, error) {
	if source, found := done[file.Path()]; found {
		return source, nil
	}
	text, err := Serialized(file)
	if err != nil {
		return nil, err
	}
	source := &Source{Format: Protobuf, Text: text}
	for i := range file.Imports().Len() {
		imported := file.Imports().Get(i)
		if isBuiltin(imported.Path()) {
			continue
		}
		if imported.IsPlaceholder() {
			return nil, fmt.Errorf("%s imports %s, whose Go package is not linked in", file.Path(), imported.Path())
		}
		inner, err := protobufSource(imported.FileDescriptor, done)
		if err != nil {
			return nil, err
		}
		source.Imports = append(source.Imports, Import{Name: imported.Path(), Subject: imported.Path(), Source: inner})
	}
	done[file.Path()] = source
	return source, nil
}

// Serialized returns a file's descriptor in base64.
func Serialized(file protoreflect.FileDescriptor) (string, error) {
	descriptor := protodesc.ToFileDescriptorProto(file)
	descriptor.SourceCodeInfo = nil
	raw, err := proto.MarshalOptions{Deterministic: true}.Marshal(descriptor)
	return base64.StdEncoding.EncodeToString(raw), err
}
