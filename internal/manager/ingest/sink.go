package ingest

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/manager/config"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

// BatchSize is the most letters that are stored in one transaction.
const BatchSize = 10_000

// Sink returns the end of a stream that reads one of w's topics.
func (in *Ingester) Sink(w *config.Workflow) topology.Sink[[]byte, []byte] { return sink{in, w} }

type sink struct {
	*Ingester
	workflow *config.Workflow
}

func (s sink) Open(context.Context, topology.SinkEnv) (topology.SinkWriter[[]byte, []byte], error) {
	return &writer{sink: s}, nil
}

type writer struct {
	sink
	batch []read
}

type read struct {
	record  record.Record
	topicID string
}

func (w *writer) Add(_ context.Context, r topology.Record[[]byte, []byte], readAt topology.Position) error {
	w.batch = append(w.batch, read{record.Record{
		Topic: readAt.Topic, Partition: readAt.Partition, Offset: readAt.Offset,
		Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp,
	}, readAt.TopicID})
	return nil
}

// prepare reads the letters on every processor, since only one can then write them.
func (w *writer) prepare(ctx context.Context, traits *traitReader) []store.Incoming {
	const share = 256
	letters := make([]store.Incoming, len(w.batch))
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(letters)/share+1) {
		workers.Go(func() {
			for start := 0; start < len(letters); {
				start = int(taken.Add(share)) - share
				for i := start; i < min(start+share, len(letters)); i++ {
					p := w.recognise(w.batch[i].record)
					p.Traits = traits.read(ctx, &p.Letter, p.Original)
					letters[i] = store.Prepare(p, w.batch[i].topicID)
				}
			}
		})
	}
	workers.Wait()
	return letters
}

func (w *writer) recognise(r record.Record) *letter.Parsed {
	p := letter.Recognise(r)
	p.Workflow = w.workflow.Name
	if header := w.workflow.TypeHeader; header != "" {
		if messageType := p.HeaderText(header); messageType != "" {
			p.MessageType = letter.Label(messageType)
		}
	}
	return p
}

func (w *writer) Flush(ctx context.Context) error {
	traits := w.newTraitReader(w.workflow)
	batch := w.prepare(ctx, traits)
	clear(w.batch)
	w.batch = w.batch[:0]
	if len(batch) == 0 {
		return nil
	}
	stored, err := w.Store.Add(ctx, batch)
	if err == nil {
		err = traits.noteGaps(ctx) // After the letters, or they could be indexed before they are there.
	}
	if err != nil {
		return handlers.Outage(err)
	}
	w.count(ctx, w.workflow, stored, len(batch)-stored)
	return nil
}

func (*writer) Close() error { return nil }
