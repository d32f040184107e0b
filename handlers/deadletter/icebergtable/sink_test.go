package icebergtable_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"
	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/dev/sinktest"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/record"
)

const standard = "shop.dead_letters"

var (
	env  = handlers.SinkEnv{App: "shop", Stream: "orders", Group: "shop.orders", Topic: "orders"}
	must = icebergtest.Must
)

func letter(offset int64) handlers.Letter {
	return handlers.Letter{
		ID:     fmt.Sprintf("id-%06d", offset),
		Record: record.Record{Topic: "orders", Offset: offset, Value: []byte("{"), Timestamp: time.UnixMilli(1_700_000_000_123)},
		Group:  env.Group, Stream: env.Stream, Node: "orders", Stage: handlers.StageDeserialize, Class: handlers.ClassBadRecord,
		ErrorType: "malformed", ErrorMessage: "cut short", Attempts: 1, FailedAt: time.UnixMicro(1_800_000_000_000_001),
	}
}

func letters(from, to int64) (list []handlers.Letter) {
	for offset := from; offset < to; offset++ {
		list = append(list, letter(offset))
	}
	return list
}

func open(t *testing.T, config icebergtable.Config) handlers.SinkWriter {
	t.Helper()
	writer, err := icebergtable.New(config).Open(t.Context(), env)
	must(t, err)
	t.Cleanup(func() { must(t, writer.Close()) })
	return writer
}

func same(t *testing.T, got, want []handlers.Letter) {
	t.Helper()
	slices.SortFunc(got, func(a, b handlers.Letter) int { return strings.Compare(a.ID, b.ID) })
	strictly := cmp.Comparer(func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) })
	if diff := cmp.Diff(want, got, strictly); diff != "" {
		t.Fatalf("letters (-want +got):\n%.3000s", diff)
	}
}

func holds(t *testing.T, c icebergtable.Catalog, name string, want []handlers.Letter) {
	t.Helper()
	got, _ := icebergtest.Letters(t, c, name, "")
	same(t, got, want)
}

func TestConformance(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Subject {
		plain := icebergtest.Catalog(t)
		c := &icebergtest.Faulty{Catalog: plain}
		return sinktest.Subject{
			Sink: icebergtable.New(icebergtable.Config{Catalog: c}),
			Read: func() []handlers.Letter {
				stored, _ := icebergtest.Letters(t, plain, "app.dead_letters", "")
				return stored
			},
			Break: func() func() {
				c.Set(func(icebergtest.Op, func() error) error { return io.ErrUnexpectedEOF })
				return func() { c.Set(nil) }
			},
		}
	})
}

func TestWholeLetterComesBack(t *testing.T) {
	c, want := icebergtest.Catalog(t), letters(0, 5)
	want[0].Record.Key, want[0].Record.Value = []byte{}, nil
	want[1].Record.Key, want[1].Record.Value = []byte{0xff, 0}, []byte{}
	want[1].Record.Headers = record.NewHeaders(record.Text("a", "1"), record.Header{Key: "a"}, record.Text("", ""), record.Text("\xff", "\xfe"))
	want[2].Record.Timestamp, want[3].Record.Timestamp = time.UnixMilli(math.MaxInt64), time.UnixMilli(-1)
	want[3].FailedAt = want[3].FailedAt.AddDate(0, 0, 1)
	last := &want[4]
	last.Record.Value = bytes.Repeat([]byte{1, 2, 3}, 1<<20)
	last.Part, last.Destination, last.Stack, last.MessageType = handlers.PartKey, "out", "main.go:1", "Order"
	last.ErrorChain, last.Trimmed, last.Redrives, last.RedriveTopic = []string{"outer", "", "inner"}, true, 2, "again"
	must(t, open(t, icebergtable.Config{Catalog: c}).Write(t.Context(), want))
	holds(t, c, standard, want)
	if files := icebergtest.Files(t, icebergtest.Load(t, c, standard), ".parquet"); files != 2 {
		t.Errorf("%d files for two failure days", files)
	}
}

func TestDiagnosticsThatAreNotUTF8StayReadable(t *testing.T) {
	c, l := icebergtest.Catalog(t), letter(0)
	l.ErrorMessage, l.ErrorChain, l.MessageType = "bad \xff", []string{"\xff"}, "\xff"
	must(t, open(t, icebergtable.Config{Catalog: c}).Write(t.Context(), []handlers.Letter{l}))
	l.ErrorMessage, l.ErrorChain, l.MessageType = "bad \uFFFD", []string{"\uFFFD"}, "\uFFFD"
	holds(t, c, standard, []handlers.Letter{l})
}

