package registry

import (
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// Causes that are the record's fault, for errors.Is. An undecodable payload is serde.ErrMalformed.
var (
	// ErrNotFramed means that data has neither a schema id before it nor a sound schema header.
	ErrNotFramed = codec.ErrNotFramed
	// ErrUnknownSchema means that the registry has no schema with a record's id or GUID.
	ErrUnknownSchema = errinfo.Sentinel("unknown_schema", "the registry has no such schema")
	// ErrWrongType means that a payload is sound, but of a format or a type that the serde does not read.
	ErrWrongType = codec.ErrWrongType
	// ErrOverLimit means that a payload nests too deeply or expands too far.
	ErrOverLimit = codec.ErrOverLimit
	// ErrInvalidValue means that data does not satisfy its schema.
	ErrInvalidValue = codec.ErrInvalidValue
	// ErrInvalidSchema means that a schema or one of its references cannot be used.
	ErrInvalidSchema = codec.ErrInvalidSchema
	// ErrIncompatible means that a subject's compatibility rule refused a schema.
	ErrIncompatible = errinfo.Sentinel("incompatible_schema", "schema is incompatible with its subject")
	// ErrNotRegistered means that a subject does not have a schema or a version that was looked up.
	ErrNotRegistered = errinfo.Sentinel("schema_not_registered", "schema is not registered")
)

// Causes that are no record's fault. Refused credentials are handlers.ErrUnauthorized, which is fatal.
var (
	// ErrUnavailable means that the registry gave no answer of its own. It is an outage.
	ErrUnavailable = errinfo.Sentinel("registry_unavailable", "the schema registry is unavailable")
	// ErrMisconfigured means that the client or the registry needs other settings, as with a
	// wrong path, an untrusted certificate or a read-only registry. It is fatal.
	ErrMisconfigured = errinfo.Sentinel("registry_misconfigured", "the schema registry cannot be used as configured")
)
