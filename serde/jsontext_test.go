package serde_test

import (
	"encoding/json"
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde"
)

type note struct {
	Text string `json:"text"`
}

// boxed keeps its text in a field that encoding/json does not see.
type boxed struct{ text string }

func (b *boxed) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &b.text) }
func (b boxed) MarshalJSON() ([]byte, error)     { return json.Marshal(b.text) }

// binary writes its bytes as text.
type binary []byte

func (b binary) MarshalText() ([]byte, error) { return b, nil }

type message struct {
	note
	Notes  []note            `json:"notes,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Any    any               `json:"any,omitempty"`
	Boxed  *boxed            `json:"boxed,omitempty"`
	Binary binary            `json:"binary,omitempty"`
	Raw    json.RawMessage   `json:"raw,omitempty"`
	Cache  string            `json:"-"`
	Parent *message          `json:"-"`
}

func TestJSONRefusesHalfOfASurrogatePairByItsField(t *testing.T) {
	for data, field := range map[string]string{
		`{"text":"cut \ud83d"}`:                     "field text ",
		`{"text":"\ude00\ud83d"}`:                   "field text ",
		`{"text":"\uD83D\u0041"}`:                   "field text ",
		`{"text":"\\\ud83d\\ude00"}`:                "field text ",
		`{"notes":[{},{"text":"\udc00"}]}`:          "field notes[1].text ",
		`{"labels":{"secret":"\ud83d"}}`:            "field labels[…] ",
		`{"labels":{"\ud83d":""}}`:                  "field labels[a key] ",
		`{"any":[{"secret":"\ud83d\ud83d\ude00"}]}`: "field any[0][…] ",
		`{"boxed":"\ud83d"}`:                        "field boxed ",
	} {
		_, err := serde.JSON[message]().Decode(t.Context(), serde.Field{}, []byte(data))
		if !errors.Is(err, serde.ErrMalformed) || handlers.ClassOf(err) != handlers.ClassBadRecord || !strings.Contains(err.Error(), field) {
			t.Errorf("%s gave %v", data, err)
		}
	}
	expectRefused(t, serde.JSON[string](), `"cut \ud83d"`)
	expectRefused(t, serde.JSON[note](), `{"text":"cut \ud83d"}`)
}

func TestJSONReadsTextThatItDoesNotChange(t *testing.T) {
	for data, want := range map[string]string{
		`{"text":"\ud83d\ude00"}`:                     "😀",
		`{"text":"\\ud83d\ufffd"}`:                    `\ud83d` + "\ufffd",
		`{"text":"a","unknown":"\ud83d"}`:             "a",
		`{"text":"a","raw":"\ud83d"}`:                 "a",
		"\ufeff" + `{"text":"after a mark"}`:          "after a mark",
		"\ufeff \r\n" + `{"text":"` + "\ufeff" + `"}`: "\ufeff",
	} {
		got, err := serde.JSON[message]().Decode(t.Context(), serde.Field{}, []byte(data))
		plain, plainErr := serde.JSON[note]().Decode(t.Context(), serde.Field{}, []byte(data))
		if err := errors.Join(err, plainErr); err != nil || got.Text != want || plain.Text != want {
			t.Errorf("%s gave %q and %q, with %v", data, got.Text, plain.Text, err)
		}
	}
	if got, err := serde.JSON[json.RawMessage]().Decode(t.Context(), serde.Field{}, []byte("\ufeff"+`"\ud83d"`)); err != nil || string(got) != `"\ud83d"` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestJSONRefusesToWriteTextThatIsNotUTF8(t *testing.T) {
	const bad = "caf\xe9"
	for field, value := range map[string]message{
		"field text ":          {note: note{bad}},
		"field notes[0].text ": {Notes: []note{{bad}}},
		"field labels[a key] ": {Labels: map[string]string{bad: ""}},
		"field any[…][0] ":     {Any: url.Values{"secret": {bad}}},
		"field boxed ":         {Boxed: &boxed{bad}},
		"field binary ":        {Binary: binary(bad)},
		"the value ":           {Raw: []byte(`"` + bad + `"`)},
	} {
		if data, err := serde.JSON[message]().Encode(t.Context(), serde.Field{}, value); handlers.ClassOf(err) != handlers.ClassBadRecord || !strings.Contains(err.Error(), field) {
			t.Errorf("for %s, got %s, %v", field, data, err)
		}
	}
	if data, err := serde.JSON[note]().Encode(t.Context(), serde.Field{}, note{bad}); err == nil || !strings.Contains(err.Error(), "field text ") {
		t.Errorf("a plain struct gave %s, %v", data, err)
	}
	// U+FFFD itself is a character, and a field that is not written may hold anything.
	good := &message{note: note{"\ufffd"}, Raw: []byte(`"\ufffd"`), Cache: bad}
	good.Parent = good
	writesAlike(t, serde.JSON[*message](), good)
}
