package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spillway-streams/spillway/examples/internal/stage"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/record"
)

// samples has five good events, and one that fails in each of six ways.
func samples() []record.Record {
	var records []record.Record
	for _, sample := range [][2]string{
		{"u1", `{"kind":"orders","total":19.99,"at":"2026-01-05T09:30:00.000001Z"}`},
		{"u1", `{"kind":"clicks","page":"/","tags":["new"]}`},
		{"u2", "{\"kind\":\"orders\",\"tot\xff\x00"},                             // It is not JSON.
		{"", `{"kind":"clicks","page":"/cart"}`},                                 // The map function wants a key.
		{"u2", `{"page":"/help"}`},                                               // It names no table.
		{"u2", `{"kind":"refunds","total":5}`},                                   // A third table is over MaxTables.
		{"u3", `{"kind":"orders","total":19.999,"at":"2026-01-05T10:00:00Z"}`},   // It would be rounded.
		{"u3", `{"kind":"clicks","page":"/","experiment":{}}`},                   // No column can hold an empty object.
		{"u3", `{"kind":"clicks","page":"/","device":{"os":"ios","width":390}}`}, // The table gains a column.
		{"u3", `{"kind":"orders","total":"250","at":"2026-01-06T11:00:00+01:00","items":[{"sku":"A1","count":2}]}`},
		{"u2", `{"kind":"clicks","page":"/cart"}`},
	} {
		r := record.Record{Topic: topic, Value: []byte(sample[1]), Timestamp: time.Date(2026, 1, 6, 12, 0, len(records), 0, time.UTC)}
		if sample[0] != "" {
			r.Key = []byte(sample[0])
		}
		r.Headers = record.NewHeaders(record.Text("via", "web"), record.Header{Key: "trace"}, record.Text("via", "gateway"))
		records = append(records, r)
	}
	return records
}

func demo(ctx context.Context, dir string, out io.Writer) (err error) {
	catalog, err := icebergtable.NewCatalog(icebergtable.CatalogConfig{Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, catalog.Close()) }()
	// An app would wait for a catalog that does not open. A demo should say so at once.
	if _, err := catalog.Open(ctx); err != nil {
		return err
	}
	topo, config, err := build(catalog)
	if err != nil {
		return err
	}
	play := stage.Play{Topology: topo, Config: config, Topics: []stage.Topic{{Name: topic, Partitions: 1}}, Records: samples()}
	if err := stage.Run(ctx, out, play); err != nil {
		return err
	}

	var text strings.Builder
	if err := errors.Join(listTables(ctx, catalog, &text), listLetters(ctx, catalog, &text)); err != nil {
		return err
	}
	fmt.Fprintf(&text, "The SQL catalog \"spillway\" is in %s\n", filepath.Join(dir, "catalog.db"))
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err = io.WriteString(aligned, text.String())
	return errors.Join(err, aligned.Flush())
}

func listTables(ctx context.Context, catalog icebergtable.Catalog, text *strings.Builder) error {
	text.WriteString("Tables\n\nNAME\tROWS\tCOLUMNS\n")
	for id, err := range catalog.ListTables(ctx, []string{app}) {
		if err != nil {
			return err
		}
		table, err := catalog.LoadTable(ctx, id)
		if err != nil {
			return err
		}
		rows, columns := "0", []string{}
		if snapshot := table.CurrentSnapshot(); snapshot != nil && snapshot.Summary != nil {
			rows = snapshot.Summary.Properties["total-records"]
		}
		for _, field := range table.Schema().Fields() {
			columns = append(columns, field.Name)
		}
		if len(columns) > 8 {
			columns = append(columns[:7], "...")
		}
		fmt.Fprintf(text, "%s\t%s\t%s\n", names.Label(strings.Join(id, ".")), names.Label(rows), names.Label(strings.Join(columns, ", ")))
	}
	return nil
}

func listLetters(ctx context.Context, catalog icebergtable.Catalog, text *strings.Builder) error {
	text.WriteString("\nDead letters\n\nORIGIN\tSTAGE\tERROR TYPE\tERROR\n")
	for page, err := range icebergtable.Read(ctx, catalog, app+".dead_letters", "") {
		if err != nil {
			return err
		}
		for _, l := range page.Letters {
			fmt.Fprintf(text, "%s\t%s\t%s\t%s\n", l.Record.Origin(), l.Stage, l.ErrorType, names.Label(l.ErrorMessage))
		}
	}
	text.WriteString("\n")
	return nil
}
