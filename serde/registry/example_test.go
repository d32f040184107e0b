package registry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
	"github.com/spillway-streams/spillway/topology"
)

// A topic of many types is split by each record's schema. No payload is encoded again, and each
// schema is registered under its destination's subject.
func Example() {
	server := must(registrytest.Start(registrytest.Config{}))
	defer server.Close()
	client, err := registry.NewClient(registry.Config{URL: server.URL()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	events := registry.AvroValues(client, registry.Options{})
	byType := func(_ context.Context, r topology.Record[[]byte, registry.Value]) (string, error) {
		return "events." + r.Value.Name(), nil
	}
	b := topology.New()
	topology.Source(b, "events", serde.Bytes(), events).ToRouted("split", byType, serde.Bytes(), events)
	_, err = b.Build()
	fmt.Println(err)
	// Output: <nil>
}

// An app that has added a field reads what an older one wrote.
func ExampleAvroOf() {
	server := must(registrytest.Start(registrytest.Config{}))
	defer server.Close()
	client := must(registry.NewClient(registry.Config{URL: server.URL()}))
	defer client.Close()
	older := must(server.Encode("clicks-value", click("home")))

	type Click struct {
		Page string `avro:"page"`
		Lang string `avro:"lang,default=en"`
	}
	clicks, err := registry.AvroOf[Click](client, nil, registry.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(clicks.Decode(context.Background(), serde.Field{Topic: "clicks"}, older))
	// Output: {home en} <nil>
}

func ExampleClient_Inspect() {
	server := must(registrytest.Start(registrytest.Config{}))
	defer server.Close()
	client := must(registry.NewClient(registry.Config{URL: server.URL()}))
	defer client.Close()
	letter := record.Record{Value: must(server.Encode("clicks-value", click("home")))}

	value, err := client.Inspect(context.Background(), letter.Value, letter.Headers, false)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s %s %s\n", value.Schema().Format(), value.Name(), must(value.MarshalJSON()))
	// Output: AVRO Click {"page":"home"}
}
