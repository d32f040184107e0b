//go:build integration

// Package collector_test checks OTLP export against the OpenTelemetry Collector's own receiver,
// which runs as a process of its own so that the library never requires it.
package collector_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/metrics/export"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type attributes []struct {
	Key   string
	Value struct{ StringValue string }
}

// have reports whether each of wanted, of the form key=value, is among the attributes as a string.
func (all attributes) have(wanted ...string) bool {
	var pairs []string
	for _, a := range all {
		pairs = append(pairs, a.Key+"="+a.Value.StringValue)
	}
	return !slices.ContainsFunc(wanted, func(pair string) bool { return !slices.Contains(pairs, pair) })
}

type series struct {
	IsMonotonic            bool
	AggregationTemporality int
	DataPoints             []struct {
		Attributes attributes
		AsInt      int64 `json:",string"`
		Count      int64 `json:",string"`
	}
}

// total adds up the integers, or a histogram's counts, of the points that have the attributes.
func (s series) total(having ...string) (sum int64) {
	for _, p := range s.DataPoints {
		if p.Attributes.have(having...) {
			sum += p.AsInt + p.Count
		}
	}
	return sum
}

type instrument struct {
	Name, Unit            string
	Sum, Gauge, Histogram series
}

// received is one export, in the Collector's own JSON.
type received struct {
	Tenant  []string
	Request struct {
		ResourceMetrics []struct {
			Resource     struct{ Attributes attributes }
			ScopeMetrics []struct{ Metrics []instrument }
		}
	}
}

func (r received) instrument(name string) instrument {
	for _, resource := range r.Request.ResourceMetrics {
		for _, scope := range resource.ScopeMetrics {
			if at := slices.IndexFunc(scope.Metrics, func(m instrument) bool { return m.Name == name }); at >= 0 {
				return scope.Metrics[at]
			}
		}
	}
	return instrument{}
}

// startReceiver returns the receiver's address, and a function that returns the last export to it.
func startReceiver(t *testing.T, protocol string) (address string, last func() received) {
	t.Helper()
	process := exec.Command("../../../../.cache/otlp-receiver", protocol)
	process.Stderr = t.Output()
	in, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr, process.Start()); err != nil {
		t.Fatalf("%v; run .ci/parts/watch.sh", err)
	}
	var reading sync.WaitGroup
	t.Cleanup(func() {
		must(t, in.Close())
		reading.Wait()
		must(t, process.Wait())
	})
	lines := json.NewDecoder(out)
	must(t, lines.Decode(&address))
	var mu sync.Mutex
	var latest received
	reading.Go(func() {
		for lines.More() {
			var next received
			if err := lines.Decode(&next); err != nil {
				t.Error(err)
				return
			}
			mu.Lock()
			latest = next
			mu.Unlock()
		}
	})
	return address, func() received {
		mu.Lock()
		defer mu.Unlock()
		return latest
	}
}

func TestTheCollectorReceivesAFailureAtOnceAndTheFinalFigures(t *testing.T) {
	for _, c := range []struct{ name, protocol, receiver, compression string }{
		{"HTTP", "http/protobuf", "http", ""},
		{"HTTP with gzip", "http/protobuf", "http", "gzip"},
		{"gRPC", "grpc", "grpc", ""},
		{"gRPC with gzip", "grpc", "grpc", "gzip"},
	} {
		t.Run(c.name, func(t *testing.T) {
			address, last := startReceiver(t, c.receiver)
			for _, setting := range os.Environ() {
				if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "OTEL_") {
					t.Setenv(name, "")
				}
			}
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+address)
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", c.protocol)
			t.Setenv("OTEL_EXPORTER_OTLP_COMPRESSION", c.compression)
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=blue")
			t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test")
			t.Setenv("OTEL_METRIC_EXPORT_INTERVAL", "3600000") // Whatever arrives was flushed.
			checkExports(t, last)
		})
	}
}

func checkExports(t *testing.T, last func() received) {
	cluster, text := kafkatest.Embedded(t), serde.String()
	b := topology.New()
	for _, topic := range []string{"orders", "clicks"} {
		topology.Source(b, cluster.Topic(topic, 2), text, serde.JSON[int]()).
			Foreach("count", func(context.Context, topology.Record[string, int]) error { return nil })
	}
	topo, err := b.Build()
	must(t, err)
	meters, err := export.New(t.Context(), export.Config{ServiceName: "shop"})
	must(t, err)
	defer func() { must(t, meters.Shutdown(context.Background())) }()
	app, err := processor.New(topo, processor.Config{
		AppID: "shop", Brokers: cluster.Brokers, Metrics: metrics.Config{Provider: meters}, Logger: slog.New(slog.DiscardHandler),
		Streams: map[string]processor.StreamConfig{"clicks": {Policy: handlers.Recommended(deadletter.Topic(deadletter.TopicConfig{}))}},
	})
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result := make(chan error, 1)
	go func() { result <- app.Run(ctx) }()
	write := func(topic string, values ...string) {
		var records []record.Record
		for _, value := range values {
			records = append(records, record.Record{
				Topic: topic, Partition: 1, Value: []byte(value), Headers: record.NewHeaders(record.Header{Key: "message-type", Value: []byte("créé")}),
			})
		}
		cluster.Write(records...)
	}

	write("orders", "1", "not a number")
	kafkatest.Eventually(t, "the failed stream is exported while the app runs", func() bool {
		return last().instrument(metrics.State).Gauge.total("spillway.stream=orders", "spillway.state=failed") == 1
	})
	write("clicks", append(slices.Repeat([]string{"1"}, 500), "not a number")...)
	cluster.AwaitCommit("shop.clicks", "clicks", 1, 501)
	stop()
	if _, failed := errors.AsType[*handlers.Failure](<-result); !failed {
		t.Fatal("Run did not return the failure")
	}
	kafkatest.Eventually(t, "the stop is exported", func() bool {
		return last().instrument(metrics.State).Gauge.total("spillway.stream=clicks", "spillway.state=stopped") == 1
	})

	final := last()
	clicks := []string{
		"messaging.system=kafka", "spillway.app=shop", "messaging.consumer.group.name=shop.clicks",
		"messaging.destination.name=clicks", "messaging.destination.partition.id=1", "spillway.message.type=créé",
	}
	for _, want := range []struct {
		name, having string
		total        int64
	}{
		{metrics.Consumed, "messaging.operation.name=poll", 501},
		{metrics.Records, "spillway.outcome=processed", 500},
		{metrics.Records, "spillway.outcome=dead_lettered", 1},
		{metrics.Failures, "spillway.stage=deserialize", 1},
	} {
		const cumulative = 2
		sum := final.instrument(want.name).Sum
		if got := sum.total(append(clicks, want.having)...); got != want.total || !sum.IsMonotonic || sum.AggregationTemporality != cumulative {
			t.Errorf("%s with %s is %d, want a cumulative integer counter at %d: %+v", want.name, want.having, got, want.total, sum)
		}
	}
	if duration := final.instrument(metrics.Duration); duration.Unit != "s" || duration.Histogram.total(clicks...) == 0 {
		t.Errorf("the durations are %+v, want a histogram of seconds", duration)
	}
	if resource := final.Request.ResourceMetrics[0].Resource.Attributes; !resource.have("service.name=shop", "deployment.environment.name=test") {
		t.Errorf("the resource is %+v", resource)
	}
	if !slices.Equal(final.Tenant, []string{"blue"}) {
		t.Errorf("the header x-tenant is %q, want blue", final.Tenant)
	}
}
