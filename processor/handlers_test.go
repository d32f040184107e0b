package processor_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

func TestAFailureStopsOnlyItsStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := map[string]string{}, map[string]string{}
	app := start(t, c, build(t, func(b *topology.Builder) {
		for _, name := range []string{"orders", "clicks", "products"} {
			in[name], out[name] = c.Topic(name, 1), c.Topic(name+"-out", 1)
			c.Write(records(in[name], 0, "0", "1", "bad", "3")...)
			checked(b, name, in[name], nil).To("copy", out[name], text, text)
		}
	}), processor.Config{Policy: allLetters, Streams: map[string]processor.StreamConfig{
		"orders": {Policy: handlers.Policy{Inner: handlers.Fail()}},
		"clicks": {Policy: handlers.Policy{Inner: handlers.Continue()}},
	}})

	failed := app.await("orders", processor.Failed)
	if f := failed.Cause; f.Record.Origin() != (record.Origin{Topic: in["orders"], Offset: 2}) || !errors.Is(f, errBad) || f.Node != "check" || f.Stage != handlers.StageProcess {
		t.Errorf("the cause is %v", f)
	}
	expectValues(t, c.Read(out["orders"]), "0", "1")
	if got := c.Committed(failed.Group, in["orders"], 0); got != 2 {
		t.Errorf("the failed stream committed %d, want 2", got)
	}
	eventually(t, "the failure is flushed while the app runs", func() bool {
		all := app.exported.all()
		return len(all) > 0 && all[0].Sum(metrics.State, metrics.StreamKey.String("orders"), metrics.StateKey.String("failed")) == 1
	})
	for _, name := range []string{"clicks", "products"} {
		c.Write(records(in[name], 0, "4")...)
		expectValues(t, c.Await(out[name], 4), "0", "1", "3", "4")
		app.await(name, processor.Running)
	}
	expectValues(t, c.Await(c.Name("app")+".products.dlq", 1), "bad")
	expectValues(t, c.Read(c.Name("app")+".clicks.dlq"))
	if f, ok := errors.AsType[*handlers.Failure](app.stop()); !ok || f.Stream != "orders" {
		t.Errorf("Run returned %v", app.err)
	}
}

func TestStopOnFailureStopsTheApp(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	bad, good, out := c.Topic("bad", 1), c.Topic("good", 1), c.Topic("out", 1)
	c.Write(records(bad, 0, "bad")...)
	app := start(t, c, build(t, func(b *topology.Builder) {
		checked(b, "bad", bad, nil).To("copy", out, text, text)
		checked(b, "good", good, nil).To("copy", out, text, text)
	}), processor.Config{StopOnFailure: true})
	if err := app.wait(); !errors.Is(err, errBad) || app.Status().Stream("good").State != processor.Stopped {
		t.Errorf("Run returned %v, with %+v", err, app.Status())
	}
}

type explosive struct{ serde.Serde[map[string]int] }

func (e explosive) Decode(ctx context.Context, field serde.Field, data []byte) (map[string]int, error) {
	if string(data) == "boom" {
		clear(data)
		panic("the decoder blew up")
	}
	return e.Serde.Decode(ctx, field, data)
}

func TestLettersNameTheStageAndThePart(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	input := records(in, 0, `{"a":1}`, `{"a":`, `{"a":3}`, "boom", `{"a":5}`)
	for i := range input {
		input[i].Key = []byte("four")
	}
	input[2].Key = []byte("seven!!")
	c.Write(input...)
	json := explosive{serde.JSON[map[string]int]()}
	start(t, c, build(t, func(b *topology.Builder) {
		topology.NamedSource(b, "main", in, serde.Int32(), json).To("copy", out, serde.Int32(), json)
	}), processor.Config{Policy: allLetters})

	c.AwaitCommit(groupOf(c), in, 0, 5)
	expectValues(t, c.Read(out), `{"a":1}`, `{"a":5}`)
	var got []string
	for _, l := range lettersIn(t, c.Read(groupOf(c)+".dlq")) {
		got = append(got, fmt.Sprintf("@%d %s %s %s %s %s stack=%t", l.Record.Offset, l.Record.Value, l.Stage, l.Part, l.Class, l.ErrorType, strings.Contains(l.Stack, "explosive.Decode")))
	}
	want := `@1 {"a": deserialize value bad_record malformed stack=false
@2 {"a":3} deserialize key bad_record malformed stack=false
@3 boom deserialize value unknown panic stack=true`
	if strings.Join(got, "\n") != want {
		t.Errorf("the letters are\n%s", strings.Join(got, "\n"))
	}
}

