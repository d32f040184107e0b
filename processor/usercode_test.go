package processor_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

func TestClassifyAndMessageTypeMayCallTheApp(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1, "max.message.bytes=2000")
	var app *processor.App
	var typed atomic.Int64
	var classified list[handlers.Stage]
	callApp := func() { _ = errors.Join(app.Pause("main"), app.Resume("main")) }
	policy := allLetters
	policy.Classify = func(f handlers.Failure) handlers.Class {
		callApp()
		classified.add(f.Stage)
		return ""
	}
	config := processor.Config{Policy: policy, MessageType: func(record.Record) string { callApp(); typed.Add(1); return "any" }}
	c.Write(records(in, 0, "bad", strings.Repeat("x", 5000), "good")...)
	startChanged(t, c, pipe(t, in, out, nil), config, func(made *processor.App) { app = made })
	c.AwaitCommit(groupOf(c), in, 0, 3)
	if stages := classified.all(); typed.Load() < 3 || !slices.Contains(stages, handlers.StageProcess) || !slices.Contains(stages, handlers.StageProduce) {
		t.Errorf("MessageType was called %d times, and Classify at the stages %v", typed.Load(), stages)
	}
}

func TestASlowClassifyHoldsUpNoOtherPartition(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, small, out := c.Topic("in", 2), c.Topic("small", 1, "max.message.bytes=2000"), c.Topic("out", 1)
	asked, release := make(chan struct{}), make(chan struct{})
	policy := allLetters
	policy.Classify = func(handlers.Failure) handlers.Class { close(asked); <-release; return "" }
	start(t, c, build(t, func(b *topology.Builder) {
		checked(b, "main", in, nil).ToRouted("route", func(_ context.Context, r textRecord) (string, error) {
			return []string{small, out}[r.Origin.Partition], nil
		}, text, text)
	}), processor.Config{Policy: policy})
	defer close(release)
	c.Write(records(in, 0, strings.Repeat("x", 5000))...)
	<-asked
	c.Write(records(in, 1, "beside")...)
	c.AwaitCommit(groupOf(c), in, 1, 1)
}

func TestAPauseBeforeTheFirstConnectionShows(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Fake.Close()
	app := start(t, c, pipe(t, in, out, nil), processor.Config{})
	app.await("main", processor.Waiting)
	_ = app.Pause("main")
	if status := app.main(); status.State != processor.Paused {
		t.Errorf("the stream is %s", status.State)
	}
	_ = app.Resume("main")
	app.await("main", processor.Waiting)
}
