package icebergsink

import (
	"context"

	"github.com/spillway-streams/spillway/topology"
)

// NewSink lets tests play the stream's part, and so choose where batches end and who commits first.
func NewSink[V any](node string, config Config, route func(context.Context, topology.Record[[]byte, V]) ([]string, error)) topology.Sink[[]byte, V] {
	return newSink(node, config, route != nil, route)
}
