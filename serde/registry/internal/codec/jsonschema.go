package codec

import (
	"errors"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

// A recursive oneOf doubles the work of validation at each level of a payload, so work is counted.
// A step is one subschema applied to one value.
const freeSteps, stepsPerByte = 100_000, 20

const rootURL = "schema:///(schema)"

var errOutOfSteps = errors.New("out of steps")

type validator struct {
	schema    *jsonschema.Schema
	documents jsonDocuments
	steps     int
	// unsupported is why a pattern of the schema cannot be applied. Its payloads can still be read.
	unsupported error
}

func compileJSON(source *Source) (Schema, error) {
	first, err := newValidator(source)
	if err != nil && (source.Strict || first == nil) {
		return nil, err
	}
	root, _ := first.documents[rootURL].(map[string]any)
	title, _ := root["title"].(string)
	schema := &JSONSchema{title: title, source: source, idle: make(chan *validator, runtime.GOMAXPROCS(0)), broken: err}
	schema.meaning = sync.OnceValue(func() *datum.Type {
		if schema.broken != nil {
			return nil
		}
		types := jsonTypes{documents: first.documents, known: map[string]*datum.Type{}}
		return types.describe([]*jsonschema.Schema{first.schema})
	})
	schema.idle <- first
	return schema, nil
}

// newValidator returns a validator with its error, if the schema is JSON and does not compile.
func newValidator(source *Source) (*validator, error) {
	v := &validator{documents: jsonDocuments{}}
	root, err := v.documents.parse(rootURL, source.Text)
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(references{source.closure(), v.documents})
	compiler.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		compiled, err := regexp.Compile(unicodeEscape.ReplaceAllStringFunc(pattern, respellEscape))
		if err != nil {
			v.unsupported = err
			return regexp.Compile(regexp.QuoteMeta(pattern))
		}
		return compiled, nil
	})
	if err := compiler.AddResource(rootURL, root); err != nil {
		return v, err
	}
	if v.schema, err = compiler.Compile(rootURL); err != nil {
		return v, err
	}
	// The format is the one hook that runs before a subschema's children. Taking it over also
	// leaves "format" an annotation, as it is in recent drafts and in Confluent's Python client.
	hook := &jsonschema.Format{Name: "steps", Validate: func(any) error {
		v.steps--
		if v.steps < 0 {
			return errOutOfSteps
		}
		return nil
	}}
	setFormat(reflect.ValueOf(v.schema), hook)
	return v, nil
}

// unicodeEscape matches each escape of a pattern, so that an escaped backslash before a u is left alone.
var unicodeEscape = regexp.MustCompile(`\\(u[0-9a-fA-F]{4}|.)`)

// respellEscape turns JavaScript's \uXXXX into Go's \x{XXXX}.
func respellEscape(escape string) string {
	if digits, found := strings.CutPrefix(escape, `\u`); found && digits != "" {
		return `\x{` + digits + `}`
	}
	return escape
}

// setFormat gives format to every schema that can be reached from value.
func setFormat(value reflect.Value, format *jsonschema.Format) {
	switch value.Kind() {
	case reflect.Pointer, reflect.Interface:
		if schema, ok := reflect.TypeAssert[*jsonschema.Schema](value); ok && schema != nil && value.Kind() == reflect.Pointer {
			if schema.Format == format {
				return
			}
			schema.Format = format
		}
		setFormat(value.Elem(), format)
	case reflect.Struct:
		for field, inner := range value.Fields() {
			if field.IsExported() {
				setFormat(inner, format)
			}
		}
	case reflect.Slice, reflect.Map:
		for _, inner := range value.Seq2() {
			setFormat(inner, format)
		}
	default:
	}
}

// references replaces the library's loader, which would open files.
type references struct {
	imports   []Import
	documents jsonDocuments
}

// Load finds the reference that a $ref means. By now it is a URL, resolved against whatever $id
// was in force, so a relative name matches its end.
func (all references) Load(url string) (any, error) {
	var best *Source
	longest := 0
	for _, imported := range all.imports {
		name, _, _ := strings.Cut(imported.Name, "#")
		for _, lead := range []string{"./", "../", "/"} {
			for strings.HasPrefix(name, lead) {
				name = name[len(lead):]
			}
		}
		if len(name) > longest && (url == name || strings.HasSuffix(url, "/"+name)) {
			best, longest = imported.Source, len(name)
		}
	}
	if best == nil {
		return nil, errors.New("it is not among the schema's references, and nothing else is fetched")
	}
	return all.documents.parse(url, best.Text)
}

// Validate says why a checked payload does not satisfy the schema.
func (s *JSONSchema) Validate(payload []byte) error {
	if s.broken != nil {
		return Refuse(ErrInvalidSchema, "it cannot be applied (%v); set Options.SkipValidation", s.broken)
	}
	data, err := decodeJSON(payload)
	if err != nil {
		return err
	}
	var v *validator
	select {
	case v = <-s.idle:
	default:
		if v, err = newValidator(s.source); err != nil {
			return Blame(ErrInvalidSchema, err)
		}
	}
	defer func() {
		select {
		case s.idle <- v:
		default:
		}
	}()
	if v.unsupported != nil {
		return Refuse(ErrInvalidSchema, "a pattern needs more than Go's regexp has (%v); set Options.SkipValidation", v.unsupported)
	}
	allowed := freeSteps + stepsPerByte*len(payload)
	v.steps = allowed
	err = v.schema.Validate(data)
	if v.steps < 0 {
		return Refuse(ErrOverLimit, "validating it takes more than %d steps; see Options.SkipValidation", allowed)
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		err = firstProblems(invalid)
	}
	return Blame(ErrInvalidValue, err)
}

// firstProblems keeps a few leaves of a tree that can have one for each step.
func firstProblems(tree *jsonschema.ValidationError) error {
	const keep = 5
	var lines []string
	var visit func(*jsonschema.ValidationError)
	visit = func(e *jsonschema.ValidationError) {
		if len(e.Causes) == 0 {
			lines = append(lines, e.Error())
		}
		for _, cause := range e.Causes {
			if len(lines) < keep {
				visit(cause)
			}
		}
	}
	visit(tree)
	return errors.New(strings.Join(lines, "; "))
}
