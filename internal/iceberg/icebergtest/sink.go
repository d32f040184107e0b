package icebergtest

import (
	"testing"

	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

// Feed drives a table sink as a stream would, with no broker.
type Feed struct {
	t      testing.TB
	writer graph.SinkWriter
	offset int64
}

// NewFeed opens a sink with config.
func NewFeed(t testing.TB, config icebergsink.Config) *Feed {
	t.Helper()
	b := topology.New()
	icebergsink.To(topology.Source(b, "in", serde.Bytes(), serde.JSON[any]()), "table", config)
	built, err := b.Build()
	Must(t, err)
	node := (*graph.Topology)(built).Streams()[0].Nodes(graph.ToSink)[0]
	writer, err := node.Sink.Open(t.Context(), graph.SinkEnv{App: "app", Stream: "in", Group: "app.in"})
	Must(t, err)
	t.Cleanup(func() { Must(t, writer.Close()) })
	return &Feed{t: t, writer: writer}
}

// Try adds a value at the next offset.
func (f *Feed) Try(value any) error {
	f.offset++
	return f.writer.Add(f.t.Context(), topology.Record[[]byte, any]{Value: value}, graph.Position{Origin: record.Origin{Topic: "in", Offset: f.offset}})
}

// Commit adds values, and flushes the batch.
func (f *Feed) Commit(values ...any) {
	f.t.Helper()
	for _, value := range values {
		Must(f.t, f.Try(value))
	}
	Must(f.t, f.writer.Flush(f.t.Context()))
}
