package iceberg

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

// Evolve changes the table's schema until it holds doc. A record that would be refused anyway changes nothing.
func (t *Table) Evolve(ctx context.Context, layout Layout, doc *rows.Document) error {
	// Most refusals need no word from the catalog.
	if schema, err := t.grown(layout, doc); schema == nil {
		return err
	}
	return t.change(ctx, ErrSchemaEvolution, "evolving a schema", func() ([]table.Update, []table.Requirement, error) {
		schema, err := t.grown(layout, doc)
		if schema == nil {
			return nil, nil, err
		}
		for id := range t.Current.Schemas() {
			schema.ID = max(schema.ID, id+1)
		}
		return []table.Update{table.NewAddSchemaUpdate(schema), table.NewSetCurrentSchemaUpdate(-1)},
			[]table.Requirement{
				table.AssertCurrentSchemaID(t.Current.Schema().ID),
				table.AssertLastAssignedFieldID(t.Current.Metadata().LastColumnID()),
			}, nil
	})
}

// grown returns the schema that doc needs, or nil if the table has it.
func (t *Table) grown(layout Layout, doc *rows.Document) (*iceberg.Schema, error) {
	row, unfit := t.Schema.Encode(doc, nil)
	if unfit == nil && !row.Partial {
		return nil, nil
	}
	metadata := t.Current.Metadata()
	growth := rows.Growth{LastID: metadata.LastColumnID(), Times: layout.times()}
	for _, spec := range metadata.PartitionSpecs() {
		for _, field := range spec.Fields() {
			growth.Pinned = append(growth.Pinned, field.SourceID())
			if _, isColumn := t.Current.Schema().FindFieldByName(field.Name); !isColumn {
				growth.Taken = append(growth.Taken, field.Name)
			}
		}
	}
	schema, err := t.Schema.Evolve(doc, growth)
	if unfit == nil && (err != nil || schema.Equals(t.Current.Schema())) {
		return nil, nil // Only fields at their defaults lack columns, and none can be added.
	}
	if err != nil {
		return nil, Refusal(ErrSchemaEvolution, t.Name, err)
	}
	if _, err := rows.NewSchema(schema, t.Options).Encode(doc, nil); err != nil {
		return nil, Refusal(ErrConversion, t.Name, err)
	}
	return schema, nil
}

// Repartition gives the table the layout's partitioning, for the files that are written from now on.
func (t *Table) Repartition(ctx context.Context, layout Layout) error {
	plan := func() ([]table.Update, []table.Requirement, error) {
		updates, requirements, err := t.respec(layout)
		if err != nil {
			err = Refusal(ErrPartitionEvolution, t.Name, err)
		}
		return updates, requirements, err
	}
	if updates, _, err := plan(); len(updates) == 0 {
		return err
	}
	return t.change(ctx, ErrPartitionEvolution, "evolving a partition spec", plan)
}

func (t *Table) respec(layout Layout) ([]table.Update, []table.Requirement, error) {
	schema, have := t.Current.Schema(), t.Current.Spec()
	want, err := layout.spec(schema)
	if err != nil {
		return nil, nil, err
	}
	lacks := func(spec iceberg.PartitionSpec, field iceberg.PartitionField) bool {
		return !slices.ContainsFunc(spec.FieldsBySourceID(field.SourceID()), func(other iceberg.PartitionField) bool {
			return other.Transform.Equals(field.Transform)
		})
	}
	update, changed := t.Current.NewTransaction().UpdateSpec(true), false
	for _, field := range have.Fields() {
		// Format version 1 keeps a removed field, as void.
		if _, void := field.Transform.(iceberg.VoidTransform); !void && lacks(want, field) {
			update, changed = update.RemoveField(field.Name), true
		}
	}
	for _, field := range want.Fields() {
		if lacks(have, field) {
			column, _ := schema.FindColumnName(field.SourceID())
			update, changed = update.AddField(column, field.Transform, field.Name), true
		}
	}
	if !changed {
		return nil, nil, nil
	}
	return update.BuildUpdates()
}

// change commits what plan asks for the table as it now stands, until plan asks for nothing.
func (t *Table) change(ctx context.Context, kind error, doing string, plan func() ([]table.Update, []table.Requirement, error)) error {
	var failed error
	var tried string
	for attempt := 0; ; attempt++ {
		if err := t.reload(ctx); err != nil {
			return err
		}
		updates, requirements, err := plan()
		if len(updates) == 0 {
			return err
		}
		if attempt > 0 && (attempt >= maxAttempts || !t.lostRace(failed, tried)) {
			if failed == nil {
				failed = errors.New("the catalog took the change, and does not show it")
			}
			return failedChange(kind, t.Name, doing, failed)
		}
		metadata := t.Current.Metadata()
		if _, err := table.UpdateTableMetadata(metadata, updates, ""); err != nil {
			return Refusal(kind, t.Name, err)
		}
		tried = t.Current.MetadataLocation()
		call, cancel := forCall(ctx)
		_, _, failed = t.Catalog.CommitTable(call, t.identifier(), append(requirements, table.AssertTableUUID(metadata.TableUUID())), updates)
		cancel()
		if failed != nil {
			pause(ctx, attempt)
		}
	}
}
