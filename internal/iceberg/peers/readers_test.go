//go:build integration

package peers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

var must = icebergtest.Must

func installed(t *testing.T, path string) string {
	t.Helper()
	whole, err := filepath.Abs(filepath.Join("../../../.cache/iceberg", path))
	must(t, err)
	if _, err := os.Stat(whole); err != nil {
		t.Fatalf("%v; run .ci/parts/iceberg.sh from the repository's root", err)
	}
	return whole
}

func command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "NO_PROXY=127.0.0.1", "no_proxy=127.0.0.1", "LC_ALL=C.UTF-8")
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", filepath.Base(cmd.Path), err, printed, &complaints)
	}
	return printed
}

func python(t *testing.T, args ...string) *exec.Cmd {
	return command(t, installed(t, "python/bin/python"), args...)
}

func pyiceberg(t *testing.T, properties map[string]string, args ...string) []byte {
	t.Helper()
	encoded, err := json.Marshal(properties)
	must(t, err)
	return output(t, python(t, append([]string{"read_table.py", string(encoded)}, args...)...))
}

// eachReader runs check with each peer's reader of the embedded catalog in dir.
func eachReader(t *testing.T, dir string, check func(t *testing.T, read func(args ...string) []byte)) {
	t.Run("pyiceberg", func(t *testing.T) {
		check(t, func(args ...string) []byte {
			return pyiceberg(t, embedded(dir), args...)
		})
	})
	t.Run("java", func(t *testing.T) {
		check(t, func(args ...string) []byte {
			return output(t, java(t, append([]string{"java/ReadTable.java", dir}, args...)...))
		})
	})
}

// canonical sorts JSON objects and their keys, and leaves out top-level nulls.
func canonical(t *testing.T, text []byte) (rows []string) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	for decoder.UseNumber(); decoder.More(); {
		var row map[string]any
		must(t, decoder.Decode(&row))
		for key, value := range row {
			if value == nil {
				delete(row, key)
			}
		}
		encoded, err := json.Marshal(row)
		must(t, err)
		rows = append(rows, string(encoded))
	}
	slices.Sort(rows)
	return rows
}

func wantRows(t *testing.T, got []byte, want ...string) {
	t.Helper()
	if diff := cmp.Diff(canonical(t, []byte(strings.Join(want, "\n"))), canonical(t, got)); diff != "" {
		t.Errorf("rows (-want +got):\n%s", diff)
	}
}

func TestPeersReadADataTable(t *testing.T) {
	dir := t.TempDir()
	feed := icebergtest.NewFeed(t, icebergsink.Config{
		Catalog: icebergtest.Open(t, icebergtable.CatalogConfig{Dir: dir}), Tables: []string{"lake.all"}, Create: true, EvolveSchema: true,
		Layout: icebergsink.Layout{
			Schema: icebergtest.Fields(t, "n int!", "region string", "at timestamptz", "local timestamp", "day date", "clock time",
				"price decimal(5,2)", "huge decimal(38,10)", "ratio float", "yes boolean", "id uuid", "blob binary", "code fixed[2]",
				`tags {"type":"map","key-id":90,"key":"string","value-id":91,"value":"long","value-required":false}`,
				`home {"type":"struct","fields":[{"id":92,"name":"x","type":"long","required":true}]}`),
			PartitionBy: []string{"region", "day(at)"},
			Properties:  map[string]string{table.MinSnapshotsToKeepKey: "2", table.MaxSnapshotAgeMsKey: "1"},
		},
	})
	const odd = "a/b é:%"
	feed.Commit(`{"n":1,"region":"`+odd+`","at":"2024-02-29T01:02:03.000004+01:00","local":"1969-12-31T23:59:59.999999","day":"0001-01-01",
		"clock":"23:59:59.000001","price":-999.99,"huge":"1234567890123456789012345678.0123456789","ratio":0.5,"yes":false,
		"id":"f79c3e09-677c-4bbd-a479-3f349cb785e7","blob":"","code":"AP8=","tags":{"a":null,"b":2},"home":{"x":0}}`, `{"n":2,"region":""}`)
	feed.Commit(`{"n":3,"items":[{"sku":"a"},null]}`)
	feed.Commit(`{"n":1099511627776,"price":12345.6,"ratio":0.123456789,"items":[{"sku":"b","gift":true}],"k8s.io/name":"x","two words":{"é":1}}`)
	want := []string{
		`{"n":1,"region":"` + odd + `","at":1709164923000004,"local":-1,"day":"0001-01-01","clock":86399000001,"price":"-999.99",
		"huge":"1234567890123456789012345678.0123456789","ratio":0.5,"yes":false,"id":"f79c3e09-677c-4bbd-a479-3f349cb785e7",
		"blob":"","code":"00ff","tags":{"a":null,"b":2},"home":{"x":0}}`,
		`{"n":2,"region":""}`,
		`{"n":3,"items":[{"sku":"a","gift":null},null]}`,
		`{"n":1099511627776,"price":"12345.60","ratio":0.123456789,"items":[{"sku":"b","gift":true}],"k8s.io/name":"x","two words":{"é":1}}`,
	}
	for n := 10; n < 35; n++ { // Enough commits to merge manifests and expire snapshots.
		// pyiceberg reads a null list of structs as an empty one, whoever wrote it, so these have none.
		want = append(want, fmt.Sprintf(`{"n":%d,"items":[]}`, n))
		feed.Commit(want[len(want)-1])
	}
	eachReader(t, dir, func(t *testing.T, read func(...string) []byte) {
		wantRows(t, read("lake.all"), want...)
		wantRows(t, read("lake.all", "region", odd), want[0])
	})
}

