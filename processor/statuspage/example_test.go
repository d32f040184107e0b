package statuspage_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/statuspage"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// The page is mounted before the app runs, so that probes are answered from the start.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := topology.New()
	topology.Source(b, "orders", serde.Bytes(), serde.Bytes()).To("copy", "orders.copy", serde.Bytes(), serde.Bytes())
	topo, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	app, err := processor.New(topo, processor.Config{AppID: "copier", Brokers: []string{"kafka.invalid:9092"}})
	if err != nil {
		log.Fatal(err)
	}

	page, err := statuspage.New(ctx, app, statuspage.Config{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/streams/", http.StripPrefix("/streams", page))

	for _, path := range []string{"/streams/healthz", "/streams/readyz"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Print(response.Code, " ", response.Body)
	}
	// Output:
	// 200 ok
	// 503 stream "orders" is not ready: starting
}
