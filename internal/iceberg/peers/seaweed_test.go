//go:build integration

package peers

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

type seaweed struct {
	// s3 has explicit keys and a loopback endpoint, so that no SDK looks elsewhere for either.
	s3   map[string]string
	rest string
}

func freePorts(t *testing.T, names ...string) map[string]int {
	ports := map[string]int{}
	for _, name := range names {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer func() { must(t, listener.Close()) }()
		ports[name] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports
}

// startSeaweed starts a server with the bucket "plain", and the table bucket "warehouse" for its REST catalog.
func startSeaweed(t *testing.T) seaweed {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	dir, weed := t.TempDir(), installed(t, "seaweedfs/bin/weed")
	must(t, os.WriteFile(filepath.Join(dir, "s3.json"),
		[]byte(`{"identities":[{"name":"test","credentials":[{"accessKey":"test","secretKey":"test-secret"}],"actions":["Admin"]}]}`), 0o600))
	args := []string{
		"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-s3", "-s3.config=s3.json",
		"-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=100MiB", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	ports := freePorts(t, "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port", "s3.port.grpc", "s3.port.iceberg")
	for name, port := range ports {
		args = append(args, fmt.Sprintf("-%s=%d", name, port))
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	server := command(t, weed, args...)
	server.Dir, server.Stdout, server.Stderr = dir, log, log
	must(t, server.Start())
	ended := make(chan error, 1)
	go func() { ended <- server.Wait(); close(ended) }()
	t.Cleanup(func() {
		killed := <-ended // The test's context has ended, which kills it.
		if text, _ := os.ReadFile(log.Name()); log.Close() != nil || t.Failed() {
			t.Logf("SeaweedFS (%v):\n%s", killed, text[max(0, len(text)-3000):])
		}
	})

	started := seaweed{rest: fmt.Sprintf("http://127.0.0.1:%d", ports["s3.port.iceberg"]), s3: map[string]string{
		"s3.endpoint": fmt.Sprintf("http://127.0.0.1:%d", ports["s3.port"]), "s3.region": "us-east-1",
		"s3.access-key-id": "test", "s3.secret-access-key": "test-secret",
	}}
	for tick, deadline := time.Tick(100*time.Millisecond), time.After(3*time.Minute); ; {
		if reply, err := http.Get(started.rest + "/v1/config"); err == nil {
			must(t, reply.Body.Close())
			break
		}
		select {
		case <-tick:
		case err := <-ended:
			t.Fatalf("SeaweedFS ended: %v", err)
		case <-deadline:
			t.Fatal("SeaweedFS did not start")
		}
	}
	shell := command(t, weed, "shell", fmt.Sprintf("-master=127.0.0.1:%d.%d", ports["master.port"], ports["master.port.grpc"]))
	shell.Stdin = strings.NewReader("s3.bucket.create -name plain\ns3tables.bucket -create -name warehouse -account admin\n")
	output(t, shell)
	return started
}

// front is a proxy. While its fault is set, that answers in the server's place.
type front struct {
	url   string
	fault atomic.Pointer[func(w http.ResponseWriter, r *http.Request, server http.Handler)]
}

func newFront(t *testing.T, address string) *front {
	target, err := url.Parse(address)
	must(t, err)
	f, behind := &front{}, httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := f.fault.Load(); fault != nil {
			(*fault)(w, r, behind)
		} else {
			behind.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

func (f *front) answer(status int) {
	f.fault.Store(new(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "<html>no</html>", status) }))
}

func with(properties map[string]string, pairs ...string) map[string]string {
	properties = maps.Clone(properties)
	for i := 0; i < len(pairs); i += 2 {
		properties[pairs[i]] = pairs[i+1]
	}
	return properties
}

// exercise creates, evolves, replays and expires, and has pyiceberg read the result.
func exercise(t *testing.T, c icebergtable.Catalog, python map[string]string) {
	config := icebergsink.Config{Catalog: c, Tables: []string{"lake.events"}, Create: true, EvolveSchema: true, EvolvePartitions: true, Layout: icebergsink.Layout{
		PartitionBy: []string{"region"}, Properties: map[string]string{table.MinSnapshotsToKeepKey: "2", table.MaxSnapshotAgeMsKey: "1"},
	}}
	want := []string{`{"n":0,"region":"a/b é"}`, `{"n":1,"more":{"x":[1]}}`}
	first := icebergtest.NewFeed(t, config)
	first.Commit(want[0])
	first.Commit(want[1])
	config.Layout.PartitionBy = []string{"bucket(2, n)"}
	second := icebergtest.NewFeed(t, config)
	second.Commit(want[0], want[1])
	for n := 2; n < 14; n++ {
		want = append(want, fmt.Sprintf(`{"n":%d}`, n))
		second.Commit(want[n])
	}
	if kept := len(icebergtest.Load(t, c, "lake.events").Metadata().Snapshots()); kept >= 12 {
		t.Errorf("%d snapshots are kept", kept)
	}
	wantRows(t, pyiceberg(t, python, "lake.events"), want...)

	writeLetters(t, c)
	wantRows(t, pyiceberg(t, python, "app.dead_letters"), sampleRows()...)
	if letters, _ := icebergtest.Letters(t, c, "app.dead_letters", ""); len(letters) != 2 {
		t.Errorf("read %d letters", len(letters))
	}
}

func TestSeaweedFS(t *testing.T) {
	server := startSeaweed(t)
	openLetters := func(t *testing.T, config icebergtable.CatalogConfig) (handlers.SinkWriter, error) {
		return icebergtable.New(icebergtable.Config{Catalog: icebergtest.Open(t, config)}).Open(t.Context(), handlers.SinkEnv{App: "faults"})
	}
	wantOutage := func(t *testing.T, err error) {
		t.Helper()
		if handlers.ClassOf(err) != handlers.ClassOutage {
			t.Errorf("got %v, want an outage", err)
		}
	}

	t.Run("SQL catalog on S3", func(t *testing.T) {
		dir := t.TempDir()
		exercise(t, icebergtest.Open(t, icebergtable.CatalogConfig{Dir: dir, Warehouse: "s3://plain/lake", Properties: server.s3}),
			with(server.s3, "type", "sql", "uri", "sqlite:///"+dir+"/catalog.db"))
	})
	t.Run("REST catalog on S3", func(t *testing.T) {
		exercise(t, icebergtest.Open(t, icebergtable.CatalogConfig{Type: "rest", URI: server.rest, Properties: server.s3}),
			with(server.s3, "type", "rest", "uri", server.rest))
	})
	t.Run("wrong secret is fatal", func(t *testing.T) {
		_, err := openLetters(t, icebergtable.CatalogConfig{Dir: t.TempDir(), Warehouse: "s3://plain/denied", Properties: with(server.s3, "s3.secret-access-key", "wrong")})
		if handlers.ClassOf(err) != handlers.ClassFatal || !errors.Is(err, handlers.ErrUnauthorized) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("storage outage and lost reply", func(t *testing.T) {
		storage, catalog := newFront(t, server.s3["s3.endpoint"]), newFront(t, server.rest)
		config := icebergtable.CatalogConfig{Type: "rest", URI: catalog.url, Properties: with(server.s3, "s3.endpoint", storage.url)}
		writer, err := openLetters(t, config)
		must(t, err)
		storage.answer(http.StatusServiceUnavailable)
		wantOutage(t, writer.Write(t.Context(), sampleLetters()))
		storage.fault.Store(nil)
		for _, status := range []int{http.StatusTooManyRequests, http.StatusBadGateway} {
			catalog.answer(status)
			wantOutage(t, writer.Write(t.Context(), sampleLetters()))
		}

		var lost atomic.Int32
		catalog.fault.Store(new(func(w http.ResponseWriter, r *http.Request, behind http.Handler) {
			if r.Method == http.MethodPost {
				lost.Add(1)
				behind.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
			behind.ServeHTTP(w, r)
		}))
		must(t, writer.Write(t.Context(), sampleLetters()))
		if rows := icebergtest.Rows(t, icebergtest.Open(t, config), "faults.dead_letters"); len(rows) != 2 || lost.Load() != 1 {
			t.Errorf("%d rows after %d lost replies", len(rows), lost.Load())
		}
	})
	t.Run("rival writers", func(t *testing.T) {
		c := icebergtest.Open(t, icebergtable.CatalogConfig{Type: "rest", URI: server.rest, Properties: server.s3})
		icebergtest.Create(t, c, "lake.rivals", icebergtest.Fields(t, "n long"))
		delayed := &icebergtest.Faulty{Catalog: c}
		zombie := icebergtest.NewFeed(t, icebergsink.Config{Catalog: c, Tables: []string{"lake.rivals"}})
		delayed.Once(icebergtest.OpCommit, func(call func() error) error { zombie.Commit(`{"n":1}`); return call() })
		icebergtest.NewFeed(t, icebergsink.Config{Catalog: delayed, Tables: []string{"lake.rivals"}}).Commit(`{"n":1}`, `{"n":2}`)
		wantRows(t, []byte(strings.Join(icebergtest.Rows(t, c, "lake.rivals"), "\n")), `{"n":1}`, `{"n":2}`)
	})
}
