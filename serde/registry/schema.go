package registry

import (
	"cmp"
	"crypto/sha256"

	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// Format is a schema language, as the registry names it.
type Format string

// The formats.
const (
	Avro       Format = codec.Avro
	Protobuf   Format = codec.Protobuf
	JSONSchema Format = codec.JSON
)

// Schema is a compiled schema, with all that it refers to. It never changes, and has no id: a
// registry gives one for each subject.
//
// It declares one type or several: each branch of an Avro union at its top, or each message of a
// Protobuf file.
type Schema struct {
	source      *codec.Source
	compiled    codec.Schema
	fingerprint [sha256.Size]byte

	// home is the client that fetched the schema, and contract what came with it. Parse sets neither.
	home     *Client
	contract contract
	// encrypted is set if the contract has a rule that encrypts.
	encrypted bool
	// origin is where the records were that the schema was fetched for.
	origin origin
}

// Reference is a schema that another uses.
type Reference struct {
	// Name is what the other calls it: an Avro type's full name, a Protobuf import path, or a JSON $ref.
	Name string
	// Subject is where it is registered, before the other is. Empty means Name.
	Subject string
	Schema  *Schema
}

// Parse compiles a schema without asking a registry. Protobuf text is .proto source, or a file
// descriptor in base64. The error matches ErrInvalidSchema.
func Parse(format Format, text string, references ...Reference) (*Schema, error) {
	source := &codec.Source{Format: string(format), Text: text, Strict: true}
	for i, reference := range references {
		if reference.Name == "" || reference.Schema == nil {
			return nil, codec.Refuse(ErrInvalidSchema, "its reference %d needs a Name and a Schema", i+1)
		}
		source.Imports = append(source.Imports, codec.Import{
			Name: reference.Name, Subject: cmp.Or(reference.Subject, reference.Name), Source: reference.Schema.source,
		})
	}
	return newSchema(source)
}

func newSchema(source *codec.Source) (*Schema, error) {
	compiled, err := codec.Compile(source)
	if err != nil {
		return nil, err
	}
	return &Schema{source: source, compiled: compiled, fingerprint: source.Fingerprint(nil)}, nil
}

// Format returns the schema's language.
func (s *Schema) Format() Format { return Format(s.source.Format) }

// Text returns the schema as it was parsed or fetched, without what it refers to.
func (s *Schema) Text() string { return s.source.Text }

// NewValue encodes data as the schema's first type, which is usually its only one.
// It takes what Value.Data returns, Avro and JSON structs, and generated Protobuf messages.
func (s *Schema) NewValue(data any) (Value, error) { return s.NewNamedValue("", data) }

// NewNamedValue is NewValue for the branch of an Avro union, or the Protobuf message, that has a full name.
func (s *Schema) NewNamedValue(name string, data any) (Value, error) {
	t, found := s.compiled.Named(name)
	if !found {
		return Value{}, codec.Refuse(ErrInvalidValue, "the schema declares no type of that name")
	}
	return newValue(s, t).With(data)
}
