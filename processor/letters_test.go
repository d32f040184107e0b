package processor_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/dev/sinktest"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

func TestTheCommitWaitsForALetter(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out, dlq := c.Topic("in", 1), c.Topic("out", 1), c.Topic("app.main.dlq", 1)
	c.Write(records(in, 0, "0", "bad", "2")...)
	outage := refuse(c, dlq, kerr.NotEnoughReplicas)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters})

	if f := app.await("main", processor.Waiting).Cause; f.Stage != handlers.StageDeadLetter || f.Record.Offset != 1 || !strings.Contains(f.Error(), "NOT_ENOUGH_REPLICAS") {
		t.Errorf("the stream waits for %v", f)
	}
	c.Write(records(in, 0, "3")...)
	expectValues(t, c.Await(out, 3), "0", "2", "3") // Good records keep flowing.
	c.AwaitCommit(groupOf(c), in, 0, 1)

	outage.Remove()
	c.AwaitCommit(groupOf(c), in, 0, 4)
	expectValues(t, c.Read(dlq), "bad")
	app.await("main", processor.Running)
}

func TestALetterReachesATopicWithFewerPartitions(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, dlq := c.Topic("in", 12), c.Topic("out", 1), c.Topic("app.main.dlq", 1, "retention.ms=3600000")
	c.Write(record.Record{Topic: in, Partition: 11, Value: []byte("bad")})
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters})
	if got := lettersIn(t, c.Await(dlq, 1))[0].Record; got.Partition != 11 || got.Key != nil {
		t.Errorf("the letter holds %+v", got)
	}
	if log := app.log.String(); !strings.Contains(log, "setting=retention.ms value=3600000") || !strings.Contains(log, "setting=max.message.bytes") {
		t.Error("the risky settings of the existing topic were not warned of")
	}
}

func TestACreatedTopicFitsTheLargestRecordAndNeverExpires(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 3), c.Topic("out", 1)
	largest := strings.Repeat("x", 1_048_400)
	c.Write(record.Record{Topic: in, Key: []byte{}, Value: []byte(largest)})
	app := start(t, c, pipe(t, in, out, func(context.Context, textRecord) error { panic("with a stack") }), processor.Config{Policy: allLetters})

	dlq := app.Topics()[0].Name
	if l := lettersIn(t, c.Await(dlq, 1))[0]; string(l.Record.Value) != largest || l.Trimmed || l.Stack == "" {
		t.Errorf("the letter has %d bytes, and trimmed is %t", len(l.Record.Value), l.Trimmed)
	}
	described, err := c.Admin.DescribeTopicConfigs(t.Context(), dlq)
	topics, listErr := c.Admin.ListTopics(t.Context(), dlq)
	if err != nil || listErr != nil || dlq != groupOf(c)+".dlq" || len(topics[dlq].Partitions) != 3 {
		t.Fatalf("topic %s: %v, %v, %v", dlq, topics, err, listErr)
	}
	settings := map[string]string{}
	for _, setting := range described[0].Configs {
		settings[setting.Key] = setting.MaybeValue()
	}
	if settings["retention.ms"] != "-1" || settings["retention.bytes"] != "-1" || settings["cleanup.policy"] != "delete" {
		t.Errorf("its settings are %v", settings)
	}
}

func TestAnOversizedLetterIsTrimmedThenFallsBackThenFails(t *testing.T) {
	t.Parallel()
	const limit = 10_000
	fitsTrimmed, neverFits := strings.Repeat("t", limit-2500), strings.Repeat("n", limit-100)
	errLong := errors.New(strings.Repeat("e", 50_000))
	run := func(t *testing.T, fallback func(*kafkatest.Cluster) handlers.Sink) (*kafkatest.Cluster, string, *running) {
		c := kafkatest.Start(t)
		in, out := c.Topic("in", 1), c.Topic("out", 1)
		c.Topic("app.main.dlq", 1, fmt.Sprint("max.message.bytes=", limit))
		c.Write(records(in, 0, fitsTrimmed, neverFits)...)
		app := start(t, c, pipe(t, in, out, func(context.Context, textRecord) error { return errLong }),
			processor.Config{Policy: handlers.Policy{Inner: handlers.DeadLetter(), DeadLetters: deadletter.Fallback(toDLQ, fallback(c))}})
		if l := lettersIn(t, c.Await(groupOf(c)+".dlq", 1))[0]; string(l.Record.Value) != fitsTrimmed || !l.Trimmed || len(l.ErrorMessage) != 1024 {
			t.Errorf("the first letter has %d bytes of value and %d of message", len(l.Record.Value), len(l.ErrorMessage))
		}
		return c, in, app
	}

	t.Run("the fallback takes it whole", func(t *testing.T) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "letters.jsonl")
		c, in, _ := run(t, func(*kafkatest.Cluster) handlers.Sink { return deadletter.File(path) })
		c.AwaitCommit(groupOf(c), in, 0, 2)
		data, err := os.ReadFile(path)
		if err != nil || strings.Count(string(data), "\n") != 1 {
			t.Fatalf("the file has %d lines: %v", strings.Count(string(data), "\n"), err)
		}
		for l, err := range deadletter.ReadLines(strings.NewReader(string(data))) {
			if err != nil || string(l.Record.Value) != neverFits || l.ErrorMessage != errLong.Error() {
				t.Errorf("the file's letter has %d bytes of value and %d of message: %v", len(l.Record.Value), len(l.ErrorMessage), err)
			}
		}
	})
	t.Run("the stream fails with both errors", func(t *testing.T) {
		t.Parallel()
		c, in, app := run(t, func(c *kafkatest.Cluster) handlers.Sink {
			return deadletter.Topic(deadletter.TopicConfig{Name: c.Topic("smaller", 1, "max.message.bytes=1000")})
		})
		err := app.wait()
		if !errors.Is(err, handlers.ErrTooLarge) || !errors.Is(err, errLong) || !strings.Contains(err.Error(), "smaller") || !strings.Contains(err.Error(), ".dlq") {
			t.Errorf("Run returned %.1000v", err)
		}
		if got := c.Committed(groupOf(c), in, 0); got != 1 {
			t.Errorf("committed %d, want 1", got)
		}
	})
}

