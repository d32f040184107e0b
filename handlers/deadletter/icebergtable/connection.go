package icebergtable

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"syscall"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"

	tables "github.com/spillway-streams/spillway/internal/iceberg"
)

// Connection is a catalog that connects when it is first used, and again if that failed.
// So an app starts, and its other streams run, while the catalog is down. It is safe for concurrent use.
type Connection struct {
	name, dir  string
	properties iceberg.Properties

	// lock guards the fields below. It is a channel so that a wait for it can be cancelled.
	lock    chan struct{}
	opened  catalog.Catalog
	release context.CancelFunc
	closed  bool
}

// Open returns the whole of iceberg-go's catalog, connecting if need be. The Connection still owns it.
func (c *Connection) Open(ctx context.Context) (catalog.Catalog, error) {
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c.closed {
		return nil, tables.Misconfigured(errors.New("the catalog was closed while in use"))
	}
	if c.opened != nil {
		return c.opened, nil
	}
	if c.dir != "" {
		if err := os.MkdirAll(c.dir, 0o750); errors.Is(err, syscall.ENOTDIR) {
			return nil, tables.Misconfigured(err)
		} else if err != nil {
			return nil, tables.Trouble("creating the catalog's directory", err)
		}
	}
	// A REST catalog keeps this context to renew its token, so it must outlive the call.
	life, release := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, release)
	opened, err := catalog.Load(life, c.name, c.properties)
	if !stop() && err == nil {
		err = errors.Join(ctx.Err(), closeCatalog(opened))
	}
	if err != nil {
		release()
		if errors.Is(err, rest.ErrBadRequest) {
			return nil, fmt.Errorf("%w: %w", tables.Misconfigured(errors.New("the catalog refused the settings; check its warehouse")), err)
		}
		return nil, tables.Trouble("connecting to the catalog", err)
	}
	c.opened, c.release = opened, release
	return opened, nil
}

func closeCatalog(opened catalog.Catalog) error {
	if closer, ok := opened.(catalog.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Close releases the catalog's connections.
func (c *Connection) Close() error {
	c.lock <- struct{}{}
	defer func() { <-c.lock }()
	opened := c.opened
	c.opened, c.closed = nil, true
	if opened == nil {
		return nil
	}
	defer c.release()
	return closeCatalog(opened)
}

// LoadTable is catalog.Catalog's.
func (c *Connection) LoadTable(ctx context.Context, id table.Identifier) (loaded *table.Table, err error) {
	err = c.call(ctx, func(opened catalog.Catalog) (err error) {
		loaded, err = opened.LoadTable(ctx, id)
		return err
	})
	return loaded, err
}

// CommitTable is catalog.Catalog's.
func (c *Connection) CommitTable(ctx context.Context, id table.Identifier, requirements []table.Requirement, updates []table.Update) (metadata table.Metadata, location string, err error) {
	err = c.call(ctx, func(opened catalog.Catalog) (err error) {
		metadata, location, err = opened.CommitTable(ctx, id, requirements, updates)
		return err
	})
	return metadata, location, err
}

// CreateTable is catalog.Catalog's.
func (c *Connection) CreateTable(ctx context.Context, id table.Identifier, schema *iceberg.Schema, options ...catalog.CreateTableOpt) (created *table.Table, err error) {
	err = c.call(ctx, func(opened catalog.Catalog) (err error) {
		created, err = opened.CreateTable(ctx, id, schema, options...)
		return err
	})
	return created, err
}

// CheckNamespaceExists is catalog.Catalog's.
func (c *Connection) CheckNamespaceExists(ctx context.Context, id table.Identifier) (exists bool, err error) {
	err = c.call(ctx, func(opened catalog.Catalog) (err error) {
		exists, err = opened.CheckNamespaceExists(ctx, id)
		return err
	})
	return exists, err
}

// CreateNamespace is catalog.Catalog's.
func (c *Connection) CreateNamespace(ctx context.Context, id table.Identifier, properties iceberg.Properties) error {
	return c.call(ctx, func(opened catalog.Catalog) error { return opened.CreateNamespace(ctx, id, properties) })
}

// ListTables is catalog.Catalog's.
func (c *Connection) ListTables(ctx context.Context, namespace table.Identifier) iter.Seq2[table.Identifier, error] {
	return func(yield func(table.Identifier, error) bool) {
		var all []table.Identifier // A second try starts again, so nothing is yielded before the end.
		err := c.call(ctx, func(opened catalog.Catalog) error {
			all = nil
			for id, err := range opened.ListTables(ctx, namespace) {
				if err != nil {
					return err
				}
				all = append(all, id)
			}
			return nil
		})
		for _, id := range all {
			if !yield(id, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}
