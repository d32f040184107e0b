package processortest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

type textRecord = topology.Record[string, string]

var (
	text   = serde.String()
	errBad = errors.New("scripted failure")
	toDLQ  = deadletter.Topic(deadletter.TopicConfig{})
)

func Example() {
	t := new(testing.T) // In a test, use its own.
	b := topology.New()
	topology.Source(b, "in", serde.String(), serde.String()).To("copy", "out", serde.String(), serde.String())
	topo, _ := b.Build()
	d := processortest.New(t, topo, processor.Config{AppID: "app", Policy: handlers.Policy{Production: handlers.Retry(time.Minute)}})

	d.Inject(processortest.Fault{Stage: handlers.StageProduce, Err: handlers.ErrTooLarge, Times: 1})
	d.Send(record.Record{Value: []byte("hello")})
	fmt.Println(len(d.Output("out")), d.Committed("in", 0))
	d.Advance(time.Minute)
	fmt.Println(len(d.Output("out")), d.Committed("in", 0))
	// Output:
	// 0 0
	// 1 1
}

// drive copies "in" to "out" through a node named "check".
func drive(t testing.TB, config processor.Config, check func(context.Context, textRecord) error) *processortest.Driver {
	t.Helper()
	if check == nil {
		check = func(_ context.Context, r textRecord) error {
			if strings.Contains(r.Value, "bad") {
				return errBad
			}
			return nil
		}
	}
	b := topology.New()
	topology.Source(b, "in", text, text).Peek("check", check).To("copy", "out", text, text)
	topo, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	if config.AppID = "app"; config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	return processortest.New(t, topo, config)
}

// keyed returns a record for each value, whose key is the value's first letter.
func keyed(values ...string) []record.Record {
	var all []record.Record
	for _, value := range values {
		all = append(all, record.Record{Key: []byte(value[:1]), Value: []byte(value)})
	}
	return all
}

func expect(t *testing.T, d *processortest.Driver, state processor.State, output string) {
	t.Helper()
	var got []string
	for _, r := range d.Output("out") {
		got = append(got, string(r.Value))
	}
	if status := d.Status().Streams[0]; strings.Join(got, " ") != output || status.State != state {
		t.Fatalf("the stream is %s (%v) and wrote %.200q; want %s and %.200q", status.State, status.Cause, strings.Join(got, " "), state, output)
	}
}

func valueIs(value string) func(record.Record) bool {
	return func(r record.Record) bool { return string(r.Value) == value }
}

func TestAFaultForcesEachHandler(t *testing.T) {
	for stage, name := range map[handlers.Stage]string{
		handlers.StageDeserialize: "deserialization", handlers.StageProcess: "inner", handlers.StageSerialize: "inner", handlers.StageProduce: "production",
	} {
		var asked []string
		handler := func(name string) handlers.Handler {
			return handlers.Func(func(ctx context.Context, f handlers.Failure) handlers.Decision {
				asked = append(asked, fmt.Sprint(name, " ", f.Attempt, " ", f.Time.Sub(f.FirstFailure), " ", string(f.Record.Value)))
				return handlers.Backoff{Initial: time.Second, Jitter: -1, Then: handlers.DeadLetter()}.Handle(ctx, f)
			})
		}
		d := drive(t, processor.Config{Policy: handlers.Policy{
			Deserialization: handler("deserialization"), Inner: handler("inner"), Production: handler("production"), DeadLetters: toDLQ,
		}}, nil)
		d.Inject(processortest.Fault{Stage: stage, Err: errBad, When: valueIs("A2"), Times: 2})
		d.Inject(processortest.Fault{Stage: stage, Err: errBad, When: valueIs("A3")})
		d.Send(keyed("A1", "A2", "A3", "A4")...)
		d.Advance(3*time.Second - 1)
		expect(t, d, processor.Running, "A1")
		d.Advance(time.Hour)
		expect(t, d, processor.Running, "A1 A2 A4")

		want := strings.ReplaceAll("# 1 0s A2, # 2 1s A2, # 1 0s A3, # 2 1s A3, # 3 3s A3", "#", name)
		if got := strings.Join(asked, ", "); got != want {
			t.Errorf("at stage %s the handlers were asked %s", stage, got)
		}
		failures := d.Metric(metrics.Failures, metrics.StageKey.String(string(stage)))
		if l := d.Letters(); len(l) != 1 || l[0].Stage != stage || len(d.Output("app.in.dlq")) != 1 || failures != 5 || d.Committed("in", 0) != 4 {
			t.Errorf("at stage %s: %d failures, and the letters %+v", stage, failures, l)
		}
	}
}

