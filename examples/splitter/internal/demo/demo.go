// Package demo feeds the splitter good and bad records on an embedded broker.
package demo

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spillway-streams/spillway/examples/internal/stage"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

// Run shows the splitter that build makes, given the message types to drop.
func Run(ctx context.Context, out io.Writer, build func(drop []string) (*topology.Topology, processor.Config, error)) error {
	topo, config, err := build([]string{"heartbeat"})
	if err != nil {
		return err
	}
	return stage.Run(ctx, out, stage.Play{Topology: topo, Config: config, Records: records(), Topics: []stage.Topic{
		{Name: "orders", Partitions: 2}, {Name: "orders.created", Partitions: 2}, {Name: "orders.shipped", Partitions: 2},
		{Name: "products", Partitions: 2}, {Name: "products.priced", Partitions: 2},
		{Name: "products.listed", Partitions: 2, Settings: map[string]string{"max.message.bytes": "2000"}},
	}})
}

func records() []record.Record {
	var all []record.Record
	add := func(topic, messageType, value string) {
		r := record.Record{Topic: topic, Partition: int32(len(all) % 2), Key: fmt.Appendf(nil, "%.1s-%d", topic, len(all)), Value: []byte(value)}
		if messageType != "" {
			r.Headers.Set("message-type", []byte(messageType))
		}
		all = append(all, r)
	}
	for i := range 40 {
		add("orders", "created", fmt.Sprintf(`{"id":%d,"cents":%d}`, i, 500+i*25))
		add("products", "listed", fmt.Sprintf(`{"sku":%d,"name":"item %[1]d"}`, i))
		if i%2 == 0 {
			add("orders", "shipped", fmt.Sprintf(`{"id":%d}`, i))
			add("products", "priced", fmt.Sprintf(`{"sku":%d,"cents":%d}`, i, 100+i))
		}
		switch i {
		case 5, 6: // deserialize: not JSON
			add("orders", "created", `{"id":41,"cen`)
			add("products", "priced", "\x00\x01binary")
		case 12, 13: // process: no type to route by
			add("orders", "", `{"id":42}`)
		case 20: // produce: over the destination's limit, no such topic, no such name
			add("products", "listed", `{"sku":43,"name":"`+strings.Repeat("long ", 1000)+`"}`)
			add("orders", "refunded", `{"id":44}`)
			add("products", "sold out", `{"sku":45}`)
		case 30, 31, 32: // dropped
			add("orders", "heartbeat", "ping")
		}
	}
	return all
}
