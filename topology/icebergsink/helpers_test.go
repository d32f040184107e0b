package icebergsink_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

const events = "lake.events"

var (
	must = icebergtest.Must
	env  = topology.SinkEnv{App: "app", Stream: "in", Group: "app.in"}
)

// feed plays a stream that reads one partition.
type feed struct {
	t *testing.T
	topology.SinkWriter[[]byte, any]
	at topology.Position
}

func open(t *testing.T, config icebergsink.Config) *feed {
	t.Helper()
	return openSink(t, icebergsink.NewSink[any]("table", config, nil), env)
}

func openSink(t *testing.T, sink topology.Sink[[]byte, any], env topology.SinkEnv) *feed {
	t.Helper()
	writer, err := sink.Open(t.Context(), env)
	must(t, err)
	t.Cleanup(func() { must(t, writer.Close()) })
	return &feed{t: t, SinkWriter: writer, at: topology.Position{Origin: record.Origin{Topic: "in"}, TopicID: "first"}}
}

// try adds a value at the next offset.
func (f *feed) try(value any) error {
	defer func() { f.at.Offset++ }()
	return f.Add(f.t.Context(), topology.Record[[]byte, any]{Value: value}, f.at)
}

func (f *feed) add(values ...any) *feed {
	f.t.Helper()
	for _, value := range values {
		must(f.t, f.try(value))
	}
	return f
}

// count adds {"n": offset} for a range of offsets.
func (f *feed) count(from, to int64) *feed {
	f.t.Helper()
	for f.at.Offset = from; f.at.Offset < to; {
		f.add(fmt.Sprintf(`{"n":%d}`, f.at.Offset))
	}
	return f
}

func (f *feed) flush() {
	f.t.Helper()
	must(f.t, f.Flush(f.t.Context()))
}

func (f *feed) refuses(value any, kind error, words string) {
	f.t.Helper()
	wantError(f.t, f.try(value), handlers.ClassBadRecord, kind, words)
}

func wantError(t *testing.T, err error, class handlers.Class, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || handlers.ClassOf(err) != class || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v (%s); want %q (%s) with %q", err, handlers.ClassOf(err), kind, class, words)
	} else if logged := errinfo.SafeText(err); logged == "" || strings.Contains(logged, "SECRET") {
		t.Errorf("the log would get %q", logged)
	} else if class == handlers.ClassBadRecord && errinfo.Type(err) != errinfo.Type(kind) {
		t.Errorf("its error type is %s", errinfo.Type(err))
	}
}

func counted(from, to int64) (rows []string) {
	for n := from; n < to; n++ {
		rows = append(rows, fmt.Sprintf(`{"n":%d}`, n))
	}
	return rows
}

func wantRows(t *testing.T, c icebergtable.Catalog, name string, want ...string) {
	t.Helper()
	got := icebergtest.Rows(t, c, name)
	slices.Sort(got)
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" {
		t.Errorf("rows of %s (-want +got):\n%.3000s", name, diff)
	}
}

func creating(c icebergtable.Catalog) icebergsink.Config {
	return icebergsink.Config{Catalog: c, Tables: []string{events}, Create: true}
}
