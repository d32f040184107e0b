// Package demo feeds the enricher on an embedded broker, and plays its flaky customer service.
package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/spillway-streams/spillway/examples/internal/stage"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

const story = `The customer service is down for three calls, which the stream waits out (http_503).
Customer "late" is unknown twice: those orders are parked, and come out in order (http_404).
Customer "gone" stays unknown, and one order has no customer (http_400): both become letters.

`

// Run shows the enricher that build makes, given the service's URL.
func Run(ctx context.Context, out io.Writer, build func(service string) (*topology.Topology, processor.Config, error)) error {
	service := httptest.NewServer(&flakyService{asked: map[string]int{}})
	defer service.Close()
	topo, config, err := build(service.URL)
	if err != nil {
		return err
	}
	var records []record.Record
	for id := range 60 {
		customer, odd := map[int]string{10: "late", 11: "gone", 12: "late", 13: "", 40: "late"}[id]
		if !odd {
			customer = fmt.Sprint("c", id%7)
		}
		records = append(records, record.Record{
			Topic: "orders", Key: []byte(customer), Value: fmt.Appendf(nil, `{"id":%d,"customer":%q}`, id, customer),
			Headers: record.NewHeaders(record.Text("message-type", "placed")),
		})
	}
	if _, err := io.WriteString(out, story); err != nil {
		return err
	}
	return stage.Run(ctx, out, stage.Play{
		Topology: topo, Config: config, Records: records, Topics: []stage.Topic{{Name: "orders", Partitions: 1}, {Name: "orders.enriched", Partitions: 1}},
	})
}

type flakyService struct {
	mu    sync.Mutex
	calls int
	asked map[string]int
}

func (s *flakyService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	if s.calls > 5 && s.calls <= 8 {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	id := r.FormValue("id")
	switch s.asked[id]++; {
	case id == "":
		w.WriteHeader(http.StatusBadRequest)
	case id == "gone" || (id == "late" && s.asked[id] <= 2):
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, `{"tier":"gold"}`) // A caller that has gone needs no answer.
	}
}
