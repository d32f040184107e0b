// Package ingest brings letters from dead-letter topics and tables into the store. It must never
// refuse a record, or move past one that is not yet stored.
package ingest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/spillway-streams/spillway/internal/manager/cluster"
	"github.com/spillway-streams/spillway/internal/manager/config"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

// Config is what an Ingester works with. Only InstanceID, Decoder and Tick may be zero.
type Config struct {
	Store *store.Store
	Kafka cluster.Config
	// AppID starts the name of each topic's consumer group.
	AppID string
	// InstanceID, if set, lets a restart take up its partitions at once. It must differ between replicas.
	InstanceID string
	Workflows  config.Workflows
	Decoder    payload.Decoder
	Logger     *slog.Logger
	Meters     metric.MeterProvider
	// Tick scales the waits between looks for new topics, and before another try. Zero means 1 s.
	Tick time.Duration
}

// Source is a topic, a pattern or a table, and how its reading goes.
type Source struct {
	Workflow string `json:"workflow"`
	Kind     string `json:"kind" enum:"topic,pattern,table"`
	Name     string `json:"name"`
	State    string `json:"state" doc:"running, starting, waiting or failed."`
	Detail   string `json:"detail,omitempty" doc:"What it waits for, or why it failed."`
}

// The states of a Source.
const (
	Starting = "starting"
	Running  = "running"
	Waiting  = "waiting"
	Failed   = "failed"
)

// Troubled reports whether letters may be going unread.
func (s Source) Troubled() bool { return s.State == Waiting || s.State == Failed }

// Ingester reads every workflow's sources.
type Ingester struct {
	Config
	ingested metric.Int64Counter

	mu sync.Mutex
	// sources has a function that gives each source's state and its detail.
	sources map[Source]func() (state, detail string)
}

// New returns an ingester, which reads nothing until Run.
func New(c Config) (*Ingester, error) {
	c.Tick = cmp.Or(c.Tick, time.Second)
	in := &Ingester{Config: c, sources: map[Source]func() (string, string){}}
	meter := c.Meters.Meter("github.com/spillway-streams/spillway/internal/manager/ingest")
	var counterErr error
	in.ingested, counterErr = meter.Int64Counter("spillway.manager.ingested", metric.WithUnit("{letter}"),
		metric.WithDescription("Letters that this replica has read."))
	_, gaugeErr := meter.Int64ObservableGauge("spillway.manager.sources.troubled", metric.WithUnit("{source}"),
		metric.WithDescription("Sources that are waiting or have failed."), metric.WithInt64Callback(in.observeTrouble))
	for _, w := range c.Workflows {
		in.count(context.Background(), w, 0, 0) // A series that is born at 1 escapes an alert on its increase.
	}
	return in, errors.Join(counterErr, gaugeErr)
}

func (in *Ingester) count(ctx context.Context, w *config.Workflow, stored, repeats int) {
	for outcome, n := range map[string]int{"stored": stored, "repeat": repeats} {
		in.ingested.Add(ctx, int64(n), metric.WithAttributes(attribute.String("spillway.workflow", w.Name), attribute.String("spillway.outcome", outcome)))
	}
}

func (in *Ingester) observeTrouble(_ context.Context, o metric.Int64Observer) error {
	sources := in.Sources()
	for _, w := range in.Workflows {
		var n int64
		for _, s := range sources {
			if s.Workflow == w.Name && s.Troubled() {
				n++
			}
		}
		o.Observe(n, metric.WithAttributes(attribute.String("spillway.workflow", w.Name)))
	}
	return nil
}

// Run reads until ctx ends. A source that fails is tried again, and affects no other.
func (in *Ingester) Run(ctx context.Context) {
	var readers sync.WaitGroup
	readers.Go(func() { in.readTopics(ctx) })
	readers.Go(func() { in.reindex(ctx) })
	for _, w := range in.Workflows {
		if w.Table != nil {
			readers.Go(func() { in.readTable(ctx, w) })
		}
	}
	readers.Wait()
}

// Sources returns the sources, by workflow and name.
func (in *Ingester) Sources() []Source {
	in.mu.Lock()
	sources := maps.Clone(in.sources)
	in.mu.Unlock()
	all := []Source{}
	for source, status := range sources {
		source.State, source.Detail = status()
		all = append(all, source)
	}
	slices.SortFunc(all, func(a, b Source) int { return cmp.Or(cmp.Compare(a.Workflow, b.Workflow), cmp.Compare(a.Name, b.Name)) })
	return all
}

// watch replaces the function behind a source's state. Nil removes the source.
func (in *Ingester) watch(source Source, status func() (state, detail string)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.sources[source] = status
	if status == nil {
		delete(in.sources, source)
	}
}

func (in *Ingester) report(source Source, state, detail string) {
	in.watch(source, func() (string, string) { return state, detail })
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err() == nil
}
