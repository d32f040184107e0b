package topology_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// console is a Sink that prints each batch.
type console struct{}

func (console) Open(context.Context, topology.SinkEnv) (topology.SinkWriter[string, string], error) {
	return &consoleBatch{}, nil
}

type consoleBatch struct{ values []string }

func (b *consoleBatch) Add(_ context.Context, r topology.Record[string, string], _ topology.Position) error {
	b.values = append(b.values, r.Value)
	return nil
}

func (b *consoleBatch) Flush(context.Context) error {
	fmt.Println("flushed", b.values)
	b.values = nil
	return nil
}

func (*consoleBatch) Close() error { return nil }

func ExampleStream_ToSink() {
	b := topology.New()
	topology.Source(b, "words", serde.String(), serde.String()).ToSink("print", console{}, topology.SinkConfig{MaxAge: time.Second})
	topo, err := b.Build()
	if err != nil {
		panic(err)
	}

	d := processortest.New(new(testing.T), topo, processor.Config{AppID: "app"})
	d.Send(record.Record{Value: []byte("one")}, record.Record{Value: []byte("two")})
	fmt.Println("past the records:", d.Committed("words", 0) == 2)
	d.Advance(time.Second)
	fmt.Println("past the records:", d.Committed("words", 0) == 2)
	// Output:
	// past the records: false
	// flushed [one two]
	// past the records: true
}
