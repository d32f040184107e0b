// Package icebergtable stores dead letters in an Apache Iceberg table, where SQL can find them,
// and reads them back. It also opens catalogs, for this package and for icebergsink.
//
// It must never cut or drop a letter, store one id twice in a table, or expire a snapshot of a
// table that Spillway did not create.
//
// Importing it registers iceberg-go's file system for local paths anew, in order to sync the files
// that Spillway writes. Other callers get the library's own. To use another, register it in main.
package icebergtable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	tables "github.com/spillway-streams/spillway/internal/iceberg"
)

// Causes, for errors.Is. Package icebergsink exports the same values.
var (
	// ErrUnavailable means that the catalog or the storage failed. It is an outage.
	ErrUnavailable = tables.ErrUnavailable
	// ErrUnknownTable means that the catalog has no such table.
	ErrUnknownTable = tables.ErrUnknownTable
	// ErrMisconfigured means that the settings, or the table that they name, could hold no letter.
	ErrMisconfigured = tables.ErrMisconfigured
)

// Config describes a dead-letter table. Only Catalog is required.
type Config struct {
	Catalog Catalog
	// Table is namespace.table. Empty means <app>.dead_letters. It is created if it is missing.
	Table string
	// PartitionBy is used when the table is created; icebergsink.Layout has the syntax.
	// Nil means day(failed_at) with the default schema, and no partitions with your own.
	PartitionBy []string
	// Properties are set when the table is created.
	Properties map[string]string

	// Row gives the table a schema of your own. It returns a struct, a map or JSON, as icebergsink
	// takes them, and must not change the letter. Spillway fills in the string column letter_id.
	// If Row fails or panics, or its result does not fit, the letter goes to the Fallback table.
	Row func(handlers.Letter) (any, error)
	// Schema is that table's, less letter_id. It needs no field ids. Nil means that the table must exist.
	Schema *iceberg.Schema
	// Fallback has the default schema. Empty means <app>.dead_letters.
	Fallback string
}

// New returns a sink that commits each batch of letters as one snapshot. Streams and apps may share
// a table. For many tables, give deadletter.Route a sink for each.
func New(config Config) handlers.Sink {
	config.PartitionBy, config.Properties = slices.Clone(config.PartitionBy), maps.Clone(config.Properties)
	own := &sink{config: config, turn: make(chan struct{}, 1)}
	if config.Row == nil || own.Validate() != nil {
		return own
	}
	return deadletter.Fallback(own, New(Config{Catalog: config.Catalog, Table: config.Fallback}))
}

type sink struct {
	config Config
	// turn is held while committing, so that the streams of one app do not race each other.
	turn chan struct{}
}

// Validate lets processor.New report mistakes before anything starts.
func (s *sink) Validate() error {
	c := &s.config
	var mistakes []error
	if c.Catalog == nil {
		mistakes = append(mistakes, errors.New("icebergtable needs a Catalog"))
	}
	for _, name := range []string{c.Table, c.Fallback} {
		if err := tables.CheckName(name); name != "" && err != nil {
			mistakes = append(mistakes, fmt.Errorf("%q is no table name: %w", name, err))
		}
	}
	switch {
	case c.Row == nil && (c.Schema != nil || c.Fallback != ""):
		mistakes = append(mistakes, errors.New("icebergtable has a Schema or a Fallback, and no Row function"))
	case c.Row != nil && (c.Table == "" || c.Table == c.Fallback):
		mistakes = append(mistakes, errors.New("icebergtable has a Row function, so it needs a Table other than its Fallback"))
	default:
		mistakes = append(mistakes, s.layout().Check())
	}
	return tables.Misconfigured(errors.Join(mistakes...))
}

func (s *sink) layout() tables.Layout {
	c := &s.config
	layout := tables.Layout{Schema: c.Schema, PartitionBy: c.PartitionBy, Properties: map[string]string{}}
	if c.Row == nil {
		layout.Schema, layout.Properties = Schema(), defaultProperties()
		if c.PartitionBy == nil {
			layout.PartitionBy = []string{"day(failed_at)"}
		}
	} else if c.Schema != nil && !slices.ContainsFunc(c.Schema.Fields(), func(f iceberg.NestedField) bool { return f.Name == customID }) {
		id := iceberg.NestedField{ID: c.Schema.HighestFieldID() + 1, Name: customID, Type: iceberg.PrimitiveTypes.String, Required: true}
		layout.Schema = iceberg.NewSchema(0, append([]iceberg.NestedField{id}, c.Schema.Fields()...)...)
	}
	maps.Copy(layout.Properties, c.Properties)
	return layout
}

func (s *sink) Open(ctx context.Context, env handlers.SinkEnv) (handlers.SinkWriter, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	standard := tables.SafeName(env.App) + ".dead_letters"
	name := cmp.Or(s.config.Table, standard)
	if err := tables.CheckName(name); err != nil {
		return nil, tables.Misconfigured(fmt.Errorf("%q is no table name: %w; set icebergtable's Table or Fallback", name, err))
	}
	if s.config.Row != nil && name == cmp.Or(s.config.Fallback, standard) {
		return nil, tables.Misconfigured(fmt.Errorf("%s is the table for the letters that your schema refuses; choose another Table or Fallback", name))
	}
	w := &writer{sink: s, group: env.Group, table: &tables.Table{Catalog: s.config.Catalog, Name: name, Logger: env.Logger}}
	if err := w.prepare(ctx); err != nil {
		return nil, err
	}
	return w, nil
}