func TestSkipIsRefusedForARecordWhoseLetterWasRefused(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Topic("app.main.dlq", 1, "max.message.bytes=1000")
	c.Write(records(in, 0, strings.Repeat("x", 5000))...)
	topo := pipe(t, in, out, func(context.Context, textRecord) error { return errBad })
	app := start(t, c, topo, processor.Config{Policy: allLetters, OnFail: processor.RestartStream})
	var err error
	eventually(t, "Skip meets the failed stream", func() bool {
		err = app.Skip("main", 0, 0)
		return !errors.Is(err, processor.ErrNotFailing)
	})
	if err == nil || !strings.Contains(err.Error(), "the dead-letter sink refused the letter of "+in+"[0]@0") {
		t.Errorf("Skip returned %v", err)
	}
}

const marker = "s3cret-marker"

// quoting is a serde and a sink whose errors quote what they were given.
type quoting struct {
	serde.Serde[string]
	writes *counter
}

func (quoting) Decode(_ context.Context, _ serde.Field, data []byte) (string, error) {
	return "", fmt.Errorf("cannot decode %q", data)
}

func (q quoting) Open(context.Context, handlers.SinkEnv) (handlers.SinkWriter, error) { return q, nil }
func (quoting) Close() error                                                          { return nil }

func (q quoting) Write(_ context.Context, letters []handlers.Letter) error {
	err := fmt.Errorf("cannot store %s=%s with %s", letters[0].Record.Key, letters[0].Record.Value, letters[0].Record.Headers.All())
	if q.writes.add(letters[0].ErrorMessage) > 1 {
		return handlers.Fatal(err)
	}
	return err
}

func TestRecordDataStaysOutOfLogsAndMetrics(t *testing.T) {
	t.Parallel()
	for _, optedIn := range []bool{false, true} {
		c := kafkatest.Start(t)
		in, out := c.Topic("in", 1), c.Topic("out", 1)
		c.Write(record.Record{Topic: in, Key: []byte(marker), Value: []byte(marker), Headers: record.NewHeaders(record.Text("h", marker))})
		q := quoting{text, &counter{}}
		app := start(t, c, build(t, func(b *topology.Builder) { topology.NamedSource(b, "main", in, text, q).To("copy", out, text, text) }),
			processor.Config{LogErrorText: optedIn, Policy: handlers.Policy{Deserialization: handlers.DeadLetter(), DeadLetters: q}})
		if app.wait() == nil || q.writes.all()[`cannot decode "`+marker+`"`] != 2 {
			t.Fatalf("Run returned %v, and the sink was given %v", app.err, q.writes.all())
		}
		log := app.log.String()
		if strings.Contains(log, marker) != optedIn || !strings.Contains(log, "offset=0") || !strings.Contains(log, "stage=dead_letter") {
			t.Errorf("with LogErrorText %t, the log is\n%s", optedIn, log)
		}
		for _, point := range app.exported.last(t) {
			if labels := fmt.Sprint(point.Attributes.ToSlice()); strings.Contains(labels, marker) {
				t.Errorf("%s has the attributes %s", point.Name, labels)
			}
		}
		if decoding := app.recordFailures()[0]; strings.Contains(decoding.Error(), marker) {
			t.Errorf("the decoder's text is in %q", decoding.Error())
		}
	}
}

// lender is a sink that only hands over what its stream lends it.
type lender struct {
	quoting
	lent chan handlers.Producer
}

func (l lender) Open(_ context.Context, env handlers.SinkEnv) (handlers.SinkWriter, error) {
	l.lent <- env.Producer
	return l, nil
}

func TestTheTopicSinkConforms(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, func(t *testing.T) sinktest.Subject {
		t.Parallel()
		c, sink := kafkatest.Start(t), lender{lent: make(chan handlers.Producer, 1)}
		dlq := c.Topic("letters", 3, "max.message.bytes=2000000")
		start(t, c, pipe(t, c.Topic("in", 1), c.Topic("out", 1), nil), processor.Config{Policy: handlers.Policy{DeadLetters: sink}})
		return sinktest.Subject{
			Sink: deadletter.Topic(deadletter.TopicConfig{Name: dlq}), Producer: <-sink.lent,
			Read: func() []handlers.Letter { return lettersIn(t, c.Read(dlq)) },
			Break: func() func() {
				// A lone real broker cannot be made short of replicas, so the topic goes away and comes back.
				kept := c.Read(dlq)
				_, err := c.Admin.DeleteTopic(t.Context(), dlq)
				must(t, err)
				eventually(t, "the topic is gone", func() bool { return !c.Exists(dlq) })
				return func() {
					c.Topic("letters", 3)
					c.Write(kept...)
				}
			},
		}
	})
}
