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
		if release(); errors.Is(err, rest.ErrBadRequest) {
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
	if c.opened, c.closed = nil, true; opened == nil {
		return nil
	}
	defer c.release()
	return closeCatalog(opened)
}

// LoadTable is catalog.Catalog's.
func (c *Connection) LoadTable(ctx context.Context, id table.Identifier) (*table.Table, error) {
	opened, err := c.Open(ctx)
	if err != nil {
		return nil, err
	}
	return opened.LoadTable(ctx, id)
}

// CommitTable is catalog.Catalog's.
func (c *Connection) CommitTable(ctx context.Context, id table.Identifier, requirements []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	opened, err := c.Open(ctx)
	if err != nil {
		return nil, "", err
	}
	return opened.CommitTable(ctx, id, requirements, updates)
}

// CreateTable is catalog.Catalog's.
func (c *Connection) CreateTable(ctx context.Context, id table.Identifier, schema *iceberg.Schema, options ...catalog.CreateTableOpt) (*table.Table, error) {
	opened, err := c.Open(ctx)
	if err != nil {
		return nil, err
	}
	return opened.CreateTable(ctx, id, schema, options...)
}

// CheckNamespaceExists is catalog.Catalog's.
func (c *Connection) CheckNamespaceExists(ctx context.Context, id table.Identifier) (bool, error) {
	opened, err := c.Open(ctx)
	if err != nil {
		return false, err
	}
	return opened.CheckNamespaceExists(ctx, id)
}

// CreateNamespace is catalog.Catalog's.
func (c *Connection) CreateNamespace(ctx context.Context, id table.Identifier, properties iceberg.Properties) error {
	opened, err := c.Open(ctx)
	if err != nil {
		return err
	}
	return opened.CreateNamespace(ctx, id, properties)
}

// ListTables is catalog.Catalog's.
func (c *Connection) ListTables(ctx context.Context, namespace table.Identifier) iter.Seq2[table.Identifier, error] {
	opened, err := c.Open(ctx)
	if err != nil {
		return func(yield func(table.Identifier, error) bool) { yield(nil, err) }
	}
	return opened.ListTables(ctx, namespace)
}
