package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
)

func TestDemoLeavesTablesAndALetterForEachKindOfFailure(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	c := icebergtest.Open(t, icebergtable.CatalogConfig{Dir: dir})
	var cursor icebergtable.Cursor
	for runs := 1; runs <= 2; runs++ { // Each run has a new topic of the same name, and adds to the tables.
		var stdout, stderr strings.Builder
		if code := run(t.Context(), []string{"-dir", dir}, &stdout, &stderr); code != 0 || !strings.Contains(stdout.String(), "lakehouse.orders") {
			t.Fatalf("exit %d\n%s%s", code, &stdout, &stderr)
		}
		if orders, clicks := icebergtest.Rows(t, c, "lakehouse.orders"), icebergtest.Rows(t, c, "lakehouse.clicks"); len(orders) != 2*runs || len(clicks) != 3*runs {
			t.Errorf("orders: %s\nclicks: %s", orders, clicks)
		}
		letters, next := icebergtest.Letters(t, c, "lakehouse.dead_letters", cursor)
		cursor = next
		got := map[int64]string{}
		for _, l := range letters {
			got[l.Record.Offset] = string(l.Stage) + " " + l.ErrorType
			if source := samples()[l.Record.Offset]; !cmp.Equal([][]byte{source.Key, source.Value}, [][]byte{l.Record.Key, l.Record.Value}) || !source.Headers.Equal(l.Record.Headers) {
				t.Errorf("letter %+v is not its source record", l)
			}
		}
		if diff := cmp.Diff(map[int64]string{
			2: "deserialize malformed", 3: "process error", 4: "write missing_route",
			5: "write table_creation", 6: "write record_conversion", 7: "write schema_evolution",
		}, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestBadArgumentsAreExplained(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	icebergtest.Must(t, os.WriteFile(file, nil, 0o600))
	for want, args := range map[string][]string{
		"-dir DIR":        {"somewhere"},
		"not a directory": {"-dir", file},
		"no spaces":       {"-dir", file + " 2"},
	} {
		var stdout, stderr strings.Builder
		if code := run(t.Context(), args, &stdout, &stderr); code == 0 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%q: exit %d, %s", args, code, &stderr)
		}
	}
}
