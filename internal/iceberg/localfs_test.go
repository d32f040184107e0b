package iceberg

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	sqlcatalog "github.com/apache/iceberg-go/catalog/sql"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	_ "modernc.org/sqlite"

	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func syncs(ctx context.Context) bool {
	fs, _ := icebergio.LoadFS(ctx, nil, "file:///any")
	return fs == syncedFS{}
}

// witness notes, for each call that writes metadata, whether the catalog gets a file system that syncs.
type witness struct {
	Catalog
	synced []bool
}

func (w *witness) CreateTable(ctx context.Context, id table.Identifier, schema *iceberg.Schema, options ...catalog.CreateTableOpt) (*table.Table, error) {
	w.synced = append(w.synced, syncs(ctx))
	return w.Catalog.CreateTable(ctx, id, schema, options...)
}

func (w *witness) CommitTable(ctx context.Context, id table.Identifier, needs []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	w.synced = append(w.synced, syncs(ctx))
	return w.Catalog.CommitTable(ctx, id, needs, updates)
}

func TestOnlySpillwaysOwnFilesAreSynced(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	if fs, err := icebergio.LoadFS(ctx, nil, dir); err != nil || fs != (icebergio.LocalFS{}) {
		t.Errorf("another caller got %T, %v", fs, err)
	}

	db, err := sql.Open("sqlite", filepath.Join(dir, "catalog.db"))
	must(t, err)
	defer func() { must(t, db.Close()) }()
	inner, err := sqlcatalog.NewCatalog("test", db, sqlcatalog.SQLite, iceberg.Properties{"warehouse": "file://" + filepath.ToSlash(dir)})
	must(t, err)
	w := &witness{Catalog: inner}
	events := Table{Catalog: w, Name: "lake.events"}
	var doc rows.Document
	must(t, doc.Load(`{"a":1}`))
	layout, err := events.Infer(Layout{}, &doc)
	must(t, err)
	must(t, events.Create(ctx, layout, "group", true))
	must(t, doc.Load(`{"b":1}`))
	must(t, events.Evolve(ctx, layout, &doc))
	row, err := events.Schema.Encode(&doc, nil)
	must(t, err)
	must(t, events.Append(ctx, func() (Addition, error) { return Addition{Rows: []rows.Row{row}}, nil }))
	if len(w.synced) != 3 || !w.synced[0] || !w.synced[1] || !w.synced[2] {
		t.Errorf("creating, evolving and appending were synced: %v", w.synced)
	}
	data, err := track(ctx, events.Current)
	must(t, err)
	if data.WriteFileIO != (syncedFS{}) {
		t.Errorf("data files and manifests go through %T", data.WriteFileIO)
	}
}
