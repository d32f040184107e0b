// Package iceberg creates, evolves and appends to Iceberg tables, for the table sink and the dead-letter table.
//
// It must never append without checking, in the same commit, that the table is still as its caller
// saw it; never delete a file that a commit might refer to; and never expire another owner's snapshots.
package iceberg

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

// Catalog is the part of catalog.Catalog that is used here.
type Catalog interface {
	table.CatalogIO
	CreateTable(context.Context, table.Identifier, *iceberg.Schema, ...catalog.CreateTableOpt) (*table.Table, error)
	CheckNamespaceExists(context.Context, table.Identifier) (bool, error)
	CreateNamespace(context.Context, table.Identifier, iceberg.Properties) error
	ListTables(context.Context, table.Identifier) iter.Seq2[table.Identifier, error]
}

// forCall returns the context for any call to a catalog. One that never answers becomes an outage.
func forCall(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(durable(ctx), time.Minute)
}

const maxNameLength = 200

// CheckName says why name is not namespace.table in letters that are safe in every catalog and path.
// The error never quotes name, which may have come from a record.
func CheckName(name string) error {
	if len(name) > maxNameLength {
		return fmt.Errorf("with its namespace it has %d bytes, and the limit is %d", len(name), maxNameLength)
	}
	for part := range strings.SplitSeq(name, ".") {
		if part == "" {
			return errors.New("it, or a part of it between dots, is empty")
		}
		if SafeName(part) != part {
			return errors.New("only a-z, A-Z, 0-9, '_' and '-' are allowed, and '.' after a namespace")
		}
	}
	if !strings.Contains(name, ".") {
		return errors.New("it has no namespace; write it as namespace.table")
	}
	return nil
}

// SafeName replaces with '_' each character that may not be in one part of a name.
func SafeName(text string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, text)
}

// Table is a handle on one table, which need not exist yet. It is not safe for concurrent use.
type Table struct {
	Catalog Catalog
	// Name has passed CheckName.
	Name    string
	Options rows.Options
	// Logger may be nil.
	Logger *slog.Logger

	// Current is the table as last seen, and Schema its schema. They are nil until it is loaded or created.
	Current *table.Table
	Schema  *rows.Schema
	// Generation grows whenever rows encoded earlier have become unfit for the table.
	Generation int
}

func (t *Table) identifier() table.Identifier { return strings.Split(t.Name, ".") }

// Load reads the table from the catalog. If it is not there, the error matches ErrUnknownTable.
func (t *Table) Load(ctx context.Context) error {
	ctx, cancel := forCall(ctx)
	defer cancel()
	loaded, err := t.Catalog.LoadTable(ctx, t.identifier())
	switch {
	case fromGateway(err):
		return Trouble("loading a table", err)
	case errors.Is(err, catalog.ErrNoSuchTable), errors.Is(err, catalog.ErrNoSuchNamespace):
		return handlers.BadRecord(fmt.Errorf("%w: %s", ErrUnknownTable, t.Name))
	case t.Current == nil && refused(err): // This catalog allows no such name.
		return Refusal(ErrIllegalTable, t.Name, err)
	case err != nil:
		return Trouble("loading a table", err)
	}
	t.adopt(loaded)
	return nil
}

func (t *Table) adopt(next *table.Table) {
	last := t.Current
	t.Current = next
	same := last != nil && last.Metadata().TableUUID() == next.Metadata().TableUUID()
	if same && last.Schema().ID == next.Schema().ID {
		return
	}
	schema := rows.NewSchema(next.Schema(), t.Options)
	if last != nil && (!same || !schema.Holds(t.Schema)) {
		t.Generation++
	}
	t.Schema = schema
}

// Check says why no row could be written to the loaded table.
func (t *Table) Check() error {
	if format := t.Current.Properties().Get(table.WriteFormatDefaultKey, "parquet"); !strings.EqualFold(format, "parquet") {
		return fmt.Errorf("its %s is %q, and only parquet can be written", table.WriteFormatDefaultKey, format)
	}
	spec := t.Current.Spec()
	for _, field := range spec.Fields() {
		if _, unknown := field.Transform.(iceberg.UnknownTransform); unknown {
			return fmt.Errorf("it is partitioned by the unknown transform %q", field.Transform)
		}
	}
	return t.Schema.Check()
}

// reload is Load for a table that was there before, whose absence is no record's fault.
func (t *Table) reload(ctx context.Context) error {
	err := t.Load(ctx)
	if errors.Is(err, ErrUnknownTable) {
		return handlers.Outage(&explained{errinfo.Plain(fmt.Errorf("%w: it was dropped or renamed while in use", ErrUnknownTable)), errors.New(t.Name)})
	}
	return err
}
