package registry_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

type jsonOrderValue struct {
	ID int64 `json:"id"`
	To any   `json:"to,omitempty"`
}

func TestJSONIsValidatedBothWays(t *testing.T) {
	server, client := registrytest.New(t)
	orders := must(registry.JSONOf[jsonOrderValue](client, jsonOrder(), registry.Options{}))
	lenient := must(registry.JSONOf[jsonOrderValue](client, jsonOrder(), registry.Options{SkipValidation: true}))

	var callers sync.WaitGroup
	for id := range int64(20) {
		callers.Go(func() {
			want := jsonOrderValue{ID: 1<<53 + id}
			if got := must(orders.Decode(t.Context(), on("t"), must(orders.Encode(t.Context(), on("t"), want)))); got != want {
				t.Errorf("got %v", got)
			}
		})
	}
	callers.Wait()

	bad := jsonOrderValue{ID: 1, To: map[string]any{"city": 424242}}
	_, err := orders.Encode(t.Context(), on("unused"), bad)
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue, "/to/city")
	if len(server.IDs("unused-value")) > 0 {
		t.Error("a schema was registered for a value that was refused")
	}
	data := must(lenient.Encode(t.Context(), on("t"), bad))
	_, err = orders.Decode(t.Context(), on("t"), data)
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue)
	wantNotLogged(t, err, "city")
	must(lenient.Decode(t.Context(), on("t"), data))
	wantJSON(t, must(client.Inspect(t.Context(), data, record.Headers{}, false)), `{"id":1,"to":{"city":424242}}`)
}

func TestJSONReferencesResolveUnderAnyID(t *testing.T) {
	address := must(registry.Parse(registry.JSONSchema, `{"definitions":{"city":{"type":"string"}}}`))
	for _, c := range [][2]string{{"", "a.json"}, {"", "../x/a.json"}, {"schema://shop/v1/order.json", "a.json"}, {"", "schema://shop/a.json"}, {"", "urn:shop:a"}} {
		text := fmt.Sprintf(`{"$id":%q,"properties":{"city":{"$ref":"%s#/definitions/city"}}}`, c[0], c[1])
		schema := must(registry.Parse(registry.JSONSchema, text, registry.Reference{Name: c[1], Schema: address}))
		must(schema.NewValue(map[string]any{"city": "Oslo"}))
		_, err := schema.NewValue(map[string]any{"city": 1})
		wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue)
	}
}

func TestAJSONSchemaFetchesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(path, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	server := start(t, registrytest.Config{})
	requests := server.Script(registrytest.Script{Answer: text(200, "{}")})
	for _, url := range []string{"file://" + filepath.ToSlash(path), server.URL() + "/schema.json"} {
		_, err := registry.Parse(registry.JSONSchema, fmt.Sprintf(`{"$ref":%q}`, url))
		wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidSchema, "nothing else is fetched")
		// An unknown draft is read as draft 7.
		_, err = must(registry.Parse(registry.JSONSchema, fmt.Sprintf(`{"$schema":%q,"type":"string"}`, url))).NewValue(1)
		wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue)
	}
	if requests.Hits() > 0 {
		t.Errorf("%d requests", requests.Hits())
	}
}

func TestJSONPatternsAndFormats(t *testing.T) {
	must(decodeWith(t, registry.JSONSchema, `{"format":"date-time","pattern":"^\\u00e9$"}`, []byte(`"é"`)))
	_, err := decodeWith(t, registry.JSONSchema, `{"pattern":"^a$"}`, []byte(`"b"`))
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue)
	_, err = decodeWith(t, registry.JSONSchema, `{"pattern":"(?!a)"}`, []byte(`"b"`))
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidSchema, "SkipValidation")
}

func TestUndecodableJSONAndLimits(t *testing.T) {
	for _, payload := range []string{"", `{"a":`, `1 2`, "\"\xff\"", `"\`, `1e`} {
		_, err := decodeWith(t, registry.JSONSchema, `{}`, []byte(payload))
		wantError(t, err, handlers.ClassBadRecord, serde.ErrMalformed)
	}
	nested := func(levels int) string { return strings.Repeat("[", levels) + strings.Repeat("]", levels) }
	must(decodeWith(t, registry.JSONSchema, `{"items":{"$ref":"#"}}`, []byte(nested(100))))
	must(decodeWith(t, registry.JSONSchema, `{}`, []byte(`"\"`+nested(200)+`1e9999"`)))
	for words, c := range map[string][2]string{
		"levels":   {`{}`, nested(101)},
		"values":   {`{}`, "[" + strings.Repeat("0,", 1_000_000) + "0]"},
		"exponent": {`{"minimum":0}`, `1e99999999999999999999`},
		"digits":   {`{"minimum":0}`, strings.Repeat("9", 1001)},
		"steps":    {`{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`, nested(60)},
	} {
		_, err := decodeWith(t, registry.JSONSchema, c[0], []byte(c[1]))
		wantError(t, err, handlers.ClassBadRecord, registry.ErrOverLimit, words)
	}
}
