package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
)

// splitter runs the production topology and configuration, with no broker.
func splitter(t *testing.T, flags ...string) *processortest.Driver {
	t.Helper()
	o, err := parseFlags(append(flags, "-brokers", "unused.invalid:9092"), io.Discard)
	topo, config, buildErr := build(o)
	if err != nil || buildErr != nil {
		t.Fatal(err, buildErr)
	}
	config.Logger = slog.New(slog.DiscardHandler)
	return processortest.New(t, topo, config)
}

func order(messageType, value string) record.Record {
	r := record.Record{Topic: "orders", Key: []byte("k"), Value: []byte(value)}
	if messageType != "" {
		r.Headers.Set("message-type", []byte(messageType))
	}
	return r
}

func TestARecordGoesToItsTypesTopicIntact(t *testing.T) {
	d := splitter(t)
	spaced, tombstone := order("created", ` { "b":"<&>" , "a": 1.50 } `), order("created", "")
	spaced.Headers.Add("null", nil)
	spaced.Timestamp, tombstone.Timestamp = time.UnixMilli(1000), time.UnixMilli(2000)
	tombstone.Value, tombstone.Offset = nil, 1
	d.Send(spaced, tombstone)

	spaced.Topic, tombstone.Topic = "orders.created", "orders.created"
	if diff := cmp.Diff([]record.Record{spaced, tombstone}, d.Output("orders.created")); diff != "" {
		t.Error(diff)
	}
}

func TestDroppedAndRawValuesNeedNotBeJSON(t *testing.T) {
	d := splitter(t, "-drop", "ping, pong", "-format", "raw")
	d.Send(order("pong", "\xff"), order("created", "\xff"))
	if len(d.Output("orders.pong")) != 0 || len(d.Output("orders.created")) != 1 || d.Metric(metrics.Records, metrics.OutcomeKey.String("filtered")) != 1 {
		t.Error("the wrong records were written")
	}
	d = splitter(t, "-drop", "ping")
	if d.Send(order("ping", "\xff")); len(d.Letters()) != 0 {
		t.Error("a dropped record was decoded")
	}
}

// sendBadRecords sends one of each kind, between two good ones.
func sendBadRecords(d *processortest.Driver) {
	d.DeleteTopic("orders.unheard-of")
	d.Inject(processortest.Fault{Stage: handlers.StageProduce, Err: handlers.ErrTooLarge, When: func(r record.Record) bool { return len(r.Value) > 100 }})
	d.Send(order("created", "1"), order("created", "{"), order("", "2"), order("no spaces", "3"), order("created", strings.Repeat("4", 101)))
	d.Send(order("unheard-of", "5"), order("created", "6"))
	d.Advance(time.Minute)
}

func TestBadRecordsBecomeLetters(t *testing.T) {
	d := splitter(t)
	sendBadRecords(d)
	var got []string
	for _, l := range d.Letters() {
		got = append(got, fmt.Sprint(l.Record.Offset, " ", l.Stage, " ", l.ErrorType))
	}
	want := []string{"1 deserialize malformed", "2 process error", "3 produce illegal_topic", "4 produce too_large", "5 produce unknown_topic"}
	if diff := cmp.Diff(want, got); diff != "" || len(d.Output("orders.created")) != 2 || d.Committed("orders", 0) != 7 {
		t.Errorf("committed %d\n%s", d.Committed("orders", 0), diff)
	}
}

func TestBadRecordsCanBeSkipped(t *testing.T) {
	d := splitter(t, "-on-error", "continue")
	sendBadRecords(d)
	if skipped := d.Metric(metrics.Records, metrics.OutcomeKey.String("skipped")); skipped != 5 || len(d.Letters()) != 0 || len(d.Output("orders.created")) != 2 {
		t.Errorf("%d were skipped", skipped)
	}
}

func TestABadRecordCanFailItsStreamAlone(t *testing.T) {
	d := splitter(t, "-on-error", "fail")
	sendBadRecords(d)
	if d.Status().Stream("products").State != processor.Running || d.Committed("orders", 0) != 1 || !errors.Is(d.Stop(), serde.ErrMalformed) {
		t.Errorf("the status is %+v", d.Status())
	}
}