func TestOneRowPerID(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := icebergtable.Config{Catalog: c}
	must(t, open(t, config).Write(t.Context(), append(letters(5, 10), letter(5))))
	must(t, icebergtest.Compact(t.Context(), c, standard))

	// After a crash the same letters fail again, on another day. A redriven one has a new id.
	again, redriven := letters(0, 12), letter(5)
	for i := 5; i < 10; i++ {
		again[i].FailedAt = again[i].FailedAt.AddDate(0, 0, 3)
	}
	redriven.ID = "redriven"
	must(t, open(t, config).Write(t.Context(), append(again, redriven)))
	holds(t, c, standard, append(letters(0, 12), redriven))

	before := icebergtest.Load(t, c, standard).MetadataLocation()
	must(t, open(t, config).Write(t.Context(), letters(0, 12)))
	must(t, open(t, config).Write(t.Context(), nil))
	if icebergtest.Load(t, c, standard).MetadataLocation() != before {
		t.Error("a batch with nothing new made a commit")
	}
}

func TestLostReplyRepeatsNoLetter(t *testing.T) {
	c := &icebergtest.Faulty{Catalog: icebergtest.Catalog(t)}
	writer := open(t, icebergtable.Config{Catalog: c})
	c.Once(icebergtest.OpCommit, func(call func() error) error { return errors.Join(call(), io.ErrUnexpectedEOF) })
	must(t, writer.Write(t.Context(), letters(0, 3)))
	holds(t, c, standard, letters(0, 3))
}

func TestRivalThatCommitsFirstLeavesNoRepeatAndNoOrphan(t *testing.T) {
	plain := icebergtest.Catalog(t)
	c := &icebergtest.Faulty{Catalog: plain}
	writer, rival := open(t, icebergtable.Config{Catalog: c}), open(t, icebergtable.Config{Catalog: plain})
	var cursor icebergtable.Cursor
	c.Once(icebergtest.OpCommit, func(call func() error) error {
		must(t, rival.Write(t.Context(), letters(2, 7)))
		_, cursor = icebergtest.Letters(t, plain, standard, "")
		return call()
	})
	must(t, writer.Write(t.Context(), letters(0, 4)))
	holds(t, c, standard, letters(0, 7))
	late, _ := icebergtest.Letters(t, c, standard, cursor)
	same(t, late, letters(0, 2))
	if files := icebergtest.Files(t, icebergtest.Load(t, c, standard), ".parquet"); files != 2 {
		t.Errorf("%d data files, want one for each writer", files)
	}
}

