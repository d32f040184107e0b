package icebergsink_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func wantLogged(t *testing.T, err error, words string) {
	t.Helper()
	if logged := errinfo.SafeText(err); !strings.Contains(logged, words) {
		t.Errorf("the log would get %q, without %q", logged, words)
	}
}

func TestPartitioningByNamesThatAvroForbids(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := creating(c)
	config.Layout = icebergsink.Layout{PartitionBy: []string{"parcel-kind", "bucket(4, 1st)"}, Properties: map[string]string{table.ManifestMinMergeCountKey: "2"}}
	f := open(t, config)
	var want []string
	for n := range 4 {
		want = append(want, fmt.Sprintf(`{"1st":%d,"parcel-kind":"box"}`, n))
		f.add(want[n]).flush()
	}
	wantRows(t, c, events, want...)
}

func TestAPropertyThatNoFileCanBeWrittenWithIsNoOutage(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, events, icebergtest.Fields(t, "n long"), catalog.WithProperties(map[string]string{table.ParquetCompressionKey: "lzo"}))
	err := open(t, creating(c)).count(0, 1).Flush(t.Context())
	wantError(t, err, handlers.ClassFatal, icebergsink.ErrMisconfigured, "no file can be written")
}

func TestAnUnknownErrorShowsItsWordsAndNoName(t *testing.T) {
	c := &icebergtest.Faulty{Catalog: icebergtest.Catalog(t)}
	f := open(t, creating(c)).count(0, 1)
	c.Once(icebergtest.OpCommit, func(func() error) error {
		return errors.New(`lock on "secret" at s3://SECRET/x for Oslo alice user=SECRET was not granted`)
	})
	err := f.Flush(t.Context())
	wantError(t, err, handlers.ClassOutage, icebergsink.ErrUnavailable, "")
	wantLogged(t, err, "lock on … at … for … was not granted")
}

// store is an S3 that keeps objects in memory.
type store struct {
	objects     sync.Map
	connections atomic.Int32
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPut {
		body, _ := io.ReadAll(r.Body)
		s.objects.Store(r.URL.Path, string(body))
	} else if body, found := s.objects.Load(r.URL.Path); found {
		http.ServeContent(w, r, "", time.Unix(1, 0), strings.NewReader(body.(string)))
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
}

func (s *store) catalog(t *testing.T, more ...string) icebergtable.Catalog {
	server := httptest.NewUnstartedServer(s)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	properties := map[string]string{"s3.endpoint": server.URL, "s3.region": "us-east-1", "s3.access-key-id": "key", "s3.secret-access-key": "SECRET"}
	for pair := range slices.Chunk(more, 2) {
		properties[pair[0]] = pair[1]
	}
	return icebergtest.Open(t, icebergtable.CatalogConfig{Dir: t.TempDir(), Warehouse: "s3://lake/tables", Properties: properties})
}

func TestFlushesShareTheirS3Connections(t *testing.T) {
	const flushes = 20
	var s3 store
	c := s3.catalog(t)
	f := open(t, creating(c))
	for n := range int64(flushes) {
		f.count(n, n+1).flush()
	}
	if made := s3.connections.Load(); made >= flushes {
		t.Errorf("%d flushes made %d connections", flushes, made)
	}
	wantRows(t, c, events, counted(0, flushes)...)
}

func TestS3SettingsThatCanNeverWorkAreNoOutage(t *testing.T) {
	for words, setting := range map[string][]string{
		"remote signing":     {"s3.remote-signing-enabled", "true"},
		"s3.connect-timeout": {"s3.connect-timeout", "soon"},
	} {
		err := open(t, creating(new(store).catalog(t, setting...))).try(`{"n":1}`)
		wantError(t, err, handlers.ClassFatal, icebergsink.ErrMisconfigured, "")
		wantLogged(t, err, words)
	}
}

// restCatalog serves one table. It knows only the token that it gave last, and answers a commit with a status.
func restCatalog(t *testing.T, token *atomic.Int32, commitStatus int) icebergtable.Catalog {
	metadata, err := json.Marshal(icebergtest.Create(t, icebergtest.Catalog(t), events, icebergtest.Fields(t, "n long")).Metadata())
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		refuse := func(status int) {
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, `{"error":{"message":"SECRET","type":"Refused","code":%d}}`, status)
		}
		switch {
		case r.URL.Path == "/v1/oauth/tokens":
			_, _ = fmt.Fprintf(w, `{"access_token":"t%d","token_type":"bearer","expires_in":3600}`, token.Add(1))
		case r.Header.Get("Authorization") != fmt.Sprint("Bearer t", token.Load()):
			refuse(http.StatusUnauthorized)
		case r.URL.Path == "/v1/config":
			_, _ = io.WriteString(w, `{"defaults":{},"overrides":{}}`)
		case r.Method == http.MethodGet:
			_, _ = fmt.Fprintf(w, `{"metadata-location":"file:///one.json","metadata":%s}`, metadata)
		default:
			refuse(commitStatus)
		}
	}))
	t.Cleanup(server.Close)
	return icebergtest.Open(t, icebergtable.CatalogConfig{Type: "rest", URI: server.URL, Properties: map[string]string{"credential": "app:SECRET"}})
}

func TestARefusedTokenIsReplaced(t *testing.T) {
	var token atomic.Int32
	c := restCatalog(t, &token, http.StatusUnauthorized)
	icebergtest.Load(t, c, events)
	token.Add(1) // The catalog forgets the token.
	f := open(t, creating(c))
	// A new token that is refused too ends the stream.
	wantError(t, f.count(0, 1).Flush(t.Context()), handlers.ClassFatal, handlers.ErrUnauthorized, "")
}

func TestARefusedCommitIsNoOutage(t *testing.T) {
	for status, class := range map[int]handlers.Class{
		400: handlers.ClassFatal, 405: handlers.ClassFatal, 422: handlers.ClassFatal, 429: handlers.ClassOutage, 503: handlers.ClassOutage,
	} {
		err := open(t, creating(restCatalog(t, new(atomic.Int32), status))).count(0, 1).Flush(t.Context())
		if handlers.ClassOf(err) != class || strings.Contains(errinfo.SafeText(err), "SECRET") {
			t.Errorf("%d: got %v (%s)", status, err, handlers.ClassOf(err))
		}
		wantLogged(t, err, fmt.Sprint("answered ", status))
	}
}

func TestOnlyTheOldDefaultAgeOfSnapshotsIsRaised(t *testing.T) {
	for _, test := range []struct {
		properties map[string]string
		want       string
	}{
		{map[string]string{"spillway.created-by": "g", table.MaxSnapshotAgeMsKey: "1"}, "10800000"},
		{map[string]string{"spillway.created-by": "g", table.MaxSnapshotAgeMsKey: "5"}, "5"},
		{map[string]string{"spillway.created-by": "g", table.MaxSnapshotAgeMsKey: "1", "spillway.upkeep": "2"}, "1"},
		{map[string]string{table.MaxSnapshotAgeMsKey: "1"}, "1"},
	} {
		c := icebergtest.Catalog(t)
		icebergtest.Create(t, c, events, icebergtest.Fields(t, "n long"), catalog.WithProperties(test.properties))
		open(t, creating(c)).count(0, 1).flush()
		if got := icebergtest.Load(t, c, events).Properties()[table.MaxSnapshotAgeMsKey]; got != test.want {
			t.Errorf("%v: the age is %s, want %s", test.properties, got, test.want)
		}
	}
}
