package metrics

import (
	"strconv"

	"go.opentelemetry.io/otel/metric"

	"github.com/spillway-streams/spillway/handlers"
)

// Tags returns the attributes that Spillway gives a failed record, for a handler's own instruments:
//
//	refunds.Add(ctx, 1, metrics.Tags(f))
//
// They are the stream's, the record's topic, partition and capped message type, and the stage.
func Tags(f handlers.Failure) metric.MeasurementOption {
	return metric.WithAttributes(
		SystemKey.String("kafka"), AppKey.String(f.App), StreamKey.String(f.Stream), GroupKey.String(f.Group),
		TopicKey.String(f.Record.Topic), PartitionKey.String(strconv.Itoa(int(f.Record.Partition))),
		TypeKey.String(f.TypeLabel), StageKey.String(string(f.Stage)))
}
