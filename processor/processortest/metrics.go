package processortest

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/spillway-streams/spillway/internal/observe/metrictest"
)

// Metric returns the sum of an instrument's series that have all of the attributes. Package metrics
// has the names. A histogram gives its number of samples, and an age its whole seconds.
func (d *Driver) Metric(name string, having ...attribute.KeyValue) int64 {
	d.t.Helper()
	var collected metricdata.ResourceMetrics
	if err := d.reader.Collect(context.Background(), &collected); err != nil {
		d.t.Fatal(err)
	}
	return metrictest.Of(&collected).Sum(name, having...)
}
