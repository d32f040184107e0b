package processor_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/topology"
)

func withoutTopicIDs(t *testing.T) *kafkatest.Cluster {
	return kafkatest.Embedded(t, kfake.MaxVersions(kversion.V2_7_0()))
}

func recreate(t *testing.T, c *kafkatest.Cluster, base string) {
	t.Helper()
	if _, err := c.Admin.DeleteTopic(t.Context(), c.Name(base)); err != nil {
		t.Fatal(err)
	}
	c.Topic(base, 1)
}

// fencedSink leaves out what it has seen at a position, as the Iceberg sink does.
type fencedSink struct {
	seen *list[topology.Position]
	rows *list[string]
}

func (s fencedSink) Open(context.Context, topology.SinkEnv) (topology.SinkWriter[string, string], error) {
	return s, nil
}

func (s fencedSink) Add(_ context.Context, r textRecord, at topology.Position) error {
	if !slices.Contains(s.seen.all(), at) {
		s.seen.add(at)
		s.rows.add(r.Value)
	}
	return nil
}

func (fencedSink) Flush(context.Context) error { return nil }
func (fencedSink) Close() error                { return nil }

func TestWithoutTopicIDsARecreatedSourceIsNoRepeat(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"while it is stopped", "while it runs", "while it is paused"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			c := withoutTopicIDs(t)
			in := c.Topic("in", 1)
			sink := fencedSink{&list[topology.Position]{}, &list[string]{}}
			topo := build(t, func(b *topology.Builder) {
				checked(b, "main", in, nil).ToSink("table", sink, topology.SinkConfig{MaxAge: time.Millisecond, InOffsetOrder: true})
			})
			config := processor.Config{Policy: allLetters, OnFail: processor.RestartStream}
			c.Write(records(in, 0, "old 1", "bad", "old 2")...)
			app := start(t, c, topo, config)
			c.AwaitCommit(groupOf(c), in, 0, 3)

			// A replay of the same topic is still known for one.
			app.stopCleanly()
			c.SetOffset(groupOf(c), in, 0, 0)
			app = start(t, c, topo, config)
			c.AwaitCommit(groupOf(c), in, 0, 3)

			switch when {
			case "while it is stopped":
				app.stopCleanly()
			case "while it is paused":
				_ = app.Pause("main")
			}
			recreate(t, c, "in")
			c.Write(records(in, 0, "new 1", "bad", "new 2", "new 3")...)
			if _ = app.Resume("main"); when == "while it is stopped" {
				start(t, c, topo, config)
			}
			eventually(t, "every new row is stored", func() bool {
				return !slices.ContainsFunc([]string{"new 1", "new 2", "new 3"}, func(row string) bool { return !slices.Contains(sink.rows.all(), row) })
			})
			if rows := sink.rows.all(); rows[0] != "old 1" || rows[1] != "old 2" || rows[2] == "old 1" {
				t.Errorf("the rows are %q", rows)
			}
			letters := lettersIn(t, c.Await(groupOf(c)+".dlq", 3))
			if letters[0].ID != letters[1].ID || letters[1].ID == letters[2].ID {
				t.Errorf("a letter, its repeat and one of the new topic have the ids %s, %s and %s", letters[0].ID, letters[1].ID, letters[2].ID)
			}
		})
	}
}

func TestWithoutTopicIDsParkedRecordsOutliveTheirSource(t *testing.T) {
	t.Parallel()
	c := withoutTopicIDs(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(keyed(in, "A1", "A2")...)
	down := set()
	topo := pipe(t, in, out, failWhile(down, "A1"))
	config := processor.Config{Policy: handlers.Policy{Inner: handlers.Retry(50 * time.Millisecond), Parking: &handlers.Parking{}}}
	app := start(t, c, topo, config)
	c.AwaitCommit(groupOf(c), in, 0, 2)
	app.stopCleanly()

	recreate(t, c, "in")
	c.Write(keyed(in, "A3")...)
	app = start(t, c, topo, config)
	c.AwaitCommit(groupOf(c), in, 0, 1)
	app.stopCleanly()
	down.Store(false)
	start(t, c, topo, config)
	expectValues(t, c.Await(out, 3), "A1", "A2", "A3")
}
