package connectjson_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/connectjson"
)

func TestAValueAndItsFieldsAreWrittenAsTheyWereRead(t *testing.T) {
	const inner = `{"type":"double","optional":true,"field":"n"}`
	const whole = `{"schema":{"type":"struct","fields":[` + inner + `,{"type":"string","field":"s"}]},"payload":{"n":1.0E23,"s":null}}`
	values := connectjson.Values()
	encoded := func(v connectjson.Value) string {
		data, err := values.Encode(t.Context(), serde.Field{}, v)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	for _, text := range []string{whole, whole, `{"schema":null,"payload":[1]}`, `{"schema":null,"payload":null}`} {
		v, err := values.Decode(t.Context(), serde.Field{}, []byte(text))
		if err != nil || encoded(v) != text {
			t.Fatalf("%s: got %s, %v", text, v.Payload(), err)
		}
		if n, found := v.Field("n"); found != (text == whole) || found && encoded(n) != `{"schema":`+inner+`,"payload":1.0E23}` {
			t.Errorf("%s: the field n is %s, %t", text, n.Payload(), found)
		}
		if _, found := v.Field("s"); found {
			t.Errorf("%s: a null field was found", text)
		}
	}
	if _, err := values.Encode(t.Context(), serde.Field{}, connectjson.Value{}); handlers.ClassOf(err) != handlers.ClassBadRecord {
		t.Errorf("the zero Value: %v", err)
	}
}

func TestAnythingElseIsMalformed(t *testing.T) {
	deep := strings.Repeat(`{"type":"array","items":`, 200) + `{"type":"int8"}` + strings.Repeat("}", 200)
	for text, words := range map[string]string{
		`SECRET`:                                 "not a JSON object",
		"{\"schema\":null,\"payload\":\"\xff\"}": "UTF-8",
		`{"id":"SECRET"}`:                        "schemas.enable=false",
		`{"schema":null,"payload":1,"more":2}`:   "no other field",
		`{"schema":{"type":"struct","fields":[{"type":"SECRET"}]},"payload":1}`:                  "has no type",
		`{"schema":{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal"},"payload":1}`: "scale",
		`{"schema":` + deep + `,"payload":1}`:                                                    "levels",
	} {
		_, err := connectjson.Values().Decode(t.Context(), serde.Field{}, []byte(text))
		if !errors.Is(err, serde.ErrMalformed) || handlers.ClassOf(err) != handlers.ClassBadRecord ||
			!strings.Contains(err.Error(), words) || strings.Contains(errinfo.SafeText(err), "SECRET") {
			t.Errorf("%.80s: got %v, want %q", text, err, words)
		}
	}
}