func TestWhatMeansFail(t *testing.T) {
	answer := func(d handlers.Decision) handlers.Handler {
		return handlers.Func(func(context.Context, handlers.Failure) handlers.Decision { return d })
	}
	for says, policy := range map[string]handlers.Policy{
		`"check": scripted failure`:      {},
		`: scripted failure`:             {Inner: answer(handlers.Decision{})},
		"the handler failed: panic: ":    {Inner: handlers.Func(func(context.Context, handlers.Failure) handlers.Decision { panic("oops") })},
		"Policy.DeadLetters is not set":  {Inner: answer(handlers.DeadLetter())},
		"Policy.Classify failed: panic":  {Inner: handlers.Continue(), Classify: func(handlers.Failure) handlers.Class { panic("oops") }},
		`it returned "fenced", which is`: {Inner: handlers.Continue(), Classify: func(handlers.Failure) handlers.Class { return handlers.ClassFenced }},
		"scripted":                       {Inner: handlers.Continue(), Classify: func(handlers.Failure) handlers.Class { return handlers.ClassFatal }},
	} {
		d := drive(t, processor.Config{Policy: policy}, nil)
		d.Send(keyed("A1", "bad", "A3")...)
		expect(t, d, processor.Failed, "A1")
		if err := d.Stop(); !errors.Is(err, errBad) || !strings.Contains(err.Error(), says) || d.Committed("in", 0) != 1 || d.Metric(metrics.Returned) != 2 {
			t.Errorf("Stop returned %v; want %q", err, says)
		}
	}
}

func TestDeadLetterThenFailStoresFirstAndKeepsItsID(t *testing.T) {
	d := drive(t, processor.Config{Policy: handlers.Policy{Inner: handlers.DeadLetterThenFail(), DeadLetters: toDLQ}}, nil)
	mend := d.Inject(processortest.Fault{Stage: handlers.StageDeadLetter, Err: errBad})
	d.Send(keyed("A1", "bad", "A3")...)
	d.Advance(time.Hour)
	expect(t, d, processor.Waiting, "A1")
	mend()
	d.Advance(time.Minute)
	expect(t, d, processor.Failed, "A1")
	d.Crash()
	if l := d.Letters(); len(l) != 2 || l[0].ID != l[1].ID || d.Committed("in", 0) != 1 {
		t.Errorf("the letters are %+v", l)
	}
}

func TestAnOutageUsesNoAttemptsUntilItsLimit(t *testing.T) {
	var asked []handlers.Failure
	policy := handlers.Policy{
		Inner: handlers.Func(func(_ context.Context, f handlers.Failure) handlers.Decision {
			asked = append(asked, f)
			return handlers.Continue()
		}),
		Classify: func(handlers.Failure) handlers.Class { return handlers.ClassOutage },
	}
	patient := drive(t, processor.Config{Policy: policy}, nil)
	mend := patient.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: errBad, When: valueIs("A1")})
	patient.Send(append(keyed("A1", "A2"), record.Record{Partition: 1, Value: []byte("other")})...)
	patient.Advance(time.Hour)
	expect(t, patient, processor.Waiting, "other")
	// The wait is capped at 10 s, less up to a quarter.
	if waits := patient.Metric(metrics.Failures, metrics.DecisionKey.String("wait")); waits < 360 || waits > 490 || patient.Metric(metrics.PendingAge) != 3600 {
		t.Errorf("an hour took %d attempts", waits)
	}
	mend()
	patient.Advance(10 * time.Second)
	expect(t, patient, processor.Running, "other A1 A2")

	policy.OutageLimit = time.Minute
	limited := drive(t, processor.Config{Policy: policy}, nil)
	limited.Send(keyed("bad1", "bad2", "A3", "bad4")...)
	limited.Advance(time.Minute - 1)
	if len(asked) != 0 {
		t.Fatalf("before the limit, the handler was asked %v", asked)
	}
	limited.Advance(time.Second)
	// The second record is part of the same outage. A success ends that, so the fourth waits anew.
	expect(t, limited, processor.Waiting, "A3")
	if len(asked) != 2 || asked[0].Attempt != 1 || !asked[0].Retriable || asked[0].Class != handlers.ClassOutage {
		t.Errorf("the handler was asked %+v", asked)
	}
}

