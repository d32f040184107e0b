package registry_test

import (
	"errors"
	"math/big"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	addressAvro = `{"type":"record","name":"Address","namespace":"shop","fields":[{"name":"city","type":"string"}]}`
	orderAvro   = `{"type":"record","name":"Order","namespace":"shop","fields":[
		{"name":"id","type":"long"},
		{"name":"placed","type":{"type":"long","logicalType":"timestamp-micros"}},
		{"name":"total","type":{"type":"bytes","logicalType":"decimal","precision":20,"scale":2}},
		{"name":"note","type":["null","string"],"default":null},
		{"name":"tags","type":{"type":"array","items":"string"}},
		{"name":"to","type":"shop.Address"}]}`
	orderAsJSON = `{"id":9007199254740993,"placed":"2026-01-02T03:04:05.000006Z","total":12.50,"note":"naïve <b>","tags":["a","b"],"to":{"city":"Oslo"}}`

	addressJSON = `{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`
	orderJSON   = `{"title":"Order","type":"object","required":["id"],
		"properties":{"id":{"type":"integer","minimum":1},"to":{"$ref":"address.json"}}}`

	clickAvro = `{"type":"record","name":"Click","fields":[{"name":"page","type":"string"}]}`
)

func orderData() map[string]any {
	return map[string]any{
		"id": int64(1<<53 + 1), "placed": time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC), "total": big.NewRat(25, 2),
		"note": "naïve <b>", "tags": []any{"a", "b"}, "to": map[string]any{"city": "Oslo"},
	}
}

// must is for setting up. A panic fails the test, and shows the line.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func avroOrder() *registry.Schema {
	address := must(registry.Parse(registry.Avro, addressAvro))
	return must(registry.Parse(registry.Avro, orderAvro, registry.Reference{Name: "shop.Address", Subject: "address", Schema: address}))
}

func jsonOrder() *registry.Schema {
	address := must(registry.Parse(registry.JSONSchema, addressJSON))
	return must(registry.Parse(registry.JSONSchema, orderJSON, registry.Reference{Name: "address.json", Schema: address}))
}

func click(page string) registry.Value {
	return must(must(registry.Parse(registry.Avro, clickAvro)).NewValue(map[string]any{"page": page}))
}

func on(topic string, headers ...record.Header) serde.Field {
	return serde.Field{Topic: topic, Headers: new(record.NewHeaders(headers...))}
}

func framed(id int, payload []byte) []byte {
	return append([]byte{0, byte(id >> 24), byte(id >> 16), byte(id >> 8), byte(id)}, payload...)
}

func newClient(tb testing.TB, config registry.Config) *registry.Client {
	tb.Helper()
	client := must(registry.NewClient(config))
	tb.Cleanup(client.Close)
	return client
}

func start(t *testing.T, config registrytest.Config) *registrytest.Server {
	t.Helper()
	server := must(registrytest.Start(config))
	t.Cleanup(server.Close)
	return server
}

// decodeWith decodes a payload that was written with a schema of the given text.
func decodeWith(t *testing.T, format registry.Format, text string, payload []byte) (registry.Value, error) {
	t.Helper()
	server, client := registrytest.New(t)
	id := must(server.Register("in-value", must(registry.Parse(format, text))))
	return registry.Values(client, registry.Options{}).Decode(t.Context(), on("in"), framed(id, payload))
}

func wantError(t *testing.T, err error, class handlers.Class, cause error, words ...string) {
	t.Helper()
	if !errors.Is(err, cause) || handlers.ClassOf(err) != class {
		t.Fatalf("got %s error %v; want %s error %v", handlers.ClassOf(err), err, class, cause)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not say %q", err, word)
		}
	}
}

func wantNotLogged(t *testing.T, err error, secret string) {
	t.Helper()
	if logged := errinfo.SafeText(err); logged == "" || strings.Contains(logged, secret) {
		t.Errorf("the log gets %q; want some text, without %q", logged, secret)
	}
}

func wantJSON(t *testing.T, v registry.Value, want string) {
	t.Helper()
	if got, err := v.MarshalJSON(); err != nil || string(got) != want {
		t.Errorf("as JSON:\n got %s, %v\nwant %s", got, err, want)
	}
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	tick, limit := time.Tick(time.Millisecond), time.After(time.Minute)
	for !done() {
		select {
		case <-tick:
		case <-limit:
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

type clock struct{ elapsed atomic.Int64 }

func (c *clock) now() time.Time          { return time.Unix(0, c.elapsed.Load()) }
func (c *clock) advance(d time.Duration) { c.elapsed.Add(int64(d)) }
