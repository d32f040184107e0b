package connect

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

func policyOf(t *testing.T, settings Settings, logger *slog.Logger) handlers.Policy {
	t.Helper()
	policy, err := settings.Policy(logger)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func retriable(attempt int, elapsed time.Duration) handlers.Failure {
	first := time.Unix(1000, 0)
	return handlers.Failure{Retriable: true, Attempt: attempt, FirstFailure: first, Time: first.Add(elapsed)}
}

func TestToleranceAndTopicDecide(t *testing.T) {
	for want, settings := range map[handlers.Decision]Settings{
		handlers.Fail():               nil,
		handlers.Continue():           {keyTolerance: "all"},
		handlers.DeadLetter():         {keyTolerance: "all", keyTopic: "dlq"},
		handlers.DeadLetterThenFail(): {keyTolerance: "none", keyTopic: "dlq"},
	} {
		policy := policyOf(t, settings, nil)
		for _, handler := range []handlers.Handler{policy.Deserialization, policy.Inner, policy.Production} {
			if got := handler.Handle(t.Context(), retriable(1, 0)); got != want {
				t.Errorf("%v: got %v, want %v", settings, got, want)
			}
		}
		if (policy.DeadLetters != nil) != (settings[keyTopic] != "") || policy.OutageLimit != 0 {
			t.Errorf("%v: got %+v", settings, policy)
		}
	}
}

func TestBackoffIsConnects(t *testing.T) {
	handler := policyOf(t, Settings{keyTimeout: "10000", keyMaxDelay: "2400"}, nil).Inner
	for want, failure := range map[handlers.Decision]handlers.Failure{
		handlers.Retry(300 * time.Millisecond):  retriable(1, 0),
		handlers.Retry(2400 * time.Millisecond): retriable(4, 0),
		handlers.Retry(time.Second):             retriable(4, 9*time.Second),
		handlers.Fail():                         retriable(5, 10*time.Second),
	} {
		if got := handler.Handle(t.Context(), failure); got != want {
			t.Errorf("attempt %d: got %v, want %v", failure.Attempt, got, want)
		}
	}
	if got := handler.Handle(t.Context(), handlers.Failure{Attempt: 1}); got != handlers.Fail() {
		t.Errorf("a failure that is not retriable: got %v", got)
	}

	for _, forEver := range []string{"-1", "9223372036854775807"} {
		handler = policyOf(t, Settings{keyTimeout: forEver, keyMaxDelay: "2400"}, nil).Inner
		delays := map[time.Duration]bool{}
		for attempt := 5; attempt < 200; attempt++ {
			got := handler.Handle(t.Context(), retriable(attempt, 10_000*time.Hour))
			if delays[got.Delay()] = true; got.Action() != handlers.ActionRetry || got.Delay() >= 2400*time.Millisecond {
				t.Fatalf("attempt %d: got %v", attempt, got)
			}
		}
		if len(delays) < 100 {
			t.Errorf("only %d different delays past the maximum", len(delays))
		}
	}
	if got := policyOf(t, Settings{keyTimeout: "1", keyMaxDelay: "0"}, nil).Inner.Handle(t.Context(), retriable(1, 0)); got != handlers.Retry(0) {
		t.Errorf("with no delay: got %v", got)
	}
}

func TestLoggingSwitches(t *testing.T) {
	failure := handlers.Failure{
		Stage: handlers.StageProcess, Attempt: 1, Err: errors.New("cannot read SECRET"),
		Record: record.Record{
			Topic: "orders", Offset: 5, Key: []byte("SECRET"), Value: []byte("SECRET" + strings.Repeat("x", 50_000)),
			Headers: record.NewHeaders(slices.Repeat([]record.Header{record.Text("h", "SECRET")}, 1000)...),
		},
	}
	logOf := func(settings Settings, f handlers.Failure) string {
		var log bytes.Buffer
		policyOf(t, settings, slog.New(slog.NewTextHandler(&log, nil))).Deserialization.Handle(t.Context(), f)
		return log.String()
	}
	if log := logOf(Settings{keyLogMessages: "true"}, failure) + logOf(Settings{keyLog: "true", keyTimeout: "-1"}, retriable(1, 0)); log != "" {
		t.Errorf("with the log off, or for a retry: %s", log)
	}
	if log := logOf(Settings{keyLog: "true"}, failure); !strings.Contains(log, "stage=TRANSFORMATION origin=orders[0]@5") || strings.Contains(log, "SECRET") {
		t.Errorf("without messages: %s", log)
	}
	log := logOf(Settings{keyLog: "true", keyLogMessages: "true"}, failure)
	for _, part := range []string{`key="\"SECRET`, `value="\"SECRET`, `\"h\"=\"SECRET`, "cannot read SECRET", "of 50006 bytes", "of 1000 headers"} {
		if !strings.Contains(log, part) || len(log) > 4000 {
			t.Fatalf("with messages, %d bytes, lacking %s: %s", len(log), part, log)
		}
	}
}

// broker keeps records up to a size.
type broker struct{ stored []record.Record }

func (b *broker) Produce(_ context.Context, records []record.Record) error {
	if records[0].Size() > 10_000 {
		return handlers.BatchError{handlers.BadRecord(handlers.ErrTooLarge)}
	}
	b.stored = append(b.stored, records...)
	return nil
}

func store(t *testing.T, settings Settings, letter handlers.Letter) record.Record {
	t.Helper()
	kafka := &broker{}
	writer, err := policyOf(t, settings, nil).DeadLetters.Open(t.Context(), handlers.SinkEnv{App: "app", Topic: "orders", Producer: kafka})
	if err == nil {
		err = writer.Write(t.Context(), []handlers.Letter{letter})
	}
	if err != nil || len(kafka.stored) != 1 {
		t.Fatalf("stored %d letters: %v", len(kafka.stored), err)
	}
	return kafka.stored[0]
}

func contextOf(r record.Record) (lines []string) {
	for _, header := range r.Headers.All() {
		if name, found := strings.CutPrefix(header.Key, "__connect.errors."); found {
			lines = append(lines, name+"="+string(header.Value))
		}
	}
	return lines
}

var failed = handlers.Letter{
	ID: "1", Node: "decode", Stage: handlers.StageDeserialize, Part: handlers.PartKey,
	ErrorType: "malformed", ErrorMessage: "a: b", ErrorChain: []string{"T: a: b", "U: b"},
	Record: record.Record{
		Topic: "orders", Partition: 11, Offset: 5, Value: []byte{0xff},
		Headers: record.NewHeaders(record.Text("__connect.errors.topic", "earlier")),
	},
}

func TestContextHeaders(t *testing.T) {
	want := []string{
		"topic=earlier", "topic=orders", "partition=11", "offset=5", "connector.name=sink", "task.id=11", "stage=KEY_CONVERTER",
		"class.name=decode", "exception.class.name=malformed", "exception.message=a: b", "exception.stacktrace=T: a: b\nCaused by: U: b",
	}
	stored := store(t, Settings{keyName: "sink", keyTopic: "dlq", keyHeaders: "true"}, failed)
	if diff := cmp.Diff(want, contextOf(stored)); diff != "" || stored.Topic != "dlq" || stored.Key != nil || !bytes.Equal(stored.Value, failed.Record.Value) {
		t.Errorf("got %+v: %s", stored, diff)
	}
	if diff := cmp.Diff(want[:1], contextOf(store(t, Settings{keyTopic: "dlq"}, failed))); diff != "" {
		t.Errorf("with the headers off: %s", diff)
	}
}

func TestContextHeadersAreTrimmedWithTheLetter(t *testing.T) {
	long := failed
	long.ErrorMessage, long.Stack = strings.Repeat("m", 50_000), strings.Repeat("s", 50_000)
	headers := store(t, Settings{keyTopic: "dlq", keyHeaders: "true"}, long).Headers
	if stack, _ := headers.Get("__connect.errors.exception.stacktrace"); stack != long.Stack[:1024] {
		t.Errorf("the stack has %d bytes", len(stack))
	}
}

func TestTheTopicIsMadeAsConnectMakesItAndIsNeverTheSource(t *testing.T) {
	for factor, want := range map[string]int16{"2": 2, "-1": 0} {
		sink := policyOf(t, Settings{keyTopic: "dlq", keyReplicas: factor}, nil).DeadLetters
		owner, _ := sink.(handlers.TopicOwner)
		if specs := owner.Topics(handlers.SinkEnv{}); len(specs) != 1 || specs[0].Name != "dlq" || specs[0].Partitions != 1 || specs[0].Replicas != want {
			t.Errorf("got %+v", specs)
		}
		if _, err := sink.Open(t.Context(), handlers.SinkEnv{Topic: "dlq", Producer: &broker{}}); handlers.ClassOf(err) != handlers.ClassFatal {
			t.Errorf("got %v", err)
		}
	}
}
