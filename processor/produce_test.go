package processor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

var small1, large, small2 = strings.Repeat("a", 100), strings.Repeat("b", 5000), strings.Repeat("c", 100)

func refuse(c *kafkatest.Cluster, topic string, err *kerr.Error) *kfake.FaultHandle {
	return c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: err, Count: -1})
}

func routed(t *testing.T, in string, route func(textRecord) string) *topology.Topology {
	return build(t, func(b *topology.Builder) {
		topology.NamedSource(b, "main", in, text, text).ToRouted("route", func(_ context.Context, r textRecord) (string, error) { return route(r), nil }, text, text)
	})
}

func TestOnlyTheOversizedOutputIsBlamed(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1, "max.message.bytes=2000")
	c.Write(records(in, 0, small1, large, small2)...)
	var asked list[handlers.Failure]
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: handlers.Policy{Production: asking(&asked, handlers.DeadLetter()), DeadLetters: toDLQ}})

	c.AwaitCommit(groupOf(c), in, 0, 3)
	expectValues(t, c.Read(out), small1, small2)
	stored := c.Read(groupOf(c) + ".dlq")
	expectValues(t, stored, large)
	if l := lettersIn(t, stored)[0]; !strings.Contains(l.ErrorMessage, "5001 bytes") || l.Destination != out || l.Stage != handlers.StageProduce {
		t.Errorf("the letter says %q, at stage %s for %s", l.ErrorMessage, l.Stage, l.Destination)
	}
	if all := asked.all(); len(all) != 1 || !errors.Is(all[0].Err, handlers.ErrTooLarge) || all[0].Retriable || all[0].Attempt != 1 {
		t.Errorf("the handler was asked %v", all)
	}
	if got := app.metrics().Sum(metrics.Failures, metrics.DestinationKey.String(out), metrics.ErrorTypeKey.String("too_large")); got != 1 {
		t.Errorf("%d failures were counted for the destination", got)
	}
}

func TestABatchThatIsTooLargeAsAWholeBlamesNobody(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1, "max.message.bytes=2000")
	c.Write(records(in, 0, numbers(3000)...)...)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{})
	c.AwaitCommit(groupOf(c), in, 0, 3000)
	// A window that the client split in two can repeat; order and completeness cannot suffer.
	if got := values(c.Read(out)); !slices.Equal(lastOfEach(got), numbers(3000)) || len(app.recordFailures()) > 0 {
		t.Errorf("%d outputs arrived, with the failures %v", len(got), app.recordFailures())
	}
}

// lastOfEach drops every value that occurs again later.
func lastOfEach(all []string) []string {
	last := map[string]int{}
	for i, value := range all {
		last[value] = i
	}
	var kept []string
	for i, value := range all {
		if last[value] == i {
			kept = append(kept, value)
		}
	}
	return kept
}

func TestARetriedOutputKeepsItsPlaceUntilTheLimitIsRaised(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, elsewhere := c.Topic("in", 2), c.Topic("out", 1, "max.message.bytes=2000"), c.Topic("elsewhere", 1)
	c.Write(records(in, 0, small1, large, small2)...)
	var asked list[handlers.Failure]
	app := start(t, c, routed(t, in, func(r textRecord) string { return []string{out, elsewhere}[r.Origin.Partition] }),
		processor.Config{Policy: handlers.Policy{Production: asking(&asked, handlers.Retry(50*time.Millisecond))}})

	eventually(t, "the output has been retried", func() bool { return len(asked.all()) >= 3 })
	c.Write(records(in, 1, "unhindered")...)
	expectValues(t, c.Await(elsewhere, 1), "unhindered")
	expectValues(t, c.Read(out), small1)
	c.AwaitCommit(groupOf(c), in, 0, 1)
	if queued, cause := app.metrics().Sum(metrics.RetryQueue), app.main().Partitions[0].Cause; queued != 2 || !errors.Is(cause, handlers.ErrTooLarge) {
		t.Errorf("the retry queue holds %d, for %v", queued, cause)
	}

	c.Set(out, "max.message.bytes", "100000")
	c.AwaitCommit(groupOf(c), in, 0, 3)
	expectValues(t, c.Read(out), small1, large, small2)
	for i, f := range asked.all() {
		if f.Attempt != i+1 || f.Record.Offset != 1 {
			t.Fatalf("question %d was about attempt %d of %s", i+1, f.Attempt, f.Record.Origin())
		}
	}
}

