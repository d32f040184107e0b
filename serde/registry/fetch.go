package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// maxReferences limits the schemas that one schema can draw in, directly or not.
const maxReferences = 500

// Latest is the version that Client.Schema takes for a subject's newest.
const Latest = -1

// document is a schema in the registry's JSON.
type document struct {
	Text       string               `json:"schema"`
	Format     string               `json:"schemaType,omitempty"`
	References []sr.SchemaReference `json:"references,omitempty"`
	// Subject is only in answers. It starts with its context, unless that is the default one.
	Subject string `json:"subject,omitempty"`
	contract
}

// contract is what a registry keeps beside a schema. Spillway runs no rules, but it registers them
// along with a passing payload, whose readers may need them to decrypt a field.
type contract struct {
	Metadata *sr.SchemaMetadata `json:"metadata,omitempty"`
	RuleSet  json.RawMessage    `json:"ruleSet,omitempty"`
}

// contextOf returns the context that starts a subject, such as ":.shop:", or "".
func contextOf(subject string) string {
	if name, _, found := strings.Cut(strings.TrimPrefix(subject, ":."), ":"); found && name != "" && strings.HasPrefix(subject, ":.") {
		return ":." + name + ":"
	}
	return ""
}

func (d *document) complete() bool { return d.Text != "" }

type formatList []string

func (l *formatList) complete() bool { return len(*l) > 0 }

type subjectVersion struct {
	subject string
	version int
}

// Schema fetches a version of a subject, or its Latest, with all that it refers to. Call it at
// start, to write with a schema that is managed elsewhere; it asks the registry each time.
func (c *Client) Schema(ctx context.Context, subject string, version int) (*Schema, error) {
	found, err := c.fetchVersion(ctx, subjectVersion{subject, version}, false)
	if err != nil {
		return nil, err
	}
	return c.compile(ctx, found)
}

// schemaKey is a schema as the records of one topic name it. Each context counts its own ids, and
// only the registry knows which context has a topic's subject.
type schemaKey struct {
	codec.Ref
	from origin
}

func (c *Client) schemaOf(ctx context.Context, key schemaKey) (*Schema, error) {
	if schema, found := c.schemas.peek(key); found {
		return schema, nil
	}
	return c.schemas.get(ctx, key, func(ctx context.Context) (*Schema, error) {
		schema, err := c.fetchSchema(ctx, key)
		if err != nil {
			// The id is bytes of the record, so it stays outside the text that is logged.
			return nil, fmt.Errorf("schema %v: %w", key.Ref, err)
		}
		schema.origin = key.from
		return schema, nil
	})
}

func (c *Client) fetchSchema(ctx context.Context, key schemaKey) (*Schema, error) {
	subject := ""
	if key.from.topic != "" && key.from.strategy == TopicName && !key.ByGUID {
		subject = key.from.subject("")
	}
	found, err := c.fetchDocument(ctx, key.Ref, subject)
	if subject != "" && (errors.Is(err, ErrUnknownSchema) || errors.Is(err, handlers.ErrUnauthorized)) {
		// A topic can hold records of another subject, as a mirrored one does. Some registries then
		// find nothing under the topic's own, and the app may have no right to that one.
		if plain, again := c.fetchDocument(ctx, key.Ref, ""); !errors.Is(again, ErrUnknownSchema) {
			found, err = plain, again
		}
	}
	if err != nil {
		return nil, err
	}
	return c.compile(ctx, found)
}

// fetchDocument looks up an id or a GUID. Subject, unless it is empty, tells the registry the id's context.
func (c *Client) fetchDocument(ctx context.Context, ref codec.Ref, subject string) (*document, error) {
	path := "/schemas/ids/"
	if ref.ByGUID {
		path = "/schemas/guids/"
	}
	var found document
	err := c.rest.do(sr.WithParams(ctx, sr.Subject(subject)), http.MethodGet, path+ref.String(), nil, &found)
	switch _, code := denied(err); {
	case err == nil:
		return &found, nil
	case code == codeNoSchema, code == codeNoSubject:
		return nil, handlers.BadRecord(ErrUnknownSchema)
	case ref.ByGUID && (code == http.StatusNotFound || errors.Is(err, errNoRoute)):
		// Either the URL is wrong, or the registry has no GUIDs and one stray header must not stop a stream.
		if err = c.rest.do(ctx, http.MethodGet, "/schemas/types", nil, new(formatList)); err == nil {
			return nil, codec.Refuse(ErrUnknownSchema, "it does not look schemas up by GUID")
		}
	}
	return nil, unexpected(err)
}

