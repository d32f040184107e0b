package app

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/topology"
)

// store is the URL of a service that takes a JSON list of record numbers, and that goes down at times.
type store string

func (s store) post(ctx context.Context, numbers []int64) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	body, _ := json.Marshal(numbers) // Numbers always encode.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(s), bytes.NewReader(body))
	if err != nil {
		return handlers.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return handlers.Outage(err)
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return handlers.Outage(fmt.Errorf("the store answered %s", response.Status))
	}
	return nil
}

func (s store) Open(ctx context.Context, _ topology.SinkEnv) (topology.SinkWriter[[]byte, event], error) {
	if err := s.post(ctx, nil); err != nil {
		return nil, err
	}
	return &storeWriter{store: s}, nil
}

type storeWriter struct {
	store store
	batch []int64
}

func (w *storeWriter) Add(_ context.Context, m message, _ topology.Position) error {
	w.batch = append(w.batch, m.Value.Number)
	return nil
}

func (w *storeWriter) Flush(ctx context.Context) error {
	batch := w.batch
	w.batch = nil
	return w.store.post(ctx, batch)
}

func (*storeWriter) Close() error { return nil }

// gatedLetters is a dead-letter sink that is down whenever the store is.
type gatedLetters struct {
	sink handlers.Sink
	gate store
}

func (g gatedLetters) Topics(env handlers.SinkEnv) []handlers.TopicSpec {
	return g.sink.(handlers.TopicOwner).Topics(env)
}

func (g gatedLetters) Open(ctx context.Context, env handlers.SinkEnv) (handlers.SinkWriter, error) {
	writer, err := g.sink.Open(ctx, env)
	if err != nil {
		return nil, err
	}
	return gatedWriter{writer, g.gate}, nil
}

type gatedWriter struct {
	handlers.SinkWriter
	gate store
}

func (w gatedWriter) Write(ctx context.Context, letters []handlers.Letter) error {
	if err := w.gate.post(ctx, nil); err != nil {
		return err
	}
	return w.SinkWriter.Write(ctx, letters)
}
