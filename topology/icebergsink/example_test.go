package icebergsink_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func Example() {
	catalog, err := icebergtable.NewCatalog(icebergtable.CatalogConfig{Dir: "lake"}) // Nothing is opened until a stream starts.
	if err != nil {
		log.Fatal(err)
	}
	b := topology.New()
	events := topology.Source(b, "events", serde.Bytes(), serde.JSON[json.RawMessage]())
	icebergsink.To(events, "tables", icebergsink.Config{
		Catalog:      catalog,
		Namespace:    "shop",
		RouteField:   "kind",
		Matches:      []icebergsink.Match{{Pattern: "order|refund", Table: "sales"}},
		Tables:       []string{"other_events"},
		Create:       true,
		Layout:       icebergsink.Layout{PartitionBy: []string{"day(at)"}},
		EvolveSchema: true,
	})
	topo, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(topo.Describe())
	// Output:
	// stream events
	// └─ source (from events)
	//    └─ tables (to-sink)
}
