package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/spillway-streams/spillway/metrics"
)

// meters is a provider that writes the totals of outcomes and held payments to a file when it is flushed.
type meters struct {
	*sdkmetric.MeterProvider
	reader *sdkmetric.ManualReader
	path   string
}

func newMeters(path string) meters {
	reader := sdkmetric.NewManualReader()
	return meters{sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), reader, path}
}

func (m meters) ForceFlush(ctx context.Context) error {
	var all metricdata.ResourceMetrics
	if err := m.reader.Collect(ctx, &all); err != nil {
		return err
	}
	totals := map[string]int64{}
	for _, scope := range all.ScopeMetrics {
		for _, instrument := range scope.Metrics {
			sum, _ := instrument.Data.(metricdata.Sum[int64])
			for _, point := range sum.DataPoints {
				switch instrument.Name {
				case metrics.Records:
					outcome, _ := point.Attributes.Value(metrics.OutcomeKey)
					totals[outcome.AsString()] += point.Value
				case "ledger.held":
					totals["held"] += point.Value
				}
			}
		}
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		if totals[name] > 0 {
			fmt.Fprintln(&text, name, totals[name])
		}
	}
	return os.WriteFile(m.path, []byte(text.String()), 0o600)
}
