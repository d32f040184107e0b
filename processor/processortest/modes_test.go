package processortest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
)

func lettered(values ...string) (all []record.Record) {
	for _, value := range values {
		all = append(all, record.Record{Key: []byte(value[:1]), Value: []byte(value)})
	}
	return all
}

func printed(all []record.Record) string {
	var values []string
	for _, r := range all {
		values = append(values, string(r.Value))
	}
	return fmt.Sprint(values)
}

func TestTheDriverShowsOnlyCommittedTransactions(t *testing.T) {
	policy := handlers.Policy{Production: handlers.Backoff{Attempts: 2, Initial: time.Minute, Max: time.Minute, Then: handlers.DeadLetter()}, DeadLetters: toDLQ}
	d := drive(t, processor.Config{Delivery: processor.ExactlyOnce, Policy: policy}, nil)
	d.Inject(processortest.Fault{Stage: handlers.StageProduce, Err: errBad, When: func(r record.Record) bool { return string(r.Value) == "B1" }})
	d.Send(lettered("A1", "B1", "C1")...)
	d.Crash()
	if got := printed(d.Output("out")); got != "[A1]" || d.Committed("in", 0) != 1 {
		t.Fatalf("while B1 waits, the output is %s and the commit %d", got, d.Committed("in", 0))
	}
	d.Advance(2 * time.Minute)
	if got := printed(d.Output("out")); got != "[A1 C1]" || d.Committed("in", 0) != 3 || len(d.Letters()) != 1 || len(d.Output("app.in.dlq")) != 1 {
		t.Errorf("the output is %s, the commit %d, and the letters %v", got, d.Committed("in", 0), d.Letters())
	}
}

func TestOneKeysOutageReachesItsLimitWhileOtherKeysSucceed(t *testing.T) {
	policy := handlers.Policy{Inner: handlers.DeadLetter(), DeadLetters: toDLQ, OutageLimit: time.Minute}
	d := drive(t, processor.Config{Concurrency: 8, Policy: policy}, func(_ context.Context, r textRecord) error {
		if r.Value == "A1" {
			return handlers.Outage(errBad)
		}
		return nil
	})
	d.Send(lettered("A1", "A2")...)
	if status := d.Status().Stream("in"); status.State != processor.Waiting || !errors.Is(status.Cause, errBad) {
		t.Errorf("the stream is %s, for %v", status.State, status.Cause)
	}
	for range 70 {
		d.Send(lettered("B")...)
		d.Advance(time.Second)
	}
	if len(d.Letters()) != 1 || d.Committed("in", 0) != 72 {
		t.Errorf("there are %d letters, and the commit is at %d", len(d.Letters()), d.Committed("in", 0))
	}
}

type flushCounter struct {
	noop.MeterProvider
	flushes int
}

func (f *flushCounter) ForceFlush(context.Context) error { f.flushes++; return nil }

func TestStopFlushesTheProvider(t *testing.T) {
	provider := &flushCounter{}
	if err := drive(t, processor.Config{Metrics: metrics.Config{Provider: provider}}, nil).Stop(); err != nil || provider.flushes != 1 {
		t.Errorf("Stop returned %v after %d flushes", err, provider.flushes)
	}
}
