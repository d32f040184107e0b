package icebergsink_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func TestOnlyTheCatalogsOwnAnswerBlamesARecord(t *testing.T) {
	for _, c := range []struct {
		status       int
		body, config string
		class        handlers.Class
		kind         error
	}{
		{404, `{"error":{"message":"no","type":"NoSuchTableException","code":404}}`, "", handlers.ClassBadRecord, icebergsink.ErrUnknownTable},
		{400, `{"error":{"message":"no","type":"BadRequestException","code":400}}`, "", handlers.ClassBadRecord, icebergsink.ErrIllegalRoute},
		{404, "<html>default backend SECRET</html>", "", handlers.ClassOutage, icebergsink.ErrUnavailable},
		{404, `{"message":"no route matched"}`, "", handlers.ClassOutage, icebergsink.ErrUnavailable},
		{404, "", "", handlers.ClassOutage, icebergsink.ErrUnavailable},
		{400, "", "", handlers.ClassOutage, icebergsink.ErrUnavailable},
		{401, "Jwt is missing", "", handlers.ClassFatal, handlers.ErrUnauthorized},
		{403, "<html>SECRET</html>", "", handlers.ClassFatal, handlers.ErrUnauthorized},
		{500, "", `,"endpoints":["GET /v1/{prefix}/namespaces"]`, handlers.ClassFatal, icebergsink.ErrMisconfigured},
	} {
		t.Run(fmt.Sprint(c.status, " ", c.body), func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/v1/config" {
					_, _ = fmt.Fprintf(w, `{"defaults":{},"overrides":{}%s}`, c.config)
					return
				}
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			}))
			defer server.Close()
			catalog := icebergtest.Open(t, icebergtable.CatalogConfig{Type: "rest", URI: server.URL})
			f := open(t, icebergsink.Config{Catalog: catalog, Namespace: "lake", RouteField: "to"})
			wantError(t, f.try(`{"to":"events"}`), c.class, c.kind, "")
		})
	}
}

func TestAMissingBucketIsNoOutage(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, "<Error><Code>NoSuchBucket</Code><Message>no</Message></Error>")
	}))
	defer server.Close()
	catalog := icebergtest.Open(t, icebergtable.CatalogConfig{Dir: t.TempDir(), Warehouse: "s3://typo/lake", Properties: map[string]string{
		"s3.endpoint": server.URL, "s3.region": "us-east-1", "s3.access-key-id": "key", "s3.secret-access-key": "SECRET",
	}})
	wantError(t, open(t, creating(catalog)).try(`{"n":1}`), handlers.ClassFatal, icebergsink.ErrMisconfigured, "NoSuchBucket")
}

// unlisted is a catalog as iceberg-go shows one that offers no listing of tables.
type unlisted struct{ icebergtable.Catalog }

func (unlisted) ListTables(context.Context, table.Identifier) iter.Seq2[table.Identifier, error] {
	return func(func(table.Identifier, error) bool) {}
}

func TestMaxTablesHoldsInACatalogThatListsNothing(t *testing.T) {
	f := open(t, icebergsink.Config{Catalog: unlisted{icebergtest.Catalog(t)}, Namespace: "lake", RouteField: "to", Create: true, MaxTables: 2})
	f.add(`{"to":"a"}`, `{"to":"b"}`).refuses(`{"to":"c"}`, icebergsink.ErrTableCreation, "MaxTables")
}
