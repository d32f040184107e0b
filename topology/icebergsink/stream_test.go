package icebergsink_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

const deadLetters = "app.dead_letters"

func pipeline(t testing.TB, topic string, config icebergsink.Config) *topology.Topology {
	b := topology.New()
	icebergsink.To(topology.Source(b, topic, serde.Bytes(), serde.JSON[json.RawMessage]()), "table", config)
	topo, err := b.Build()
	must(t, err)
	return topo
}

func appConfig(letters icebergtable.Catalog) processor.Config {
	return processor.Config{
		AppID: "app", Logger: slog.New(slog.DiscardHandler),
		Policy: handlers.Recommended(icebergtable.New(icebergtable.Config{Catalog: letters, Table: deadLetters})),
	}
}

func records(values ...string) (list []record.Record) {
	for _, value := range values {
		list = append(list, record.Record{Value: []byte(value)})
	}
	return list
}

func wantCommitted(t *testing.T, d *processortest.Driver, want int64) {
	t.Helper()
	if got := max(0, d.Committed("in", 0)); got != want {
		t.Errorf("committed %d, want %d; %v", got, want, d.Status().Stream("in").Cause)
	}
}

func TestThreeBadRecordsOfAHundredBecomeLetters(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, events, icebergtest.Fields(t, "n long!", "to string"))
	var log bytes.Buffer
	config := appConfig(c)
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	d := processortest.New(t, pipeline(t, "in", icebergsink.Config{Catalog: c, Namespace: "lake", RouteField: "to"}), config)
	bad := map[int64]string{10: `{"to":"events","n":"SECRET"}`, 50: `{"to":"events", "n":null}`, 99: `{"to":"SECRET name","n":1}`}
	var want []string
	for n := range int64(100) {
		value, isBad := bad[n]
		if !isBad {
			value = fmt.Sprintf(`{"n":%d,"to":"events"}`, n)
			want = append(want, value)
		}
		d.Send(records(value)...)
	}
	d.Advance(time.Minute)
	wantCommitted(t, d, 100)
	wantRows(t, c, events, want...)
	stored, _ := icebergtest.Letters(t, c, deadLetters, "")
	got := map[int64]string{}
	for _, l := range stored {
		if got[l.Record.Offset] = string(l.Record.Value); l.Stage != handlers.StageWrite || l.Attempts != 1 {
			t.Errorf("letter %+v", l)
		}
	}
	if diff := cmp.Diff(bad, got); diff != "" || strings.Contains(log.String(), "SECRET") {
		t.Errorf("%s\nlog: %s", diff, &log)
	}
}

func TestCatalogDownForAMinuteMakesNoLetters(t *testing.T) {
	plain := icebergtest.Catalog(t)
	c := &icebergtest.Faulty{Catalog: plain}
	config := creating(c)
	config.EvolveSchema = true
	d := processortest.New(t, pipeline(t, "in", config), appConfig(plain))
	d.Send(records(`{"n":0}`)...)
	wantCommitted(t, d, 0)
	c.Set(func(icebergtest.Op, func() error) error { return io.ErrUnexpectedEOF })
	d.Send(records(`{"m":1}`)...)
	d.Advance(time.Minute)
	wantCommitted(t, d, 0)
	if status := d.Status().Stream("in"); status.State != processor.Waiting || !errors.Is(status.Cause, icebergsink.ErrUnavailable) {
		t.Errorf("status %+v", status)
	}
	c.Set(nil)
	d.Advance(2 * time.Minute)
	wantCommitted(t, d, 2)
	wantRows(t, plain, events, `{"m":null,"n":0}`, `{"m":1,"n":null}`)
	wantRows(t, plain, deadLetters)
}

func TestRowsWaitForEarlierLetters(t *testing.T) {
	plain := icebergtest.Catalog(t)
	letters := &icebergtest.Faulty{Catalog: plain}
	d := processortest.New(t, pipeline(t, "in", creating(plain)), appConfig(letters))
	letters.Set(func(icebergtest.Op, func() error) error { return io.ErrUnexpectedEOF })
	d.Send(records(`{"n":0}`, `{"n":"one"}`, `{"n":2}`)...)
	d.Advance(time.Minute)
	wantRows(t, plain, events) // A fence at 3 would hide the bad record after a crash, and its letter would be lost.
	letters.Set(nil)
	d.Crash()
	d.Advance(time.Minute)
	wantRows(t, plain, events, `{"n":0}`, `{"n":2}`)
	if rows := icebergtest.Rows(t, plain, deadLetters); len(rows) != 1 {
		t.Errorf("letters: %s", rows)
	}
}

