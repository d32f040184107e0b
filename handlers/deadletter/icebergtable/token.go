package icebergtable

import (
	"context"

	"github.com/apache/iceberg-go/catalog"

	tables "github.com/spillway-streams/spillway/internal/iceberg"
)

// call makes one call to the catalog. If an OAuth token is refused, it connects anew and tries once
// more: a catalog that restarts can forget a token that has not expired, and iceberg-go would keep using it.
func (c *Connection) call(ctx context.Context, do func(catalog.Catalog) error) error {
	opened, err := c.Open(ctx)
	if err != nil {
		return err
	}
	if err = do(opened); !tables.TokenRefused(err) || c.properties["credential"] == "" {
		return err
	}
	select {
	case c.lock <- struct{}{}:
		if c.opened == opened {
			c.opened = nil // It is not closed, since other calls may still be using it.
		}
		<-c.lock
	case <-ctx.Done():
		return ctx.Err()
	}
	if opened, err = c.Open(ctx); err != nil {
		return err
	}
	return do(opened)
}