func TestSeveralRefusedOutputsMakeOneLetterAndTheRestStand(t *testing.T) {
	b := topology.New()
	source := topology.Source(b, "in", text, text)
	for _, topic := range []string{"refuses", "out", "missing"} {
		source.ToRouted("to-"+topic, func(context.Context, textRecord) (string, error) { return topic, nil }, text, text)
	}
	topology.Source(b, "out", text, text).To("again", "downstream", text, text)
	topo, _ := b.Build()
	d := processortest.New(t, topo, processor.Config{AppID: "app", Logger: slog.New(slog.DiscardHandler), Policy: handlers.Recommended(toDLQ)})
	d.DeleteTopic("missing")
	d.Inject(processortest.Fault{Stage: handlers.StageProduce, Err: handlers.ErrInvalidRecord, When: func(r record.Record) bool { return r.Topic == "refuses" }})
	d.Send(record.Record{Topic: "in", Value: []byte("v")})
	d.Advance(time.Second)
	expect(t, d, processor.Running, "v")
	if len(d.Letters()) != 1 || d.Metric(metrics.Failures) != 2 || d.Metric(metrics.Records, metrics.StreamKey.String("in")) != 1 || len(d.Output("downstream")) != 1 {
		t.Errorf("%d letters for %d failures", len(d.Letters()), d.Metric(metrics.Failures))
	}
}

func TestAFixedDestinationThatVanishesMakesNoLetters(t *testing.T) {
	d := drive(t, processor.Config{Policy: handlers.Recommended(toDLQ)}, nil)
	d.Send(keyed("A1")...)
	d.DeleteTopic("out")
	d.Send(keyed("A2")...)
	d.Advance(time.Minute)
	if err := d.Stop(); !errors.Is(err, handlers.ErrUnknownTopic) || len(d.Letters()) != 0 || d.Committed("in", 0) != 1 {
		t.Errorf("Stop returned %v", err)
	}
}

func TestTheMessageTypeCanComeFromAFunction(t *testing.T) {
	d := drive(t, processor.Config{MessageType: func(r record.Record) string { defer clear(r.Value); return string([]byte{r.Value[1]}) }}, nil)
	d.Send(keyed("A1", "B1", "C", "D\xff")...)
	expect(t, d, processor.Running, "A1 B1 C D\xff")
	count := func(label string) int64 { return d.Metric(metrics.Records, metrics.TypeKey.String(label)) }
	if count("1") != 2 || count("\ufffd") != 1 || d.Metric(metrics.Records) != 4 {
		t.Errorf("the counts are %d and %d", count("1"), count("\ufffd"))
	}
}

// fatalities is a testing.TB that notes why it was failed.
type fatalities struct {
	testing.TB
	message string
}

func (f *fatalities) Fatal(args ...any) { f.Fatalf("%s", fmt.Sprint(args...)) }
func (f *fatalities) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestMisuseFailsTheTestWithAReason(t *testing.T) {
	for says, misuse := range map[string]func(*processortest.Driver){
		`no stream reads partition 0 of topic "typo"`: func(d *processortest.Driver) { d.Send(record.Record{Topic: "typo"}) },
		`no node named "typo"`: func(d *processortest.Driver) {
			d.Inject(processortest.Fault{Stage: handlers.StageProcess, Node: "typo", Err: errBad})
		},
		"needs an Err":           func(d *processortest.Driver) { d.Inject(processortest.Fault{Stage: handlers.StageProcess}) },
		`no stream named "typo"`: func(d *processortest.Driver) { d.Committed("typo", 0) },
		"never comes to rest":    func(d *processortest.Driver) { d.Send(keyed("bad")...) },
	} {
		fake, done := &fatalities{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			misuse(drive(fake, processor.Config{Policy: handlers.Policy{Inner: handlers.Retry(0)}}, nil))
		}()
		if <-done; !strings.Contains(fake.message, says) {
			t.Errorf("got %q, want %q", fake.message, says)
		}
	}
}