func TestClassifyAdaptsToACatalogsOwnErrors(t *testing.T) {
	plain, quota := icebergtest.Catalog(t), errors.New("too many tables for this account")
	c := &icebergtest.Faulty{Catalog: plain}
	c.Once(icebergtest.OpCreate, func(func() error) error { return quota })
	config := appConfig(plain)
	config.Policy.Classify = func(f handlers.Failure) handlers.Class {
		if errors.Is(f.Err, quota) && errors.Is(f.Err, icebergsink.ErrTableCreation) {
			return handlers.ClassBadRecord
		}
		return ""
	}
	d := processortest.New(t, pipeline(t, "in", creating(c)), config)
	d.Send(records(counted(0, 2)...)...)
	d.Advance(time.Minute)
	wantRows(t, plain, events, `{"n":1}`)
	if letters := d.Letters(); len(letters) != 1 {
		t.Errorf("letters: %+v", letters)
	}
}

func TestRedrivenLetterIsWrittenBelowTheFence(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := appConfig(c)
	config.Policy.Redrive = &handlers.Redrive{}
	d := processortest.New(t, pipeline(t, "in", creating(c)), config)
	values := counted(0, 100)
	values[5] = `{"n":5,"late":true}`
	d.Send(records(values...)...)
	d.Advance(time.Minute)
	icebergtest.Alter(t, c, events, func(txn *table.Transaction) error {
		return txn.UpdateSchema(true, false).AddColumn([]string{"late"}, iceberg.PrimitiveTypes.Bool, "", false, nil).Commit()
	})
	d.Crash()
	stored, _ := icebergtest.Letters(t, c, deadLetters, "")
	d.Redrive(stored...)
	d.Advance(time.Minute)
	if rows := icebergtest.Rows(t, c, events); len(stored) != 1 || len(rows) != 100 || !strings.Contains(fmt.Sprint(rows), `{"late":true,"n":5}`) {
		t.Errorf("%d letters, then rows %s", len(stored), rows)
	}
}

func TestFailingOnOneOutputLeavesItsRecordAboveTheFence(t *testing.T) {
	c, second := icebergtest.Catalog(t), `{"n":"bad"}`
	b := topology.New()
	type item = topology.Record[[]byte, string]
	icebergsink.ToRouted(topology.FlatMap(topology.Source(b, "in", serde.Bytes(), serde.String()), "two", func(_ context.Context, r item) ([]item, error) {
		if r.Origin.Offset == 0 {
			return []item{r}, nil
		}
		return []item{r, {Value: second}}, nil
	}), "table", func(context.Context, item) ([]string, error) { return nil, nil }, creating(c))
	topo, err := b.Build()
	must(t, err)
	config := appConfig(c)
	config.Policy.Production = handlers.Fail()
	d := processortest.New(t, topo, config)
	d.Send(records(counted(0, 2)...)...)
	d.Advance(time.Minute)
	wantCommitted(t, d, 1)
	second = `{"n":2}`
	d.Crash()
	d.Advance(time.Minute)
	wantRows(t, c, events, counted(0, 3)...)
}

func TestParkingIsRefused(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := appConfig(c)
	config.Brokers, config.Policy.Parking = []string{"127.0.0.1:1"}, &handlers.Parking{}
	if _, err := processor.New(pipeline(t, "in", creating(c)), config); err == nil || !strings.Contains(err.Error(), "Parking") {
		t.Errorf("got %v", err)
	}
}

func TestIdleHourThenALoneLetterThenABurstOverTenYears(t *testing.T) {
	const burst = 100_000
	c := icebergtest.Catalog(t)
	config := creating(c)
	config.MaxBytes = 2 << 20
	config.Layout = icebergsink.Layout{Schema: icebergtest.Fields(t, "at timestamptz"), PartitionBy: []string{"month(at)"}}
	d := processortest.New(t, pipeline(t, "in", config), appConfig(c))
	snapshots := func(name string) int { return len(icebergtest.Load(t, c, name).Metadata().Snapshots()) }
	d.Advance(time.Hour)
	if snapshots(events)+snapshots(deadLetters) != 0 {
		t.Error("an idle stream made a snapshot")
	}
	d.Send(records(`{`)...)
	d.Advance(time.Second)
	if rows := icebergtest.Rows(t, c, deadLetters); len(rows) != 1 {
		t.Errorf("letters: %s", rows)
	}

	var good, bad []record.Record
	for i := range burst {
		at := time.Date(2016, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(i*7919%burst) * (10 * 365 * 24 * time.Hour / burst))
		good = append(good, record.Record{Value: fmt.Appendf(nil, `{"at":%q}`, at.Format(time.RFC3339Nano))})
		bad = append(bad, record.Record{Value: []byte(`{`), Timestamp: at})
	}
	d.Send(good...)
	if snapshots(events) == 0 {
		t.Error("the burst was not flushed by size")
	}
	d.Send(bad...)
	d.Advance(time.Minute)
	wantCommitted(t, d, 1+2*burst)
	for name, want := range map[string]int{events: burst, deadLetters: burst + 1} {
		if got := icebergtest.Load(t, c, name).CurrentSnapshot().Summary.Properties["total-records"]; got != fmt.Sprint(want) {
			t.Errorf("%s has %s rows", name, got)
		}
	}
	before := snapshots(events) + snapshots(deadLetters)
	if d.Advance(time.Hour); snapshots(events)+snapshots(deadLetters) != before {
		t.Error("an idle stream made a snapshot")
	}
}
