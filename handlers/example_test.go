package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// printer is a Sink, and its own writer.
type printer struct{}

func (p printer) Open(context.Context, handlers.SinkEnv) (handlers.SinkWriter, error) { return p, nil }

func (printer) Write(_ context.Context, letters []handlers.Letter) error {
	for _, l := range letters {
		fmt.Printf("letter for %s: %s at stage %s\n", l.Record.Origin(), l.ErrorType, l.Stage)
	}
	return nil
}

func (printer) Close() error { return nil }

// A policy with a handler and a sink of its own.
func Example() {
	policy := handlers.Policy{
		Deserialization: handlers.Func(func(_ context.Context, f handlers.Failure) handlers.Decision {
			if f.MessageType == "heartbeat" && errors.Is(f.Err, serde.ErrMalformed) {
				return handlers.Continue()
			}
			return handlers.DeadLetter()
		}),
		DeadLetters: printer{},
	}

	b := topology.New()
	topology.Source(b, "counts", serde.Bytes(), serde.Int64()).To("copy", "out", serde.Bytes(), serde.Int64())
	topo, err := b.Build()
	if err != nil {
		panic(err)
	}
	d := processortest.New(new(testing.T), topo, processor.Config{AppID: "app", Policy: policy})
	d.Send(
		record.Record{Value: []byte("ping"), Headers: record.NewHeaders(record.Text("message-type", "heartbeat"))},
		record.Record{Value: []byte("seven")},
	)
	fmt.Println("committed", d.Committed("counts", 0))
	// Output:
	// letter for counts[0]@1: malformed at stage deserialize
	// committed 2
}