func (c *Client) fetchVersion(ctx context.Context, at subjectVersion, evenDeleted bool) (*document, error) {
	path, err := subjectPath(at.subject)
	if err != nil {
		return nil, err
	}
	version := strconv.Itoa(at.version)
	if at.version == Latest {
		version = "latest"
	} else if at.version < 1 {
		return nil, codec.Refuse(ErrNotRegistered, "subject %q has no version %d: they count from 1", at.subject, at.version)
	} else if evenDeleted {
		ctx = sr.WithParams(ctx, sr.ShowDeleted)
	}
	var found document
	err = c.rest.do(ctx, http.MethodGet, path+"/versions/"+version, nil, &found)
	if _, code := denied(err); code == codeNoSubject || code == codeNoVersion {
		return nil, codec.Refuse(ErrNotRegistered, "subject %q has no version %s", at.subject, version)
	}
	return &found, unexpected(err)
}

func subjectPath(subject string) (string, error) {
	if subject == "" || subject == "." || subject == ".." {
		return "", codec.Refuse(ErrInvalidSchema, "%q cannot be a subject", subject)
	}
	return "/subjects/" + url.PathEscape(subject), nil
}

func (c *Client) compile(ctx context.Context, found *document) (*Schema, error) {
	source, err := c.gather(ctx, found, map[subjectVersion]*codec.Source{})
	if err != nil {
		return nil, err
	}
	schema, err := newSchema(source)
	if err != nil {
		return nil, err
	}
	schema.contract, schema.encrypted = found.contract, found.encrypts()
	if contextOf(found.Subject) == "" {
		schema.home = c // The references of a schema in another context mean nothing under this one's subjects.
	}
	if schema.contract.Metadata != nil {
		// This would demand the same version number of every other subject.
		delete(schema.contract.Metadata.Properties, "confluent:version")
	}
	if schema.contract.Metadata != nil || schema.contract.RuleSet != nil {
		extra, _ := json.Marshal(schema.contract) // What was decoded encodes.
		schema.fingerprint = source.Fingerprint(extra)
	}
	return schema, nil
}

// gather fetches what a document refers to. In seen, nil marks a schema that is still being gathered.
// Shared look-ups are of single documents and wait on no other, so a cycle cannot make them wait for ever.
func (c *Client) gather(ctx context.Context, from *document, seen map[subjectVersion]*codec.Source) (*codec.Source, error) {
	source := &codec.Source{Format: cmp.Or(from.Format, codec.Avro), Text: from.Text}
	for _, reference := range from.References {
		at := subjectVersion{reference.Subject, reference.Version}
		if !strings.HasPrefix(at.subject, ":.") {
			at.subject = contextOf(from.Subject) + at.subject
		}
		inner, met := seen[at]
		switch {
		case met && inner == nil:
			return nil, codec.Refuse(ErrInvalidSchema, "its references form a cycle through subject %q", at.subject)
		case !met && len(seen) >= maxReferences:
			return nil, codec.Refuse(ErrInvalidSchema, "it has more than %d references", maxReferences)
		case !met:
			seen[at] = nil
			found, err := c.versions.get(ctx, at, func(ctx context.Context) (*document, error) { return c.fetchVersion(ctx, at, true) })
			if errors.Is(err, ErrNotRegistered) {
				return nil, codec.Refuse(ErrInvalidSchema, "it refers to version %d of subject %q, which the registry does not have", at.version, at.subject)
			}
			if err == nil {
				inner, err = c.gather(ctx, found, seen)
			}
			if err != nil {
				return nil, err
			}
			seen[at] = inner
		}
		source.Imports = append(source.Imports, codec.Import{Name: reference.Name, Subject: reference.Subject, Version: at.version, Source: inner})
	}
	return source, nil
}
