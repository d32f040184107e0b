package icebergtable_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/iceberg-go/catalog"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
)

var _ icebergtable.Catalog = catalog.Catalog(nil)

func TestCatalogMistakesQuoteNoSecret(t *testing.T) {
	for want, config := range map[string]icebergtable.CatalogConfig{
		"a dir or a type": {},
		"either a dir":    {Dir: "lake", URI: "SECRET"},
		"no spaces":       {Dir: "my lake"},
		"is not one of":   {Type: "rset"},
		"starts with":     {Type: "rest", URI: "user:SECRET@127.0.0.1"},
		"sql.dialect":     {Type: "sql", URI: "SECRET"},
		"sql.driver":      {Type: "SQL", URI: "SECRET", Properties: map[string]string{"sql.dialect": "postgres"}},
		"set together":    {Dir: "lake", Properties: map[string]string{"s3.secret-access-key": "SECRET"}},
	} {
		_, err := icebergtable.NewCatalog(config)
		if !errors.Is(err, icebergtable.ErrMisconfigured) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCatalogThatCanHoldNoTableFailsAtStart(t *testing.T) {
	sqlite := map[string]string{"sql.driver": "sqlite", "sql.dialect": "sqlite"}
	for _, config := range []icebergtable.CatalogConfig{
		{Type: "sql", URI: t.TempDir() + "/no-warehouse.db", Properties: sqlite},
		{Dir: t.TempDir(), Warehouse: "unheard-of://bucket"},
	} {
		_, err := icebergtable.New(icebergtable.Config{Catalog: icebergtest.Open(t, config)}).Open(t.Context(), env)
		if handlers.ClassOf(err) != handlers.ClassFatal || !errors.Is(err, icebergtable.ErrMisconfigured) {
			t.Errorf("got %v", err)
		}
	}
}

func TestUntrustedCertificateIsFatal(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, err := icebergtest.Open(t, icebergtable.CatalogConfig{Type: "rest", URI: server.URL}).Open(t.Context())
	if handlers.ClassOf(err) != handlers.ClassFatal || !strings.Contains(errinfo.SafeText(err), "not trusted") {
		t.Errorf("got %v", err)
	}
}

func TestRESTCatalogConnectsOnceItIsUpAndKeepsRenewingItsToken(t *testing.T) {
	var status, tokens atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch code := int(status.Load()); {
		case r.URL.Path == "/v1/oauth/tokens":
			_, _ = fmt.Fprintf(w, `{"access_token":"t%d","token_type":"bearer","expires_in":1}`, tokens.Add(1))
		case code != http.StatusOK:
			w.WriteHeader(code)
			_, _ = fmt.Fprintf(w, `{"error":{"message":"SECRET","type":"Refused","code":%d}}`, code)
		default:
			_, _ = fmt.Fprint(w, `{"defaults":{},"overrides":{}}`)
		}
	}))
	defer server.Close()
	c := icebergtest.Open(t, icebergtable.CatalogConfig{Type: "rest", URI: server.URL, Properties: map[string]string{"credential": "app:SECRET"}})
	for code, class := range map[int32]handlers.Class{
		429: handlers.ClassOutage, 503: handlers.ClassOutage, 400: handlers.ClassFatal, 401: handlers.ClassFatal, 403: handlers.ClassFatal,
	} {
		status.Store(code)
		if _, err := c.Open(t.Context()); handlers.ClassOf(err) != class || strings.Contains(errinfo.SafeText(err), "SECRET") {
			t.Errorf("status %d: got %v (%s)", code, err, handlers.ClassOf(err))
		}
	}

	status.Store(http.StatusOK)
	short, cancel := context.WithCancel(t.Context())
	_, err := c.Open(short)
	must(t, err)
	cancel()
	before := tokens.Load()
	if _, err = c.CheckNamespaceExists(t.Context(), []string{"any"}); err != nil || tokens.Load() == before {
		t.Errorf("no new token after the first call's context ended: %v", err)
	}
}
