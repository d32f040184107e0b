package codec

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strconv"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/spillway-streams/spillway/internal/base/datum"
	"github.com/spillway-streams/spillway/serde"
)

// maxNumber bounds both a number's length and its exponent, since validation does exact arithmetic on it.
const maxNumber = 1000

// JSONSchema is a compiled JSON schema, and the one type that it declares.
// Its Check covers syntax and limits. Validate applies the schema.
type JSONSchema struct {
	title  string
	source *Source
	// idle holds validators between uses. Each counts its own steps, so it serves one caller at a time.
	idle chan *validator
	// broken is why the schema cannot be applied, if it cannot. Its payloads can still be read.
	broken  error
	meaning func() *datum.Type
}

// Type implements Schema.
func (s *JSONSchema) Type([]int, []byte) (Type, error) { return s, nil }

// Named implements Schema.
func (s *JSONSchema) Named(name string) (Type, bool) { return s, name == "" || name == s.title }

// Name implements Type.
func (s *JSONSchema) Name() string { return s.title }

// Indexes implements Type.
func (*JSONSchema) Indexes() []byte { return nil }

// scanner is a decoder with its input. They are pooled, so that checking a payload allocates nothing.
type scanner struct {
	input   bytes.Buffer
	decoder jsontext.Decoder
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// Java's readers take a name that is given twice, and half a surrogate pair, so such a payload can pass through.
var asJavaReads = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// Check implements Type.
func (*JSONSchema) Check(payload []byte, limits Limits) error {
	if !utf8.Valid(payload) {
		return malformed("JSON must be UTF-8")
	}
	s := scanners.Get().(*scanner)
	defer scanners.Put(s)
	s.input = *bytes.NewBuffer(payload)
	s.decoder.Reset(&s.input, asJavaReads...)
	b := newBudget(limits, payload)
	if err := s.value(&b, 0); err != nil {
		return err
	}
	if _, err := s.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return malformed("something follows the JSON value")
	}
	return nil
}

// value checks one value, which has depth containers around it.
func (s *scanner) value(b *budget, depth int) error {
	kind := s.decoder.PeekKind()
	if kind != '{' && kind != '[' {
		text, err := s.decoder.ReadValue()
		if err == nil && kind == '0' && !numberFits(text) {
			return Refuse(ErrOverLimit, "it has a number with more than %d digits, or an exponent past %[1]d", maxNumber)
		}
		return Blame(serde.ErrMalformed, err)
	}
	if depth >= b.limits.Depth {
		return b.tooDeep()
	}
	_, err := s.decoder.ReadToken()
	for err == nil && s.decoder.PeekKind() != '}' && s.decoder.PeekKind() != ']' {
		if !b.spend() {
			return b.tooMany()
		}
		if kind == '{' {
			if _, err = s.decoder.ReadToken(); err != nil {
				break
			}
		}
		if err := s.value(b, depth+1); err != nil {
			return err
		}
	}
	if err == nil {
		_, err = s.decoder.ReadToken()
	}
	return Blame(serde.ErrMalformed, err)
}

func numberFits(number []byte) bool {
	power := 0
	if e := bytes.IndexAny(number, "eE"); e >= 0 {
		power, _ = strconv.Atoi(string(number[e+1:])) // Out of range, it gives the nearest int.
	}
	return len(bytes.TrimPrefix(number, []byte("-"))) <= maxNumber && -maxNumber <= power && power <= maxNumber
}

// Data implements Type.
func (*JSONSchema) Data(payload []byte) (any, error) {
	if !jsontext.Value(payload).IsValid(jsontext.AllowDuplicateNames(true)) {
		return nil, malformed("its text has half of a surrogate pair, which a Go string cannot hold")
	}
	return decodeJSON(payload)
}

func decodeJSON(payload []byte) (any, error) {
	data, err := jsonschema.UnmarshalJSON(bytes.NewReader(payload))
	return data, Blame(serde.ErrMalformed, err)
}

// JSON implements Type.
func (*JSONSchema) JSON(payload []byte) ([]byte, error) { return bytes.Clone(payload), nil }

var anyJSON = serde.JSON[any]()

// Encode implements Type.
func (s *JSONSchema) Encode(data any) ([]byte, error) {
	payload, err := anyJSON.Encode(context.Background(), serde.Field{}, data)
	if err == nil {
		err = s.Check(payload, Own)
	}
	return payload, Blame(ErrInvalidValue, err)
}
