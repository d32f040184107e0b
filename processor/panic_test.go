package processor_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/runner"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/topology"
)

func TestAPanicInTheEngineStopsOnlyItsStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, other, out := c.Topic("in", 1), c.Topic("other", 1), c.Topic("out", 1)
	topo := build(t, func(b *topology.Builder) {
		checked(b, "main", in, nil).To("copy", out, text, text)
		topology.NamedSource(b, "other", other, text, text).To("copy-other", out, text, text)
	})
	var broken atomic.Bool
	app := startChanged(t, c, topo, processor.Config{}, func(app *processor.App) {
		cfg := &(*runner.App)(app).Streams()[0].Plan.Engine
		// The clock stands in for any of the engine's own code, since it is read under the stream's lock.
		cfg.Now = func() time.Time {
			if broken.CompareAndSwap(true, false) {
				panic("a fault of Spillway's own")
			}
			return time.Now()
		}
	})
	c.Write(records(in, 0, "before")...)
	c.AwaitCommit(groupOf(c), in, 0, 1)
	broken.Store(true)
	c.Write(records(in, 0, "during")...)
	if cause := app.await("main", processor.Failed).Cause; !errors.Is(cause, handlers.ErrPanic) || !strings.Contains(cause.Error(), "in Spillway itself") {
		t.Errorf("the stream failed with %v", cause)
	}
	c.Write(records(other, 0, "beside")...)
	expectValues(t, c.Await(out, 2), "before", "beside")
	if got := c.Committed(groupOf(c), in, 0); got != 1 {
		t.Errorf("committed %d, want 1", got)
	}

	if err := app.Restart("main"); err != nil {
		t.Fatal(err)
	}
	expectValues(t, c.Await(out, 3), "before", "beside", "during")
}
