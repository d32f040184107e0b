package icebergtable

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	sqlcatalog "github.com/apache/iceberg-go/catalog/sql"
	"github.com/apache/iceberg-go/table"
	_ "modernc.org/sqlite" // The embedded catalog's driver.

	tables "github.com/spillway-streams/spillway/internal/iceberg"
)

// Catalog is the part of iceberg-go's catalog.Catalog that Spillway uses. Each of that library's
// catalogs is one, and so is a [Connection]. It gains no methods, so a wrapper of your own stays one.
type Catalog interface {
	LoadTable(context.Context, table.Identifier) (*table.Table, error)
	CommitTable(context.Context, table.Identifier, []table.Requirement, []table.Update) (table.Metadata, string, error)
	CreateTable(context.Context, table.Identifier, *iceberg.Schema, ...catalog.CreateTableOpt) (*table.Table, error)
	CheckNamespaceExists(context.Context, table.Identifier) (bool, error)
	CreateNamespace(context.Context, table.Identifier, iceberg.Properties) error
	ListTables(context.Context, table.Identifier) iter.Seq2[table.Identifier, error]
}

// CatalogConfig describes a catalog. Set either Dir or Type.
type CatalogConfig struct {
	// Dir is the directory of an embedded catalog: SQLite in Dir/catalog.db, and tables under
	// Dir/warehouse. It is created if it is missing.
	Dir string `json:"dir,omitempty" yaml:"dir"`
	// Type is "rest", "sql", or another type whose iceberg-go package the program imports.
	Type string `json:"type,omitempty" yaml:"type"`
	// URI is a REST catalog's address, or a SQL catalog's data source name.
	URI string `json:"uri,omitempty" yaml:"uri"`
	// Name is the catalog's name. Readers of a SQL catalog must use the same. Empty means "spillway".
	Name string `json:"name,omitempty" yaml:"name"`
	// Warehouse is where new tables go, such as s3://bucket/path, or a REST catalog's name for that place.
	Warehouse string `json:"warehouse,omitempty" yaml:"warehouse"`
	// Properties are iceberg-go's, such as token, credential, sql.driver, s3.endpoint and s3.access-key-id.
	Properties map[string]string `json:"properties,omitempty" yaml:"properties"`
}

// NewCatalog checks config, and does no I/O. Close the result once the app has stopped.
func NewCatalog(config CatalogConfig) (*Connection, error) {
	c := &Connection{name: cmp.Or(config.Name, "spillway"), properties: iceberg.Properties{}, lock: make(chan struct{}, 1)}
	maps.Copy(c.properties, config.Properties)
	for key, value := range map[string]string{"type": strings.ToLower(config.Type), "uri": config.URI, "warehouse": config.Warehouse} {
		if value != "" {
			c.properties[key] = value
		}
	}
	if config.Dir != "" {
		if err := c.embed(config.Dir); err != nil {
			return nil, tables.Misconfigured(err)
		}
	}
	if err := checkProperties(c.properties); err != nil {
		return nil, tables.Misconfigured(err)
	}
	return c, nil
}

func (c *Connection) embed(dir string) (err error) {
	if c.properties["type"] != "" || c.properties["uri"] != "" {
		return errors.New("a catalog has either a dir, or a type and a uri")
	}
	if c.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	base := &url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(c.dir), "/")}
	if c.properties["warehouse"] == "" {
		if base.EscapedPath() != base.Path {
			return fmt.Errorf("other Iceberg readers could not open tables under %q; use a path with no spaces, accents or other characters that a URL escapes", c.dir)
		}
		c.properties["warehouse"] = base.JoinPath("warehouse").String()
	}
	c.properties["type"], c.properties[sqlcatalog.DriverKey], c.properties[sqlcatalog.DialectKey] = "sql", "sqlite", "sqlite"
	c.properties["uri"] = base.JoinPath("catalog.db").String() +
		"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"
	return nil
}

// checkProperties never quotes the URI, which can hold a password.
func checkProperties(p iceberg.Properties) error {
	switch types := catalog.GetRegisteredCatalogs(); {
	case p["type"] == "":
		return errors.New("a catalog needs a dir or a type")
	case !slices.Contains(types, p["type"]):
		slices.Sort(types)
		return fmt.Errorf("the catalog type %q is not one of %s; another type needs its iceberg-go package imported", p["type"], strings.Join(types, ", "))
	case p["type"] == "rest":
		if address, err := url.Parse(p["uri"]); err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
			return errors.New("a rest catalog needs a uri that starts with http:// or https://")
		}
	case p["type"] == "sql":
		dialects := []string{"sqlite", "postgres", "mysql", "mssql", "oracle"}
		if p["uri"] == "" || !slices.Contains(dialects, strings.ToLower(p[sqlcatalog.DialectKey])) {
			return fmt.Errorf("a sql catalog needs a uri, and the property sql.dialect: one of %s", strings.Join(dialects, ", "))
		}
		if !slices.Contains(sql.Drivers(), p[sqlcatalog.DriverKey]) {
			return fmt.Errorf("a sql catalog needs the property sql.driver: one of %s, or another that the program imports", strings.Join(sql.Drivers(), ", "))
		}
	}
	if (p["s3.access-key-id"] == "") != (p["s3.secret-access-key"] == "") {
		return errors.New("s3.access-key-id and s3.secret-access-key must be set together")
	}
	return nil
}
