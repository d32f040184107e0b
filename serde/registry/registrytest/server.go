// Package registrytest runs a Schema Registry in memory, for tests, demos and local development.
// Its answers can be scripted, to see what an app does on a bad night.
//
// It refuses schemas that do not compile, and Avro schemas that break their subject's compatibility
// level, which is BACKWARD unless set through its REST API. It keeps nothing on disk, and listens
// only on loopback.
package registrytest

import (
	"cmp"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/spillway-streams/spillway/serde/registry"
)

// Config describes a Server. The zero value is plain HTTP on a free port, open to all.
type Config struct {
	// Addr is a loopback host and a port. Empty means 127.0.0.1 and a free port.
	Addr string
	// TLS makes the server speak https.
	TLS *tls.Config
	// Username and Password, or Token, must then come with each request.
	Username, Password, Token string
}

// Server is a running registry. Its ids count from 1.
type Server struct {
	config Config
	url    string
	http   *http.Server
	served chan struct{}

	store *srfake.Registry
	// api answers as a healthy registry would: with no script and no credentials.
	api *http.ServeMux
	// writing makes a compatibility check and its registration one step.
	writing sync.Mutex

	mu    sync.Mutex // guards rules, and what is in them
	rules []*Rule
}

// Start starts a server, which the caller closes.
func Start(config Config) (*Server, error) {
	addr, err := loopback(cmp.Or(config.Addr, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("embedded registry: %w", err)
	}
	s := &Server{config: config, url: "http://" + listener.Addr().String(), served: make(chan struct{}), store: srfake.NewRegistry()}
	if config.TLS != nil {
		s.url, listener = "https://"+listener.Addr().String(), tls.NewListener(listener, config.TLS)
	}
	s.api = s.routes()
	s.http = &http.Server{Handler: http.HandlerFunc(s.serve), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	go func() {
		defer close(s.served)
		_ = s.http.Serve(listener) // It ends only with Close.
	}()
	return s, nil
}

func loopback(addr string) (string, error) {
	host, port, err := net.SplitHostPort(addr)
	if host == "localhost" || host == "" {
		host = "127.0.0.1"
	}
	if ip, _ := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
		return "", fmt.Errorf("embedded registry: %q is not a loopback host and a port, such as 127.0.0.1:8081", addr)
	}
	return net.JoinHostPort(host, port), nil
}

// TB is the part of testing.TB that New uses.
type TB interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// New starts a server and a client of it, which both end with the test.
func New(t TB) (*Server, *registry.Client) {
	t.Helper()
	s, err := Start(Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	client, err := registry.NewClient(registry.Config{URL: s.URL()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return s, client
}

// URL returns the address to put in registry.Config.
func (s *Server) URL() string { return s.url }

// Close stops the server, and cuts the requests under way.
func (s *Server) Close() {
	_ = s.http.Close()
	<-s.served
}

func (s *Server) serve(w http.ResponseWriter, req *http.Request) {
	if s.runScript(w, req) {
		return
	}
	if !s.admits(req) {
		Unauthorized().ServeHTTP(w, req)
		return
	}
	s.api.ServeHTTP(w, req)
}

func (s *Server) admits(req *http.Request) bool {
	same := func(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
	user, password, _ := req.BasicAuth()
	return (s.config.Username == "" && s.config.Token == "") ||
		(s.config.Username != "" && same(user, s.config.Username) && same(password, s.config.Password)) ||
		(s.config.Token != "" && same(req.Header.Get("Authorization"), "Bearer "+s.config.Token))
}
