package iceberg

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

const (
	// CreatedByKey is the property that marks a table as Spillway's. It names the consumer group.
	CreatedByKey = "spillway.created-by"
	// LettersKey is the property that marks a dead-letter table. It holds the schema's version, or "custom".
	LettersKey = "spillway.dead-letters"
)

// Infer returns the layout with a schema that fits doc.
func (t *Table) Infer(layout Layout, doc *rows.Document) (Layout, error) {
	schema, err := rows.NewSchema(iceberg.NewSchema(0), t.Options).Evolve(doc, rows.Growth{Times: layout.times()})
	if err == nil {
		_, err = rows.NewSchema(schema, t.Options).Encode(doc, nil)
	}
	if err != nil {
		return layout, Refusal(ErrTableCreation, t.Name, err)
	}
	layout.Schema = schema
	return layout, nil
}

// Create creates the table for a consumer group, or loads it if another writer was first.
// With namespace set, it creates a missing namespace too.
func (t *Table) Create(ctx context.Context, layout Layout, group string, namespace bool) error {
	properties := upkeep()
	maps.Copy(properties, layout.Properties)
	properties[CreatedByKey] = group
	schema, spec, err := layout.draft(properties)
	if err != nil {
		return Refusal(ErrTableCreation, t.Name, err)
	}
	call, cancel := forCall(ctx)
	defer cancel()
	id := t.identifier()
	if err := t.needNamespace(call, catalog.NamespaceFromIdent(id), namespace); err != nil {
		return failedChange(ErrTableCreation, t.Name, "creating a namespace", err)
	}
	created, err := t.Catalog.CreateTable(call, id, schema, catalog.WithPartitionSpec(&spec), catalog.WithProperties(properties))
	if err == nil {
		t.adopt(created)
		return nil
	}
	if t.Load(ctx) == nil { // A rival was first, or only the reply was lost.
		return nil
	}
	return failedChange(ErrTableCreation, t.Name, "creating a table", err)
}

// needNamespace goes before CreateTable, which in some catalogs leaves files in a missing namespace's place.
func (t *Table) needNamespace(ctx context.Context, id table.Identifier, create bool) error {
	exists, err := t.Catalog.CheckNamespaceExists(ctx, id)
	if exists || denied(err) { // Creating a table can be allowed where looking at its namespace is not.
		return nil
	} else if err != nil {
		return err
	}
	failed := catalog.ErrNoSuchNamespace
	if create {
		// Catalogs differ on whether parents are needed, and on how they report a race.
		// So a failure counts only if the namespace is still missing afterwards.
		for level := range id {
			failed = t.Catalog.CreateNamespace(ctx, id[:level+1], nil)
		}
		if exists, _ := t.Catalog.CheckNamespaceExists(ctx, id); exists {
			return nil
		}
	}
	return failed
}

// Full reports whether group has created limit tables in the namespace of t. The count is the
// catalog's, so it holds across restarts and instances. A REST catalog that offers no listing gives
// an empty one, so then the count is made: those that the caller knows it has created.
func (t *Table) Full(ctx context.Context, group string, limit, made int) (bool, error) {
	call, cancel := forCall(ctx)
	defer cancel()
	var listed []table.Identifier
	for id, err := range t.Catalog.ListTables(call, catalog.NamespaceFromIdent(t.identifier())) {
		if errors.Is(err, catalog.ErrNoSuchNamespace) && !fromGateway(err) {
			return false, nil
		} else if err != nil {
			return false, Trouble("listing tables", err)
		}
		listed = append(listed, id)
	}
	if len(listed) == 0 {
		return made >= limit, nil
	}
	for i := 0; limit > 0 && len(listed)-i >= limit; i++ {
		other := Table{Catalog: t.Catalog, Name: strings.Join(listed[i], ".")}
		if other.Name == t.Name {
			return false, nil // A rival has just created it.
		}
		// A table that is gone, or that this group may not read, is not one of its own.
		if err := other.Load(ctx); handlers.ClassOf(err) == handlers.ClassOutage {
			return false, err
		} else if err == nil && other.Current.Properties()[CreatedByKey] == group && other.Current.Properties()[LettersKey] == "" {
			limit--
		}
	}
	return limit <= 0, nil
}
