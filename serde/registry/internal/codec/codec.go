// Package codec compiles Avro, Protobuf and JSON schemas, and reads and writes their payloads.
// It does no I/O, whatever a schema refers to, and builds nothing from a payload before Check has
// bounded it.
package codec

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/datum"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/serde"
)

// The formats, as the registry names them.
const (
	Avro     = "AVRO"
	Protobuf = "PROTOBUF"
	JSON     = "JSON"
)

// Package registry exports and explains these.
var (
	ErrInvalidSchema = errinfo.Sentinel("invalid_schema", "invalid schema")
	ErrInvalidValue  = errinfo.Sentinel("invalid_value", "value does not fit its schema")
	ErrWrongType     = errinfo.Sentinel("wrong_type", "payload is of another type")
	ErrOverLimit     = errinfo.Sentinel("over_limit", "payload is over a limit")
)

// Source is a schema as a registry holds it. Sources form no cycle, and never change once compiled.
type Source struct {
	Format, Text string
	Imports      []Import
	// Strict is for schemas whose author can be told. It refuses faults that need not stop a payload from
	// being read: an Avro default of the wrong type, a missing Protobuf import, a JSON schema that does not compile.
	Strict bool
}

// Import is a schema that another refers to by Name.
type Import struct {
	Name, Subject string
	// Version is the subject's, in the registry that the importer came from. It is zero if there is none.
	Version int
	Source  *Source
}

// closure lists what s imports, directly or not. Each name comes once, after the names that it needs.
func (s *Source) closure() []Import {
	var all []Import
	seen := map[string]bool{}
	var visit func(*Source)
	visit = func(from *Source) {
		for _, imported := range from.Imports {
			if !seen[imported.Name] {
				seen[imported.Name] = true
				visit(imported.Source)
				all = append(all, imported)
			}
		}
	}
	visit(s)
	return all
}

// Fingerprint differs between sources that could register as different schemas.
// extra is whatever else is registered with them.
func (s *Source) Fingerprint(extra []byte) [sha256.Size]byte {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q", extra)
	for _, part := range append(s.closure(), Import{Source: s}) {
		_, _ = fmt.Fprintf(hash, "\n%q %q", part.Source.Format, part.Source.Text)
		for _, imported := range part.Source.Imports {
			_, _ = fmt.Fprintf(hash, " %q %q %d", imported.Name, imported.Subject, imported.Version)
		}
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// Schema is a compiled Source. It declares one type or, as an Avro union or a Protobuf file, several.
type Schema interface {
	// Type returns the type of a payload, which came with indexes if it is Protobuf.
	Type(indexes []int, payload []byte) (Type, error)
	// Named returns the type that has a full name, or the first if name is empty.
	Named(name string) (Type, bool)
}

// Type reads and writes the payloads of one type. Its errors are marked BadRecord.
type Type interface {
	datum.Reader
	// Name is empty for a JSON schema with no title.
	Name() string
	// Indexes are the framing's bytes between the schema id and the payload.
	Indexes() []byte
	// Check says why payload cannot be decoded within limits. Data and JSON take only checked payloads.
	Check(payload []byte, limits Limits) error
	Data(payload []byte) (any, error)
	JSON(payload []byte) ([]byte, error)
	Encode(data any) ([]byte, error)
}

// Compile checks source. The error matches ErrInvalidSchema.
func Compile(source *Source) (schema Schema, err error) {
	defer func() {
		// Anyone who can register a schema reaches three parsers here, on a goroutine of the client's.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its parser panicked: %v", cause)
		}
		if err != nil {
			schema, err = nil, Blame(ErrInvalidSchema, err)
		}
	}()
	for _, imported := range source.closure() {
		if imported.Source.Format != source.Format {
			return nil, fmt.Errorf("it is %s, and its reference %q is %s", source.Format, imported.Name, imported.Source.Format)
		}
	}
	switch source.Format {
	case Avro:
		return compileAvro(source)
	case Protobuf:
		return compileProtobuf(source)
	case JSON:
		return compileJSON(source)
	}
	return nil, errors.New("its format is none of AVRO, PROTOBUF and JSON")
}

// Refuse reports a bad record in words that quote nothing from it, and so may be logged.
func Refuse(kind error, format string, args ...any) error {
	return handlers.BadRecord(errinfo.Plain(fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))))
}

// Blame reports a bad record with a cause that may quote it. Only kind is logged.
// A class that a type's own methods put on cause is kept.
func Blame(kind, cause error) error {
	if cause == nil {
		return nil
	}
	err := fmt.Errorf("%w: %w", kind, cause)
	if handlers.ClassOf(cause) != handlers.ClassUnknown {
		return err
	}
	return handlers.BadRecord(err)
}

func malformed(format string, args ...any) error { return Refuse(serde.ErrMalformed, format, args...) }
