package codec

import (
	"bytes"
	"encoding/json"
	"strconv"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"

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
}

// Type implements Schema.
func (s *JSONSchema) Type([]int, []byte) (Type, error) { return s, nil }

// Named implements Schema.
func (s *JSONSchema) Named(name string) (Type, bool) { return s, name == "" || name == s.title }

// Name implements Type.
func (s *JSONSchema) Name() string { return s.title }

// Indexes implements Type.
func (*JSONSchema) Indexes() []byte { return nil }

// Check implements Type.
func (*JSONSchema) Check(payload []byte, limits Limits) error {
	b := newBudget(limits, payload)
	depth := 0
	for i := 0; i < len(payload); i++ {
		switch c := payload[i]; c {
		case '"':
			for i++; i < len(payload) && payload[i] != '"'; i++ {
				if payload[i] == '\\' {
					i++
				}
			}
		case '{', '[', ',':
			if c != ',' {
				depth++
			}
			if depth > limits.Depth {
				return b.tooDeep()
			}
			if !b.spend() {
				return b.tooMany()
			}
		case '}', ']':
			depth--
		case '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
			length, fits := measureNumber(payload[i:])
			if !fits {
				return Refuse(ErrOverLimit, "it has a number with more than %d digits, or an exponent past %[1]d", maxNumber)
			}
			i += length - 1
		}
	}
	if !utf8.Valid(payload) {
		return malformed("JSON must be UTF-8")
	}
	if !json.Valid(payload) {
		return Blame(serde.ErrMalformed, json.Unmarshal(payload, new(json.RawMessage)))
	}
	return nil
}

func measureNumber(data []byte) (length int, fits bool) {
	exponent := 0
	for ; length < len(data); length++ {
		if c := data[length]; c == 'e' || c == 'E' {
			exponent = length + 1
		} else if (c < '0' || c > '9') && c != '.' && c != '+' && c != '-' {
			break
		}
	}
	if exponent == 0 || length > maxNumber {
		return length, length <= maxNumber
	}
	power, _ := strconv.Atoi(string(data[exponent:length])) // It saturates; json.Valid sees to syntax.
	return length, -maxNumber <= power && power <= maxNumber
}

// Data implements Type.
func (*JSONSchema) Data(payload []byte) (any, error) {
	data, err := jsonschema.UnmarshalJSON(bytes.NewReader(payload))
	return data, Blame(serde.ErrMalformed, err)
}

// JSON implements Type.
func (*JSONSchema) JSON(payload []byte) ([]byte, error) { return bytes.Clone(payload), nil }

// Encode implements Type.
func (s *JSONSchema) Encode(data any) ([]byte, error) {
	payload, err := json.Marshal(data)
	if err == nil {
		err = s.Check(payload, Own)
	}
	return payload, Blame(ErrInvalidValue, err)
}
