package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// Strategy says under which subject a schema is registered.
type Strategy uint8

// The strategies of Confluent's serializers. A type's name is Value.Name.
const (
	TopicName       Strategy = iota // <topic>-key or <topic>-value
	RecordName                      // <type's name>
	TopicRecordName                 // <topic>-<type's name>
)

// Options say how a serde uses the registry. The zero value registers under <topic>-key or <topic>-value.
type Options struct {
	// Subjects chooses the subject under which a schema is registered or looked up.
	Subjects Strategy
	// LookUpOnly registers nothing. Encoding with a schema that its subject lacks is ErrNotRegistered.
	LookUpOnly bool
	// Normalize asks the registry to ignore spelling, such as the order of properties, when it compares schemas.
	Normalize bool
	// SkipValidation checks that a JSON Schema payload is JSON, but not that it satisfies its schema.
	SkipValidation bool
}

// registration is a schema under a subject. The subject is kept in parts, so that a cached one is never built.
type registration struct {
	schema      [sha256.Size]byte
	topic, name string
	isKey       bool
	options     Options
}

func (r *registration) subject() string {
	switch {
	case r.options.Subjects == RecordName:
		return r.name
	case r.options.Subjects == TopicRecordName:
		return r.topic + "-" + r.name
	case r.isKey:
		return r.topic + "-key"
	}
	return r.topic + "-value"
}

// receipt is the answer to a registration, which has only an id, or to a look-up.
type receipt struct {
	ID      *int32 `json:"id"`
	Version int    `json:"version"`
}

func (r *receipt) complete() bool { return r.ID != nil && *r.ID >= 0 }

// Register adds schema to subject, unless it is there already, and returns its id. Serdes do this
// by themselves; call it to find an incompatible schema at start. It asks the registry each time.
func (c *Client) Register(ctx context.Context, subject string, schema *Schema) (int, error) {
	if schema == nil {
		return 0, codec.Refuse(ErrInvalidSchema, "it is nil")
	}
	id, err := c.publish(ctx, subject, schema, Options{})
	return int(id), err
}

// idFor returns the id of v's schema under the subject that it has in field.
func (c *Client) idFor(ctx context.Context, field serde.Field, v Value, options Options) (int32, error) {
	key := registration{schema: v.schema.fingerprint, options: options}
	switch options.Subjects {
	case TopicName:
		key.topic, key.isKey = field.Topic, field.IsKey
	case RecordName:
		key.name = v.Name()
	case TopicRecordName:
		key.topic, key.name = field.Topic, v.Name()
	default:
		return 0, handlers.Fatal(explain(ErrMisconfigured, nil, "Options.Subjects is none of TopicName, RecordName and TopicRecordName"))
	}
	if id, found := c.ids.peek(key); found {
		return id, nil
	}
	if options.Subjects != TopicName && key.name == "" {
		return 0, codec.Refuse(ErrInvalidSchema, "a JSON schema needs a title for its subject to be named after it")
	}
	subject, schema := key.subject(), v.schema
	return c.ids.get(ctx, key, func(ctx context.Context) (int32, error) { return c.publish(ctx, subject, schema, options) })
}

func (c *Client) publish(ctx context.Context, subject string, schema *Schema, options Options) (int32, error) {
	if options.Normalize {
		ctx = sr.WithParams(ctx, sr.Normalize)
	}
	p := publisher{rest: c.rest, lookUpOnly: options.LookUpOnly, atHome: schema.home == c, versions: map[codec.Import]int{}}
	body, err := p.describe(ctx, schema.source)
	if err != nil {
		return 0, err
	}
	if !p.lookUpOnly {
		body.contract = schema.contract
	}
	got, err := p.post(ctx, subject, body, !p.lookUpOnly)
	if err != nil {
		return 0, err
	}
	return *got.ID, nil
}

// publisher puts one schema, and what it imports, into a registry.
type publisher struct {
	rest       *rest
	lookUpOnly bool
	// atHome is set if the schema came from this registry, where its references hold as they are.
	atHome   bool
	versions map[codec.Import]int
}

func (p *publisher) describe(ctx context.Context, source *codec.Source) (*document, error) {
	body := &document{Text: source.Text}
	if source.Format != codec.Avro { // The oldest registries refuse the field.
		body.Format = source.Format
	}
	for _, imported := range source.Imports {
		version, err := p.versionOf(ctx, imported)
		if err != nil {
			return nil, err
		}
		body.References = append(body.References, sr.SchemaReference{Name: imported.Name, Subject: imported.Subject, Version: version})
	}
	return body, nil
}

func (p *publisher) versionOf(ctx context.Context, imported codec.Import) (int, error) {
	if p.atHome {
		return imported.Version, nil
	}
	if version, found := p.versions[imported]; found {
		return version, nil
	}
	body, err := p.describe(ctx, imported.Source)
	if err != nil {
		return 0, err
	}
	// A shared schema is often another team's, under a subject that this app may read but not write.
	got, err := p.post(ctx, imported.Subject, body, false)
	if handlers.ClassOf(err) == handlers.ClassBadRecord && !p.lookUpOnly {
		if got, err = p.post(ctx, imported.Subject, body, true); err == nil && got.Version == 0 {
			got, err = p.post(ctx, imported.Subject, body, false)
			if handlers.ClassOf(err) == handlers.ClassBadRecord {
				err = handlers.Outage(explain(ErrUnavailable, nil, "it accepted a schema for subject %q, and does not show it yet", imported.Subject))
			}
		}
	}
	if err != nil {
		return 0, err
	}
	p.versions[imported] = got.Version
	return got.Version, nil
}

// post registers body under subject, or looks it up there.
func (p *publisher) post(ctx context.Context, subject string, body *document, register bool) (got receipt, err error) {
	defer func() {
		if err != nil {
			// A route can make a topic's name from a record, so the subject stays outside the text that is logged.
			err = fmt.Errorf("subject %q: %w", subject, err)
		}
	}()
	path, err := subjectPath(subject)
	if err != nil {
		return got, err
	}
	if register {
		path += "/versions"
	}
	err = p.rest.do(ctx, http.MethodPost, path, body, &got)
	switch status, code := denied(err); {
	case status == http.StatusConflict:
		return got, handlers.BadRecord(fmt.Errorf("%w: %w", ErrIncompatible, err))
	case status == http.StatusRequestEntityTooLarge, status == http.StatusUnprocessableEntity && code != codeNotPermitted:
		return got, handlers.BadRecord(explain(ErrInvalidSchema, err, "the registry refused it with code %d", code))
	case code == codeNoSubject, code == codeNoSchema:
		return got, handlers.BadRecord(ErrNotRegistered)
	}
	return got, unexpected(err)
}
