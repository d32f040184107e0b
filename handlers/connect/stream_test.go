package connect_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/connect"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// drive runs the sample's policy, with one tolerance or the other, on a stream that refuses "bad".
func drive(t *testing.T, tolerance string) *processortest.Driver {
	t.Helper()
	settings, err := connect.ReadFile("testdata/orders.properties")
	if err != nil {
		t.Fatal(err)
	}
	settings["errors.tolerance"] = tolerance
	quiet := slog.New(slog.DiscardHandler)
	policy, err := settings.Policy(quiet)
	if err != nil {
		t.Fatal(err)
	}
	policy.Redrive = &handlers.Redrive{}

	b := topology.New()
	topology.Source(b, "orders", serde.Bytes(), serde.String()).Filter("check", func(_ context.Context, r topology.Record[[]byte, string]) (bool, error) {
		if r.Value == "bad" {
			return false, errors.New("refused")
		}
		return true, nil
	}).To("copy", "out", serde.Bytes(), serde.String())
	topo, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return processortest.New(t, topo, processor.Config{AppID: "app", Policy: policy, Logger: quiet})
}

var good, bad = record.Record{Value: []byte("good")}, record.Record{Value: []byte("bad")}

func TestARecordIsRetriedUntilTheTimeoutAndThenStored(t *testing.T) {
	for tolerance, committed := range map[string]int64{"all": 3, "none": 1} {
		d := drive(t, tolerance)
		d.Send(good, bad, good)
		if d.Advance(30*time.Second - time.Millisecond); len(d.Letters()) > 0 {
			t.Fatalf("%s: a letter before the timeout", tolerance)
		}
		d.Advance(time.Millisecond)
		letters := d.Output("orders-dlq")
		if len(letters) != 1 || d.Committed("orders", 0) != committed || (d.Status().Streams[0].State == processor.Failed) != (tolerance == "none") {
			t.Fatalf("%s: %d letters, a commit of %d, and %+v", tolerance, len(letters), d.Committed("orders", 0), d.Status())
		}
		if offset, _ := letters[0].Headers.Get("__connect.errors.offset"); offset != "1" {
			t.Errorf("%s: headers %v", tolerance, letters[0].Headers.All())
		}
	}
}

func TestOutagesOutlastTheTimeoutAndLoseNothing(t *testing.T) {
	for stage, input := range map[handlers.Stage]record.Record{handlers.StageProcess: good, handlers.StageDeadLetter: bad} {
		d := drive(t, "all")
		end := d.Inject(processortest.Fault{Stage: stage, Err: handlers.Outage(errors.New("down"))})
		d.Send(input)
		if d.Advance(time.Hour); len(d.Letters()) > 0 || d.Committed("orders", 0) > 0 {
			t.Fatalf("%s: %d letters and a commit of %d", stage, len(d.Letters()), d.Committed("orders", 0))
		}
		end()
		d.Advance(time.Minute)
		where := map[handlers.Stage]string{handlers.StageProcess: "out", handlers.StageDeadLetter: "orders-dlq"}[stage]
		if len(d.Output(where)) != 1 || d.Committed("orders", 0) != 1 {
			t.Errorf("%s: %d records in %s, and a commit of %d", stage, len(d.Output(where)), where, d.Committed("orders", 0))
		}
	}
}

func TestARedrivenLetterDoesNotGrow(t *testing.T) {
	d := drive(t, "all")
	original := record.Record{Value: bad.Value, Headers: record.NewHeaders(record.Text("__connect.errors.topic", "earlier"))}
	d.Send(original)
	for round := range 5 {
		d.Advance(time.Minute)
		letter, err := deadletter.FromRecord(d.Output("orders-dlq")[round])
		if err != nil || !letter.Record.Headers.Equal(original.Headers) {
			t.Fatalf("round %d: %d headers, %v", round, letter.Record.Headers.Len(), err)
		}
		d.Redrive(letter)
	}
}
