package ingest

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/manager/config"
	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// CheckTable reports a mistake in a table's name or catalog, with its line. It does no I/O.
func CheckTable(t *config.Table) error {
	catalog, err := icebergtable.NewCatalog(icebergtable.CatalogConfig(t.Catalog))
	if err != nil {
		return fmt.Errorf("%s: %w", t.Where, err)
	}
	sink := icebergtable.New(icebergtable.Config{Catalog: catalog, Table: t.Name})
	if err = sink.(interface{ Validate() error }).Validate(); err != nil {
		err = fmt.Errorf("%s: %w", t.NameWhere, err)
	}
	return errors.Join(err, catalog.Close())
}

// readTable polls a dead-letter table. Every replica does; a letter that two of them read is stored once.
func (in *Ingester) readTable(ctx context.Context, w *config.Workflow) {
	source := Source{Workflow: w.Name, Kind: "table", Name: w.Table.Name}
	catalog, err := icebergtable.NewCatalog(icebergtable.CatalogConfig(w.Table.Catalog))
	if err != nil {
		in.report(source, Failed, err.Error())
		return
	}
	defer func() { _ = catalog.Close() }() // It was only read.
	in.report(source, Starting, "")
	for more := true; more; more = pause(ctx, w.Table.Every) {
		switch err := in.catchUp(ctx, w, catalog); {
		case err == nil || ctx.Err() != nil:
			in.report(source, Running, "")
		case handlers.ClassOf(err) == handlers.ClassFatal:
			in.report(source, Failed, err.Error())
		default:
			in.report(source, Waiting, err.Error())
		}
	}
}

func (in *Ingester) catchUp(ctx context.Context, w *config.Workflow, catalog icebergtable.Catalog) error {
	c := w.Table.Catalog
	setting := "table.cursor." + strconv.FormatInt(letter.Hash(c.Dir, c.Name, c.Warehouse, w.Table.Name), 36)
	cursor, err := in.Store.Setting(ctx, setting)
	if err != nil {
		return err
	}
	out := &writer{sink: sink{in, w}}
	for page, err := range icebergtable.Read(ctx, catalog, w.Table.Name, icebergtable.Cursor(cursor)) {
		if err != nil {
			return err
		}
		for _, l := range page.Letters {
			r := deadletter.ToRecord(l)
			r.Topic, r.Partition, r.Offset = w.Table.Name, -1, -1
			out.batch = append(out.batch, read{r, l.ID})
		}
		// The cursor follows the letters. A crash between the two only has them read again.
		if err := out.Flush(ctx); err != nil {
			return err
		}
		if err := in.Store.SetSetting(ctx, setting, string(page.Next)); err != nil {
			return err
		}
	}
	return nil
}