// counter counts calls by value.
type counter struct {
	mu    sync.Mutex
	calls map[string]int
}

func (c *counter) add(value string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		c.calls = map[string]int{}
	}
	c.calls[value]++
	return c.calls[value]
}

func (c *counter) all() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.calls)
}

func TestBackoffRetriesOnlyWhatIsRetriable(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "X", "Y", "Z")...)
	var calls counter
	start(t, c, pipe(t, in, out, func(_ context.Context, r textRecord) error {
		switch n := calls.add(r.Value); {
		case r.Value == "Z":
			return handlers.BadRecord(errBad)
		case r.Value == "X" || n == 1:
			return errBad
		}
		return nil
	}), processor.Config{Policy: handlers.Policy{
		Inner: handlers.Backoff{Attempts: 3, Initial: time.Millisecond, Then: handlers.DeadLetter()}, DeadLetters: toDLQ,
	}})

	c.AwaitCommit(groupOf(c), in, 0, 3)
	if want := map[string]int{"X": 3, "Y": 2, "Z": 1}; !maps.Equal(calls.all(), want) {
		t.Errorf("the calls were %v, want %v", calls.all(), want)
	}
	expectValues(t, c.Read(out), "Y")
	stored := c.Read(groupOf(c) + ".dlq")
	expectValues(t, stored, "X", "Z")
	if letters := lettersIn(t, stored); letters[0].Attempts != 3 || letters[1].Attempts != 1 {
		t.Errorf("the letters give %d and %d attempts", letters[0].Attempts, letters[1].Attempts)
	}
}

func TestRetryAndLetterSeeTheOriginal(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	original := record.Record{
		Topic: in, Key: []byte("key"), Value: []byte("value"), Timestamp: time.Now().Add(-30 * 24 * time.Hour).Truncate(time.Millisecond),
		Headers: record.NewHeaders(record.Text("h", "1"), record.Header{Key: "null"}, record.Text("h", ""), record.Text("spillway.id", "theirs")),
	}
	c.Set(in, "retention.ms", "-1")
	c.Write(original)
	var seen list[string]
	began := time.Now().Add(-time.Second)
	start(t, c, build(t, func(b *topology.Builder) {
		source := topology.NamedSource(b, "main", in, serde.Bytes(), serde.Bytes())
		source.To("copy", out, serde.Bytes(), serde.Bytes())
		source.Foreach("vandal", func(_ context.Context, r topology.Record[[]byte, []byte]) error {
			seen.add(fmt.Sprintf("%s %s %t", r.Key, r.Value, r.Headers.Equal(original.Headers)))
			clear(r.Key)
			clear(r.Value)
			clear(r.Headers.All()[0].Value)
			r.Headers.Set("h", []byte("changed"))
			return errBad
		})
	}), processor.Config{Policy: handlers.Policy{DeadLetters: toDLQ, Inner: handlers.Func(func(ctx context.Context, f handlers.Failure) handlers.Decision {
		clear(f.Record.Value)
		return handlers.Backoff{Attempts: 2, Initial: time.Millisecond, Then: handlers.DeadLetter()}.Handle(ctx, f)
	})}})

	stored := c.Await(groupOf(c)+".dlq", 1)
	if got := strings.Join(seen.all(), ", "); got != "key value true, key value true" {
		t.Errorf("the attempts saw %s", got)
	}
	back := lettersIn(t, stored)[0].Record
	if string(back.Key) != "key" || string(back.Value) != "value" || !back.Headers.Equal(original.Headers) || !back.Timestamp.Equal(original.Timestamp) {
		t.Errorf("the letter holds %+v", back)
	}
	if stored[0].Timestamp.Before(began) {
		t.Errorf("the letter's Kafka timestamp is %v, not the failure's", stored[0].Timestamp)
	}
	expectValues(t, c.Read(out)) // A failed attempt emits nothing.
}