func TestAMissingRoutedTopicIsWaitedForOnce(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, missing := c.Topic("in", 1), c.Name("missing")
	c.Write(records(in, 0, numbers(10_000)...)...)
	var asked list[handlers.Failure]
	policy := handlers.Recommended(toDLQ)
	policy.Production = asking(&asked, policy.Production)
	start(t, c, routed(t, in, func(textRecord) string { return missing }), processor.Config{Policy: policy})

	// At one wait each, this would take hours.
	c.AwaitCommit(groupOf(c), in, 0, 10_000)
	expectValues(t, c.Read(groupOf(c)+".dlq"), numbers(10_000)...)
	all := asked.all()
	if f := all[0]; len(all) != 10_000 || !errors.Is(f.Err, handlers.ErrUnknownTopic) || f.Class != handlers.ClassUnknown || !f.Retriable || f.Destination != missing {
		t.Errorf("the handler was asked %d times, first about %+v", len(all), f)
	}
	if c.Exists(missing) {
		t.Error("the destination was created")
	}

	c.Topic("missing", 1)
	c.Write(records(in, 0, "now it is there")...)
	expectValues(t, c.Await(missing, 1), "now it is there")
}

func TestARecreatedDestinationIsWrittenAgain(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 8)
	c.Write(records(in, 0, "before")...)
	start(t, c, routed(t, in, func(textRecord) string { return out }), processor.Config{Policy: handlers.Policy{Production: handlers.Retry(100 * time.Millisecond)}})
	c.AwaitCommit(groupOf(c), in, 0, 1)
	if _, err := c.Admin.DeleteTopic(t.Context(), out); err != nil {
		t.Fatal(err)
	}
	c.Topic("out", 1)
	c.Write(records(in, 0, "after")...)
	expectValues(t, c.Await(out, 1), "after")
}

func TestRecordsArriveIntactOnJavasPartition(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 7)
	hourAgo := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	headers := record.NewHeaders(record.Text("a", "1"), record.Header{Key: "null"}, record.Text("a", ""))
	input := []record.Record{{}, {Key: []byte{}, Value: []byte{}}, {Key: []byte("tombstone")}, {Key: []byte("\xff\x00"), Value: make([]byte, 1_040_000)}}
	for i := range 50 {
		input = append(input, record.Record{Key: []byte(strings.Repeat("k", i) + "é"), Value: []byte("v")})
	}
	for i := range input {
		input[i].Topic, input[i].Headers, input[i].Timestamp = in, headers, hourAgo.Add(time.Duration(i)*time.Millisecond)
	}
	c.Write(input...)
	start(t, c, pipe(t, in, out, nil), processor.Config{})

	java := kgo.StickyKeyPartitioner(nil).ForTopic(out)
	for _, got := range c.Await(out, len(input)) {
		want := input[got.Timestamp.Sub(hourAgo).Milliseconds()]
		show := func(r record.Record) string {
			return fmt.Sprintf("%q %t %q %t", r.Key, r.Key == nil, r.Value, r.Value == nil)
		}
		if show(got) != show(want) || !got.Headers.Equal(headers) {
			t.Errorf("got %.100s with %v, want %.100s", show(got), got.Headers.All(), show(want))
		}
		if got.Key != nil && int(got.Partition) != java.Partition(&kgo.Record{Key: got.Key}, 7) {
			t.Errorf("key %q went to partition %d", got.Key, got.Partition)
		}
	}
}

