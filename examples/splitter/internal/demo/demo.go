// Package demo feeds the splitter good and bad Avro records, on an embedded broker and registry.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spillway-streams/spillway/examples/internal/stage"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
	"github.com/spillway-streams/spillway/topology"
)

// Build makes the splitter, given the registry's URL and the message types to drop.
type Build func(registryURL string, drop []string) (*topology.Topology, processor.Config, error)

// Run shows the splitter that build makes.
func Run(ctx context.Context, out io.Writer, build Build) error {
	server, err := registrytest.Start(registrytest.Config{})
	if err != nil {
		return err
	}
	defer server.Close()
	topo, config, err := build(server.URL(), []string{"heartbeat"})
	if err != nil {
		return err
	}
	f := &feed{server: server}
	f.fill()
	if f.err != nil {
		return f.err
	}
	return stage.Run(ctx, out, stage.Play{Topology: topo, Config: config, Records: f.records, Topics: []stage.Topic{
		{Name: "orders", Partitions: 2}, {Name: "orders.created", Partitions: 2}, {Name: "orders.shipped", Partitions: 2},
		{Name: "products", Partitions: 2}, {Name: "products.priced", Partitions: 2},
		{Name: "products.listed", Partitions: 2, Settings: map[string]string{"max.message.bytes": "2000"}},
	}})
}

// feed plays the producers. It keeps their errors for one check at the end.
type feed struct {
	server  *registrytest.Server
	records []record.Record
	err     error
}

func (f *feed) fill() {
	created := f.schema("orders-Created", "Created", "id long", "cents long")
	shipped := f.schema("orders-Shipped", "Shipped", "id long")
	listed := f.schema("products-Listed", "Listed", "sku long", "name string")
	// The destination's readers expect a number, and one producer has begun to send text.
	priced := f.schema("products.priced-value", "Priced", "sku long", "cents long")
	pricedInWords := f.schema("legacy-Priced", "Priced", "sku long", "cents string")
	if f.err != nil {
		return
	}
	for i := range 40 {
		f.add("orders", "created", created(i, 500+i*25))
		f.add("products", "listed", listed(i, fmt.Sprint("item ", i)))
		if i%2 == 0 {
			f.add("orders", "shipped", shipped(i))
			f.add("products", "priced", priced(i, 100+i))
		}
		switch i {
		case 5, 6: // deserialize: cut short, and an id that the registry does not have
			whole := created(41, 1500)
			f.add("orders", "created", whole[:max(len(whole)-1, 0)])
			f.add("products", "priced", []byte("\x00\x00\x00\x03\xe7\x02\x02"))
		case 12, 13: // process: no type to route by
			f.add("orders", "", shipped(42))
		case 16: // serialize: the destination's subject refuses the schema
			f.add("products", "priced", pricedInWords(46, "twelve"))
		case 20: // produce: over the destination's limit, no such topic, no such name
			f.add("products", "listed", listed(43, strings.Repeat("long ", 1000)))
			f.add("orders", "refunded", shipped(44))
			f.add("products", "sold out", priced(45, 0))
		case 30, 31, 32: // dropped
			f.add("orders", "heartbeat", []byte("ping"))
		}
	}
}

// schema registers a record whose fields are each "name type", and returns its encoder.
func (f *feed) schema(subject, name string, fields ...string) func(values ...any) []byte {
	var names, specs []string
	for _, field := range fields {
		name, kind, _ := strings.Cut(field, " ")
		names, specs = append(names, name), append(specs, fmt.Sprintf(`{"name":%q,"type":%q}`, name, kind))
	}
	var id int
	schema, err := registry.Parse(registry.Avro, fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(specs, ",")))
	if err == nil {
		id, err = f.server.Register(subject, schema)
	}
	f.err = errors.Join(f.err, err)
	return func(values ...any) []byte {
		data := map[string]any{}
		for i, value := range values {
			data[names[i]] = value
		}
		value, err := schema.NewValue(data)
		f.err = errors.Join(f.err, err)
		return value.Frame(id)
	}
}

func (f *feed) add(topic, messageType string, value []byte) {
	n := len(f.records)
	r := record.Record{Topic: topic, Partition: int32(n % 2), Key: fmt.Appendf(nil, "%.1s-%d", topic, n), Value: value}
	if messageType != "" {
		r.Headers.Set("message-type", []byte(messageType))
	}
	f.records = append(f.records, r)
}
