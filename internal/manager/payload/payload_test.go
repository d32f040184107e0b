package payload_test

import (
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/record"
)

func TestShow(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for _, test := range []struct {
		value      []byte
		kind, text string
	}{
		{nil, "null", ""},
		{[]byte{}, "empty", ""},
		{[]byte(`{"b":1.10,"a":2}`), "json", "{\n  \"b\": 1.10,\n  \"a\": 2\n}"},
		{[]byte(deep), "json", deep},
		{[]byte(`["` + deep + `"]`), "json", "[\n  \"" + deep + "\"\n]"},
		{[]byte(`{"a":"\u00e9\ud83d<","a":1e999}`), "json", "{\n  \"a\": \"\\u00e9\\ud83d<\",\n  \"a\": 1e999\n}"},
		{[]byte("{\"é\n"), "text", "{\"é\n"},
		{[]byte("\x1b"), "binary", "00000000  1b                                                |.|\n"},
		{[]byte("x" + strings.Repeat("é", 1<<17)), "text", "x" + strings.Repeat("é", 1<<17-1)},
	} {
		got := payload.Decoder(nil).Show(t.Context(), record.Record{Value: test.value}, false)
		if got.Kind != test.kind || got.Text != test.text || got.Size != len(test.value) || got.Truncated != (got.Size > 1<<18) {
			t.Errorf("%.20q: got %s %.40q", test.value, got.Kind, got.Text)
		}
	}
}

func TestGlimpse(t *testing.T) {
	for data, want := range map[string]string{"": "", "abcd": "abcd", "abcé": "abc…", "\x00\x01": "0x0001", "\xff\x00\x01": "0xff00…"} {
		if got := payload.Glimpse([]byte(data), 4); got != want {
			t.Errorf("%q: got %q", data, got)
		}
	}
}
