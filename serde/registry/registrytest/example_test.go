package registrytest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

// In a test, registrytest.New(t) gives both the server and the client.
func Example() {
	server, err := registrytest.Start(registrytest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	client, _ := registry.NewClient(registry.Config{URL: server.URL()})
	defer client.Close()

	server.Script(registrytest.Script{Answer: registrytest.Unavailable(), Times: 1})
	server.Script(registrytest.Script{Path: "/subjects/out-value", Answer: registrytest.Incompatible()})

	schema, _ := registry.Parse(registry.Avro, `"string"`)
	names, _ := registry.AvroOf[string](client, schema, registry.Options{})
	for range 2 {
		_, err := names.Encode(context.Background(), serde.Field{Topic: "out"}, "a name")
		fmt.Println(handlers.ClassOf(err))
	}
	// Output:
	// outage
	// bad_record
}