func TestALoneBadRecordIsCommittedAndNotRepeated(t *testing.T) {
	t.Parallel()
	for name, decision := range map[string]handlers.Decision{"letter": handlers.DeadLetter(), "skip": handlers.Continue(), "filter": handlers.Fail()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Start(t)
			in, out := c.Topic("in", 1), c.Topic("out", 1)
			c.Write(records(in, 0, "bad")...)
			var calls counter
			topo := build(t, func(b *topology.Builder) {
				topology.NamedSource(b, "main", in, text, text).Filter("wanted", func(ctx context.Context, r textRecord) (bool, error) {
					if calls.add(r.Value); name == "filter" {
						return false, nil
					}
					return true, failOnBad(ctx, r)
				}).To("copy", out, text, text)
			})
			for range 4 {
				// Only the stop commits.
				app := start(t, c, topo, processor.Config{CommitInterval: time.Hour, Policy: handlers.Policy{Inner: decision, DeadLetters: toDLQ}})
				eventually(t, "the stream has caught up", func() bool {
					p := app.main().Partitions
					return len(p) == 1 && p[0].Lag == 0
				})
				app.stopCleanly()
			}
			letters := len(c.Read(groupOf(c) + ".dlq"))
			if committed := c.Committed(groupOf(c), in, 0); committed != 1 || calls.all()["bad"] != 1 || (letters == 1) != (name == "letter") {
				t.Errorf("committed %d, after %v calls and %d letters", committed, calls.all(), letters)
			}
		})
	}
}

func TestOutcomesAndFailuresAreFlushedAtStop(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	input := records(in, 0, "0", "1", "flaky-a", "skip", "2", "letter", "3", "flaky-b", "4", "last")
	for i := range input {
		input[i].Headers.Set("message-type", []byte("created"))
	}
	c.Write(input...)
	var calls counter
	last := make(chan struct{})
	app := start(t, c, pipe(t, in, out, func(_ context.Context, r textRecord) error {
		if n := calls.add(r.Value); r.Value == "skip" || r.Value == "letter" || (strings.HasPrefix(r.Value, "flaky") && n == 1) {
			return errBad
		} else if r.Value == "last" {
			close(last)
		}
		return nil
	}), processor.Config{Policy: handlers.Policy{DeadLetters: toDLQ, Inner: handlers.Func(func(_ context.Context, f handlers.Failure) handlers.Decision {
		if d, final := map[string]handlers.Decision{"skip": handlers.Continue(), "letter": handlers.DeadLetter()}[string(f.Record.Value)]; final {
			return d
		}
		return handlers.Retry(0)
	})}})
	<-last
	app.stopCleanly()

	exported := app.exported.last(t)
	count := func(name string, key, value string) int64 {
		more := metrics.OutcomeKey.String(value)
		if key == "decision" {
			more = metrics.DecisionKey.String(value)
		}
		return exported.Sum(name, more, metrics.TopicKey.String(in), metrics.PartitionKey.String("0"), metrics.TypeKey.String("created"), metrics.GroupKey.String(groupOf(c)))
	}
	got := fmt.Sprint(count(metrics.Records, "outcome", "processed"), count(metrics.Records, "outcome", "skipped"), count(metrics.Records, "outcome", "dead_lettered"),
		exported.Sum(metrics.Failures), count(metrics.Failures, "decision", "retry"), exported.Sum(metrics.Consumed), exported.Sum(metrics.Pending), exported.Sum(metrics.Returned))
	if want := "8 1 1 4 2 10 0 0"; got != want {
		t.Errorf("processed, skipped, letters, failures, retries, consumed, pending, returned = %s, want %s", got, want)
	}
}

func TestPartitionsRunAtOnceAndHandlersOneAtATime(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 4), c.Topic("out", 1)
	var started sync.WaitGroup
	for partition := range int32(4) {
		started.Add(1)
		c.Write(records(in, partition, numbers(500)...)...)
	}
	var inHandler sync.Mutex
	start(t, c, pipe(t, in, out, func(_ context.Context, r textRecord) error {
		if r.Origin.Offset == 0 {
			started.Done()
			started.Wait()
		}
		return errBad
	}), processor.Config{Policy: handlers.Policy{Inner: handlers.Func(func(context.Context, handlers.Failure) handlers.Decision {
		if !inHandler.TryLock() {
			t.Error("two calls overlap")
			return handlers.Continue()
		}
		defer inHandler.Unlock()
		runtime.Gosched()
		return handlers.Continue()
	})}})
	for partition := range int32(4) {
		c.AwaitCommit(groupOf(c), in, partition, 500)
	}
}
