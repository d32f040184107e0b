package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
)

func start(t *testing.T) (d *processortest.Driver, expect func(file, want string)) {
	dir := t.TempDir()
	meters := newMeters(filepath.Join(dir, "totals"))
	topo, config, err := build(dir, 1000, meters)
	if err != nil {
		t.Fatal(err)
	}
	return processortest.New(t, topo, config), func(file, want string) {
		t.Helper()
		if err := meters.ForceFlush(t.Context()); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(filepath.Join(dir, file)); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", file, got, err, want)
		}
	}
}

func pay(account, value string) record.Record {
	return record.Record{Key: []byte(account), Value: []byte(value)}
}

func TestEveryPaymentHasItsOutcome(t *testing.T) {
	d, expect := start(t)
	d.Send(pay("a", `{"cents":5}`), pay("b", `{"cents":5000}`), pay("c", `{"ce`), pay("d", `{}`),
		record.Record{Value: []byte(`{"cents":7}`)})
	d.Advance(time.Second)

	if got := d.Committed("payments", 0); got != 5 {
		t.Errorf("the commit is at %d", got)
	}
	if got := d.Metric(metrics.Failures, metrics.ErrorTypeKey.String("over_limit")); got != 1 {
		t.Errorf("%d failures are over the limit", got)
	}
	expect("totals", "dead_lettered 2\nfiltered 1\nheld 1\nprocessed 1\nskipped 1\n")
	expect("book", "a 5\n")
	expect("tray", `payments[0]@2 "{\"ce"`+"\n")
}

func TestAnUnforeseenErrorStopsTheStream(t *testing.T) {
	d, _ := start(t)
	broken := errors.New("broken")
	d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: broken})
	d.Send(pay("a", `{"cents":5}`))
	d.Advance(time.Second)

	if got := d.Status().Stream("payments"); got.State != processor.Failed || got.Cause.Attempt != 2 {
		t.Errorf("the stream is %+v", got)
	}
	if err := d.Stop(); !errors.Is(err, broken) {
		t.Errorf("Stop returned %v", err)
	}
}