func TestPeersReadATableOfFormatVersion3(t *testing.T) {
	dir := t.TempDir()
	feed := icebergtest.NewFeed(t, icebergsink.Config{
		Catalog: icebergtest.Open(t, icebergtable.CatalogConfig{Dir: dir}), Tables: []string{"lake.new"}, Create: true,
		Layout: icebergsink.Layout{PartitionBy: []string{"k"}, Properties: map[string]string{"format-version": "3"}},
	})
	feed.Commit(`{"k":""}`, `{"k":"a"}`)
	feed.Commit(`{"k":"a"}`, `{"k":"b"}`)
	eachReader(t, dir, func(t *testing.T, read func(...string) []byte) {
		wantRows(t, read("lake.new", "k", "a"), `{"k":"a"}`, `{"k":"a"}`)
	})
}

func sampleLetters() []handlers.Letter {
	first := handlers.Letter{
		ID: "one", Group: "app.in", Stream: "in", Node: "in", Stage: handlers.StageDeserialize, Part: handlers.PartValue, Class: handlers.ClassBadRecord,
		MessageType: "N/A", ErrorType: "malformed", ErrorMessage: "cut \xff", ErrorChain: []string{"outer"}, Attempts: 1, FailedAt: time.UnixMicro(5),
		Record: record.Record{Topic: "in", Partition: 3, Offset: 1 << 40, Timestamp: time.UnixMilli(7), Key: []byte{}, Value: []byte{0, 0xff},
			Headers: record.NewHeaders(record.Text("h", "1"), record.Header{Key: "h"}, record.Text("\xff", ""))},
	}
	second := first
	second.ID, second.Record.Key, second.Record.Value, second.Record.Headers = "two", nil, nil, record.Headers{}
	return []handlers.Letter{first, second}
}

func sampleRows() []string {
	const shared = `"failed_at":5,"consumer_group":"app.in","stream":"in","node":"in","stage":"deserialize","part":"value","class":"bad_record",
		"error_type":"malformed","error_message":"cut \ufffd","error_chain":["outer"],"trimmed":false,"attempts":1,"redrives":0,"message_type":"N/A",
		"topic":"in","partition":3,"offset":1099511627776,"timestamp":7000,"timestamp_ms":7`
	return []string{
		`{"id":"one","sequence":1,` + shared + `,"key":"","value":"00ff","headers":[{"key":"h","value":"31","raw_key":null},
		{"key":"h","value":null,"raw_key":null},{"key":"\ufffd","value":"","raw_key":"ff"}]}`,
		`{"id":"two","sequence":2,` + shared + `,"headers":[]}`,
	}
}

func writeLetters(t *testing.T, c icebergtable.Catalog) {
	t.Helper()
	writer, err := icebergtable.New(icebergtable.Config{Catalog: c}).Open(t.Context(), handlers.SinkEnv{App: "app"})
	must(t, err)
	for range 2 {
		must(t, writer.Write(t.Context(), sampleLetters()))
	}
	must(t, writer.Close())
}

func TestPeersReadADeadLetterTable(t *testing.T) {
	dir := t.TempDir()
	writeLetters(t, icebergtest.Open(t, icebergtable.CatalogConfig{Dir: dir}))
	eachReader(t, dir, func(t *testing.T, read func(...string) []byte) {
		wantRows(t, read("app.dead_letters"), sampleRows()...)
	})
}

func TestSinkSharesATableThatPyicebergOwns(t *testing.T) {
	dir := t.TempDir()
	const open = `
import sys, pyarrow as pa
from pyiceberg.catalog import load_catalog
catalog = load_catalog("spillway", type="sql", uri=f"sqlite:///{sys.argv[1]}/catalog.db", warehouse=f"file://{sys.argv[1]}")
rows = pa.table({"n": [1]})
`
	output(t, python(t, "-c", open+`catalog.create_namespace("lake"); catalog.create_table("lake.theirs", rows.schema).append(rows)`, dir))
	config := icebergsink.Config{Catalog: icebergtest.Open(t, icebergtable.CatalogConfig{Dir: dir}), Tables: []string{"lake.theirs"}, EvolveSchema: true}
	icebergtest.NewFeed(t, config).Commit(`{"n":2,"s":"new"}`)
	output(t, python(t, "-c", open+`catalog.load_table("lake.theirs").append(rows)`, dir))
	icebergtest.NewFeed(t, config).Commit(`{"n":2,"s":"new"}`, `{"n":3}`)
	wantRows(t, pyiceberg(t, embedded(dir), "lake.theirs"),
		`{"n":1}`, `{"n":1}`, `{"n":2,"s":"new"}`, `{"n":3}`)
}