func TestManyWritersShareATable(t *testing.T) {
	c := icebergtest.Catalog(t)
	var group sync.WaitGroup
	for instance := range int64(3) {
		group.Go(func() {
			writer, err := icebergtable.New(icebergtable.Config{Catalog: c}).Open(t.Context(), env)
			for from := instance; err == nil && from < 30; from += 5 {
				err = writer.Write(t.Context(), letters(from, min(from+5, 30)))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	holds(t, c, standard, letters(0, 30))
}

func TestCatalogDownIsAnOutage(t *testing.T) {
	c := &icebergtest.Faulty{Catalog: icebergtest.Catalog(t)}
	writer := open(t, icebergtable.Config{Catalog: c})
	c.Set(func(icebergtest.Op, func() error) error { return io.ErrUnexpectedEOF })
	_, openErr := icebergtable.New(icebergtable.Config{Catalog: c}).Open(t.Context(), env)
	for _, err := range []error{openErr, writer.Write(t.Context(), letters(0, 2))} {
		if handlers.ClassOf(err) != handlers.ClassOutage || !errors.Is(err, icebergtable.ErrUnavailable) {
			t.Errorf("got %v, want an outage", err)
		}
	}
	c.Set(nil)
	must(t, writer.Write(t.Context(), letters(0, 2)))
	holds(t, c, standard, letters(0, 2))
}

func TestDroppedTableIsCreatedAgainAndReadFromItsStart(t *testing.T) {
	c := icebergtest.Catalog(t)
	writer := open(t, icebergtable.Config{Catalog: c})
	must(t, writer.Write(t.Context(), letters(0, 5)))
	_, cursor := icebergtest.Letters(t, c, standard, "")
	icebergtest.Drop(t, c, standard)
	must(t, writer.Write(t.Context(), letters(5, 7)))
	got, _ := icebergtest.Letters(t, c, standard, cursor)
	same(t, got, letters(5, 7))
}

func TestHistoryStaysShortOnlyInSpillwaysOwnTables(t *testing.T) {
	c := icebergtest.Catalog(t)
	const keep, commits = 3, 45
	properties := map[string]string{table.MinSnapshotsToKeepKey: fmt.Sprint(keep), table.MaxSnapshotAgeMsKey: "1"}
	icebergtest.Create(t, c, "theirs.letters", icebergtable.Schema(), catalog.WithProperties(properties))
	for _, name := range []string{standard, "theirs.letters"} {
		writer := open(t, icebergtable.Config{Catalog: c, Table: name, Properties: properties})
		for offset := range int64(commits) {
			must(t, writer.Write(t.Context(), letters(offset, offset+1)))
			if offset == 5 && name == standard {
				must(t, icebergtest.Compact(t.Context(), c, name))
			}
		}
		holds(t, c, name, letters(0, commits))
	}
	if kept := len(icebergtest.Load(t, c, "theirs.letters").Metadata().Snapshots()); kept != commits {
		t.Errorf("another owner's table has %d of its %d snapshots", kept, commits)
	}
	ours := icebergtest.Load(t, c, standard)
	if kept := len(ours.Metadata().Snapshots()); kept >= keep+10 {
		t.Errorf("Spillway's table has %d snapshots", kept)
	}
	if files := icebergtest.Files(t, ours, ".parquet"); files != commits-5 {
		t.Errorf("%d data files; those that were compacted should be gone", files)
	}
	for _, snapshot := range ours.Metadata().Snapshots() {
		_, err := ours.Scan(table.WithSnapshotID(snapshot.SnapshotID)).PlanFiles(t.Context())
		must(t, err)
	}
	if files := icebergtest.Files(t, ours, ".avro"); files > 50 {
		t.Errorf("%d manifests and manifest lists are left", files)
	}
}

func coordinates(t *testing.T, c icebergtable.Catalog) icebergtable.Config {
	return icebergtable.Config{
		Catalog: c, Table: "shop.where", Schema: icebergtest.Fields(t, "offset int!"),
		Row: func(l handlers.Letter) (any, error) {
			switch l.Record.Offset {
			case 1:
				return nil, handlers.Outage(errors.New("SECRET"))
			case 2:
				panic("SECRET")
			case 3:
				return `{"offset": "SECRET"}`, nil
			}
			return map[string]any{"letter_id": []int{1}, "offset": l.Record.Offset}, nil
		},
	}
}

func TestOwnSchemaSendsWhatItRefusesToTheDefaultTable(t *testing.T) {
	c := icebergtest.Catalog(t)
	var log bytes.Buffer
	logged := env
	logged.Logger = slog.New(slog.NewTextHandler(&log, nil))
	writer, err := icebergtable.New(coordinates(t, c)).Open(t.Context(), logged)
	must(t, err)
	for range 2 {
		must(t, writer.Write(t.Context(), letters(0, 5)))
	}
	want := []string{`{"letter_id":"id-000000","offset":0}`, `{"letter_id":"id-000004","offset":4}`}
	if diff := cmp.Diff(want, icebergtest.Rows(t, c, "shop.where")); diff != "" {
		t.Error(diff)
	}
	holds(t, c, standard, letters(1, 4))
	if !strings.Contains(log.String(), "fallback") || strings.Contains(log.String(), "SECRET") {
		t.Errorf("log: %s", &log)
	}
}

func TestRouteSpreadsLettersOverTables(t *testing.T) {
	c := icebergtest.Catalog(t)
	writer, err := deadletter.Route(icebergtable.New(icebergtable.Config{Catalog: c}), deadletter.Case{
		When: func(l handlers.Letter) bool { return l.Record.Offset >= 2 },
		Sink: icebergtable.New(icebergtable.Config{Catalog: c, Table: "a.b.late"}),
	}).Open(t.Context(), env)
	must(t, err)
	must(t, writer.Write(t.Context(), letters(0, 4)))
	holds(t, c, standard, letters(0, 2))
	holds(t, c, "a.b.late", letters(2, 4))
}

func TestUnusableSettingsFailAtStart(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, "shop.other", icebergtest.Fields(t, "id long"))
	icebergtest.Create(t, c, "shop.future", icebergtable.Schema(), catalog.WithProperties(iceberg.Properties{"spillway.dead-letters": "2"}))
	row := func(handlers.Letter) (any, error) { return "{}", nil }
	for want, config := range map[string]icebergtable.Config{
		"needs a Catalog":       {},
		"no namespace":          {Catalog: c, Table: "letters"},
		"only a-z":              {Catalog: c, Table: "shop.dead letters"},
		"no Row function":       {Catalog: c, Schema: icebergtable.Schema()},
		"needs a Table":         {Catalog: c, Row: row},
		"no such column":        {Catalog: c, PartitionBy: []string{"day(when)"}},
		"Spillway's own":        {Catalog: c, Properties: map[string]string{"spillway.x": "1"}},
		"lacks the column":      {Catalog: c, Table: "shop.other"},
		"upgrade Spillway":      {Catalog: c, Table: "shop.future"},
		"string column":         {Catalog: c, Table: "shop.other", Row: row},
		"give icebergtable its": {Catalog: c, Table: "shop.missing", Row: row},
		"choose another":        {Catalog: c, Table: standard, Row: row},
	} {
		_, err := icebergtable.New(config).Open(t.Context(), env)
		if !errors.Is(err, icebergtable.ErrMisconfigured) || handlers.ClassOf(err) != handlers.ClassFatal || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a fatal error with %q", err, want)
		}
	}
}
