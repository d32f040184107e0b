package main

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

type payment struct {
	Cents int64 `json:"cents"`
}

type overLimit struct{}

func (overLimit) Error() string     { return "the payment is over the limit" }
func (overLimit) ErrorType() string { return "over_limit" }

func build(dir string, limit int64, meters metric.MeterProvider) (*topology.Topology, processor.Config, error) {
	held, err := meters.Meter("ledger").Int64Counter("ledger.held")
	if err != nil {
		return nil, processor.Config{}, err
	}

	b := topology.New()
	checked := topology.Source(b, "payments", serde.String(), serde.JSON[payment]()).
		Filter("check", func(_ context.Context, r topology.Record[string, payment]) (bool, error) {
			if r.Value.Cents > limit {
				return false, handlers.BadRecord(overLimit{})
			}
			return r.Value.Cents != 0, nil
		})
	checked.ToSink("book", book(filepath.Join(dir, "book")), topology.SinkConfig{MaxAge: 100 * time.Millisecond})
	topo, err := b.Build()

	return topo, processor.Config{
		AppID:   "ledger",
		Metrics: metrics.Config{Provider: meters},
		Policy: handlers.Policy{
			Deserialization: handlers.DeadLetter(),
			Inner:           handlers.Backoff{Attempts: 2, Then: holder{held}},
			Production: handlers.Func(func(_ context.Context, f handlers.Failure) handlers.Decision {
				if errors.Is(f.Err, errNoAccount) {
					return handlers.Continue()
				}
				return handlers.Fail()
			}),
			DeadLetters: deadletter.Route(deadletter.Topic(deadletter.TopicConfig{}), deadletter.Case{
				When: func(l handlers.Letter) bool { return l.Stage == handlers.StageDeserialize },
				Sink: tray(filepath.Join(dir, "tray")),
			}),
			Redrive: &handlers.Redrive{},
		},
	}, err
}

// holder sets aside a payment that is over the limit, and stops the stream at any other failure.
type holder struct{ held metric.Int64Counter }

func (h holder) Handle(ctx context.Context, f handlers.Failure) handlers.Decision {
	if !errors.Is(f.Err, overLimit{}) {
		return handlers.Fail()
	}
	h.held.Add(ctx, 1, metrics.Tags(f))
	return handlers.DeadLetter()
}
