package export

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

// scrapes serves Prometheus, from a registry of its own.
type scrapes struct {
	reader  sdkmetric.Reader
	handler http.Handler
	server  *http.Server // nil unless the environment asks for one

	mu      sync.Mutex
	scraped bool
	// next is closed by the first scrape that starts after it is set, once that has been served.
	next chan struct{}
}

func newScrapes(address string) (*scrapes, error) {
	registry := prometheus.NewRegistry()
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, fmt.Errorf("creating the Prometheus exporter: %w", err)
	}
	s := &scrapes{reader: reader, handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{})}
	if address == "" {
		return s, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serving Prometheus metrics: %w; set OTEL_EXPORTER_PROMETHEUS_HOST and OTEL_EXPORTER_PROMETHEUS_PORT", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s)
	s.server = &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = s.server.Serve(listener) }() // It ends only when it is shut down.
	return s, nil
}

func (s *scrapes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	awaited := s.next
	s.scraped, s.next = true, nil
	s.mu.Unlock()
	s.handler.ServeHTTP(w, r)
	if awaited != nil {
		close(awaited)
	}
}

func (s *scrapes) awaitNext(ctx context.Context, patience time.Duration) {
	next := make(chan struct{})
	s.mu.Lock()
	scraped := s.scraped
	s.next = next
	s.mu.Unlock()
	if !scraped || patience <= 0 {
		return
	}
	select {
	case <-next:
	case <-time.After(patience):
	case <-ctx.Done():
	}
}

func (s *scrapes) close(ctx context.Context) error {
	if s.server == nil {
		return nil
	}
	return s.server.Shutdown(ctx)
}