func TestADestinationOutageMakesNoLetters(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0", "1")...)
	outage := refuse(c, out, kerr.NotEnoughReplicas)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters})

	if f := app.await("main", processor.Waiting).Cause; f.Class != handlers.ClassOutage || !errors.Is(f, kerr.NotEnoughReplicas) {
		t.Errorf("the stream waits for %v", f)
	}
	c.Write(records(in, 0, "2")...)
	eventually(t, "the lag shows the new record", func() bool { return app.metrics().Sum(metrics.Lag) == 3 })
	if app.metrics().Sum(metrics.State, metrics.StateKey.String("waiting")) != 1 || c.Committed(groupOf(c), in, 0) > 0 {
		t.Error("the metrics do not show the wait, or the commit has moved")
	}
	outage.Remove()
	c.AwaitCommit(groupOf(c), in, 0, 3)
	expectValues(t, c.Read(out), "0", "1", "2")
	expectValues(t, c.Read(groupOf(c)+".dlq"))
	app.await("main", processor.Running)
}

func TestPastTheOutageLimitARefusalReachesTheHandler(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0", "1")...)
	refuse(c, out, kerr.NotEnoughReplicas)
	var asked list[handlers.Failure]
	start(t, c, pipe(t, in, out, nil), processor.Config{Policy: handlers.Policy{
		Production: asking(&asked, handlers.DeadLetter()), DeadLetters: toDLQ, OutageLimit: 10 * time.Second,
	}})
	expectValues(t, c.Await(groupOf(c)+".dlq", 2), "0", "1")
	if f := asked.all()[0]; f.Class != handlers.ClassOutage || !f.Retriable || f.Attempt != 1 || f.Time.Sub(f.FirstFailure) < 10*time.Second {
		t.Errorf("the handler was asked %+v", f)
	}
}

// withhold has the broker read each produce request that holds a topic, and never answer. It returns
// a channel that is closed at the first, and the function that ends this.
func withhold(c *kafkatest.Cluster, topic string) (read <-chan struct{}, end func()) {
	id := c.Fake.TopicInfo(topic).TopicID
	seen, signal := context.WithCancel(context.Background())
	over, end := context.WithCancel(context.Background())
	c.Fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		holds := slices.ContainsFunc(request.(*kmsg.ProduceRequest).Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == topic || t.TopicID == id })
		if holds {
			signal()
		}
		return nil, nil, holds && over.Err() == nil
	})
	return seen.Done(), end
}

func TestPastTheOutageLimitAnUnansweredWriteFailsTheStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	_, end := withhold(c, out)
	defer end()
	policy := allLetters
	policy.OutageLimit = time.Second
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: policy, ShutdownTimeout: 3 * time.Second})
	if err := app.wait(); !errors.Is(err, handlers.ErrUnconfirmed) || !errors.Is(app.main().Cause, handlers.ErrUnconfirmed) {
		t.Errorf("Run returned %v", err)
	}
	expectValues(t, c.Read(groupOf(c)+".dlq"))
}

func TestADeniedWriteFailsTheStreamWithoutAHandler(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0")...)
	refuse(c, out, kerr.TopicAuthorizationFailed)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters})
	if err := app.wait(); !errors.Is(err, handlers.ErrUnauthorized) || app.main().Cause.Class != handlers.ClassFatal || c.Committed(groupOf(c), in, 0) > 0 {
		t.Errorf("Run returned %v", err)
	}
	expectValues(t, c.Read(groupOf(c)+".dlq"))
}

// unhurried is a sink that takes a while over each record.
type unhurried struct{}

func (u unhurried) Open(context.Context, topology.SinkEnv) (topology.SinkWriter[string, string], error) {
	return u, nil
}

func (unhurried) Add(context.Context, textRecord, topology.Position) error {
	<-time.After(30 * time.Millisecond)
	return nil
}

func (unhurried) Flush(context.Context) error { return nil }
func (unhurried) Close() error                { return nil }

func TestASlowSinkIsNoOutage(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in := c.Topic("in", 1)
	c.Write(records(in, 0, numbers(220)...)...) // more than six seconds of calls
	app := start(t, c, build(t, func(b *topology.Builder) {
		checked(b, "main", in, nil).ToSink("slow", unhurried{}, topology.SinkConfig{})
	}),
		processor.Config{Policy: handlers.Policy{OutageLimit: time.Second}})
	eventually(t, "it has finished or failed", func() bool { return c.Committed(groupOf(c), in, 0) == 220 || app.main().State == processor.Failed })
	app.stopCleanly()
}
