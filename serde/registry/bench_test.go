package registry_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

// BenchmarkAvro splits 200-byte records over four subjects, on every core at once.
// Like a stream, it gives the serde a copy of each.
func BenchmarkAvro(b *testing.B) {
	server, client := registrytest.New(b)
	schema := must(registry.Parse(registry.Avro, `{"type":"record","name":"Sale","fields":[{"name":"id","type":"long"},
		{"name":"customer","type":"string"},{"name":"status","type":"string"},{"name":"quantity","type":"long"},
		{"name":"cents","type":"long"},{"name":"currency","type":"string"},{"name":"note","type":"string"}]}`))
	data := must(server.Encode("in-value", must(schema.NewValue(map[string]any{
		"id": 1_000_000, "customer": "customer-01234", "status": "created", "quantity": 3, "cents": 4999, "currency": "EUR",
		"note": strings.Repeat("ring twice", 16),
	}))))
	values := registry.AvroValues(client, registry.Options{})
	for _, name := range []string{"pass", "recode"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				ctx, in := b.Context(), on("in", record.Text("message-type", "created"))
				outs := [...]serde.Field{on("created"), on("paid"), on("shipped"), on("returned")}
				for i := 0; pb.Next(); i++ {
					v := must(values.Decode(ctx, in, bytes.Clone(data)))
					if name == "recode" {
						v = must(v.With(must(v.Data())))
					}
					must(values.Encode(ctx, outs[i%len(outs)], v))
				}
			})
		})
	}
}
