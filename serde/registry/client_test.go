package registry_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

const refusalTTL = 2 * time.Second

func text(status int, body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/login")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

func inspect(ctx context.Context, client *registry.Client, data []byte) error {
	_, err := client.Inspect(ctx, data, record.Headers{}, false)
	return err
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestEachAnswerHasItsClassAndOnlyRefusalsAreRemembered(t *testing.T) {
	const outage, fatal = handlers.ClassOutage, handlers.ClassFatal
	for name, c := range map[string]struct {
		answer http.Handler
		class  handlers.Class
		cause  error
	}{
		"408":                 {registrytest.Error(408, 408, ""), outage, registry.ErrUnavailable},
		"429":                 {registrytest.Throttled(), outage, registry.ErrUnavailable},
		"500":                 {registrytest.Error(500, 50001, "store"), outage, registry.ErrUnavailable},
		"503":                 {registrytest.Unavailable(), outage, registry.ErrUnavailable},
		"503 with code 40403": {registrytest.Error(503, 40403, ""), outage, registry.ErrUnavailable},
		"closed connection":   {registrytest.Disconnect(), outage, registry.ErrUnavailable},
		"proxy's 404":         {text(404, "<html>SECRET</html>"), outage, registry.ErrUnavailable},
		"proxy's JSON 404":    {text(404, `{"message":"SECRET"}`), outage, registry.ErrUnavailable},
		"proxy's 409":         {text(409, "SECRET"), outage, registry.ErrUnavailable},
		"proxy's 200":         {text(200, "<html>SECRET</html>"), outage, registry.ErrUnavailable},
		"proxy's JSON 200":    {text(200, `{"status":"SECRET"}`), outage, registry.ErrUnavailable},
		"empty 200":           {text(200, ""), outage, registry.ErrUnavailable},
		"redirect":            {text(302, ""), outage, registry.ErrUnavailable},
		"huge 200":            {text(200, `{"id":1,"schema":"\"int\""}`+strings.Repeat(" ", 16<<20)), outage, registry.ErrUnavailable},
		"401":                 {registrytest.Error(401, 401, "SECRET"), fatal, handlers.ErrUnauthorized},
		"proxy's 403":         {text(403, "SECRET"), fatal, handlers.ErrUnauthorized},
		"wrong path":          {registrytest.Error(404, 404, "Not Found"), fatal, registry.ErrMisconfigured},
		"read-only":           {registrytest.Error(422, 42205, "read-only"), fatal, registry.ErrMisconfigured},
	} {
		t.Run(name, func(t *testing.T) {
			server := start(t, registrytest.Config{})
			values := registry.Values(newClient(t, registry.Config{URL: server.URL(), Now: new(clock).now}), registry.Options{})
			data := must(server.Encode("in-value", click("home")))
			rule := server.Script(registrytest.Script{Answer: c.answer})
			_, decoding := values.Decode(t.Context(), on("in"), data)
			_, encoding := values.Encode(t.Context(), on("out"), click("home"))
			for _, err := range []error{decoding, encoding} {
				wantError(t, err, c.class, c.cause, server.URL())
				if strings.Contains(err.Error(), "SECRET") {
					t.Errorf("the error quotes the reply: %v", err)
				}
			}
			rule.Stop()
			must(values.Encode(t.Context(), on("out"), must(values.Decode(t.Context(), on("in"), data))))
		})
	}
}

func TestRefusalsOnWriteAreBadRecords(t *testing.T) {
	for code, cause := range map[int]error{40901: registry.ErrIncompatible, 42201: registry.ErrInvalidSchema, 42209: registry.ErrInvalidSchema} {
		server, client := registrytest.New(t)
		server.Script(registrytest.Script{Answer: registrytest.Error(code/100, code, "the reason")})
		_, err := registry.Values(client, registry.Options{}).Encode(t.Context(), on("out"), click("home"))
		wantError(t, err, handlers.ClassBadRecord, cause, "the reason")
	}
}

func TestSilenceIsAnOutage(t *testing.T) {
	server := start(t, registrytest.Config{})
	server.Script(registrytest.Script{Answer: registrytest.Hang()})
	failing := func(cause error) http.RoundTripper {
		return transport(func(*http.Request) (*http.Response, error) { return nil, &net.OpError{Op: "dial", Err: cause} })
	}
	for words, config := range map[string]registry.Config{
		"":                   {Timeout: 20 * time.Millisecond},
		"no such host":       {Transport: failing(&net.DNSError{Err: "no such host", IsNotFound: true})},
		"connection refused": {Transport: failing(errors.New("connection refused"))},
		"Config.Token":       {Token: func(context.Context) (string, error) { return "", errors.New("123456") }},
	} {
		config.URL = server.URL()
		err := inspect(t.Context(), newClient(t, config), framed(123456, nil))
		wantError(t, err, handlers.ClassOutage, registry.ErrUnavailable, words)
		wantNotLogged(t, err, "123456")
	}
}

func TestAnOutageWhileFetchingAReferenceIsNotRemembered(t *testing.T) {
	server := start(t, registrytest.Config{})
	client := newClient(t, registry.Config{URL: server.URL(), Now: new(clock).now})
	data := must(server.Encode("in-value", must(avroOrder().NewValue(orderData()))))
	server.Script(registrytest.Script{Path: "/subjects/address", Answer: registrytest.Unavailable(), Times: 1})
	wantError(t, inspect(t.Context(), client, data), handlers.ClassOutage, registry.ErrUnavailable)
	if err := inspect(t.Context(), client, data); err != nil {
		t.Error(err)
	}
}

func TestAGUIDIsUnknownToARegistryWithoutThem(t *testing.T) {
	server, client := registrytest.New(t)
	header, payload, _ := server.EncodeWithHeader("in-value", click("home"), false)
	server.Script(registrytest.Script{Path: "/schemas/guids", Answer: registrytest.Error(404, 404, "Not Found")})
	_, err := client.Inspect(t.Context(), payload, record.NewHeaders(header), false)
	wantError(t, err, handlers.ClassBadRecord, registry.ErrUnknownSchema)

	_, err = newClient(t, registry.Config{URL: server.URL() + "/wrong"}).Inspect(t.Context(), payload, record.NewHeaders(header), false)
	wantError(t, err, handlers.ClassFatal, registry.ErrMisconfigured, "Config.URL")
}

func TestAContextInTheURLHasItsOwnIDs(t *testing.T) {
	server, outside := registrytest.New(t)
	inside := newClient(t, registry.Config{URL: server.URL() + "/contexts/.shop"})
	data := must(registry.Values(inside, registry.Options{}).Encode(t.Context(), on("out"), click("home")))
	wantJSON(t, must(inside.Inspect(t.Context(), data, record.Headers{}, false)), `{"page":"home"}`)
	wantError(t, inspect(t.Context(), outside, data), handlers.ClassBadRecord, registry.ErrUnknownSchema)
}

func TestTheNextURLIsTriedDuringAnOutageAndKept(t *testing.T) {
	first, second := start(t, registrytest.Config{}), start(t, registrytest.Config{})
	down := first.Script(registrytest.Script{Answer: registrytest.Unavailable()})
	client := newClient(t, registry.Config{URL: first.URL() + "/, " + second.URL()})
	must(client.Register(t.Context(), "a", click("").Schema()))
	must(client.Register(t.Context(), "b", click("").Schema()))
	if down.Hits() != 1 || len(second.IDs("b")) != 1 {
		t.Errorf("%d requests to the first; the second has %v", down.Hits(), second.IDs("b"))
	}
}

func TestAnUnknownIDIsLookedUpOncePerPeriod(t *testing.T) {
	server, time := start(t, registrytest.Config{}), &clock{}
	client := newClient(t, registry.Config{URL: server.URL(), Now: time.now})
	requests := server.Script(registrytest.Script{})
	data := click("home").Frame(1)
	for range 10_000 {
		wantError(t, inspect(t.Context(), client, data), handlers.ClassBadRecord, registry.ErrUnknownSchema, "schema 1")
		time.advance(refusalTTL / 2000)
	}
	if requests.Hits() != 5 {
		t.Errorf("%d look-ups in five periods", requests.Hits())
	}
	must(server.Register("in-value", click("").Schema()))
	if err := inspect(t.Context(), client, data); err != nil {
		t.Error(err)
	}
	wantNotLogged(t, inspect(t.Context(), client, framed(987654, nil)), "987654")
}

func TestCallersShareALookUpThatOutlivesTheFirst(t *testing.T) {
	server, client := registrytest.New(t)
	data := must(server.Encode("in-value", click("home")))
	requests := server.Script(registrytest.Script{})
	held := server.Script(registrytest.Script{Answer: registrytest.Hang()})

	ctx, cancel := context.WithCancel(t.Context())
	first := make(chan error)
	go func() { first <- inspect(ctx, client, data) }()
	waitFor(t, "the look-up", func() bool { return held.Hits() == 1 })
	var others sync.WaitGroup
	for range 50 {
		others.Go(func() {
			if err := inspect(t.Context(), client, data); err != nil {
				t.Error(err)
			}
		})
	}
	cancel()
	wantError(t, <-first, handlers.ClassOutage, context.Canceled)
	held.Stop()
	others.Wait()
	if requests.Hits() != 1 {
		t.Errorf("%d look-ups", requests.Hits())
	}
}

func TestCloseEndsALookUp(t *testing.T) {
	server, client := registrytest.New(t)
	held := server.Script(registrytest.Script{Answer: registrytest.Hang()})
	result := make(chan error)
	go func() { result <- inspect(t.Context(), client, framed(1, nil)) }()
	waitFor(t, "the look-up", func() bool { return held.Hits() == 1 })
	client.Close()
	wantError(t, <-result, handlers.ClassOutage, registry.ErrUnavailable)
	wantError(t, inspect(t.Context(), client, framed(1, nil)), handlers.ClassFatal, registry.ErrMisconfigured, "closed")
}

func TestCachesAreBoundedAndKeepWhatIsInUse(t *testing.T) {
	server := start(t, registrytest.Config{})
	client := newClient(t, registry.Config{URL: server.URL(), CacheSize: 4})
	requests := server.Script(registrytest.Script{Path: "/schemas/ids"})
	for id := 1; id <= 30; id++ {
		must(server.Register(fmt.Sprint("s", id), must(registry.Parse(registry.Avro, fmt.Sprintf(`{"type":"fixed","size":1,"name":"F%d"}`, id)))))
		for _, use := range []int{id, 1} {
			must(client.Inspect(t.Context(), framed(use, []byte{0}), record.Headers{}, false))
		}
	}
	for id := 100; id < 130; id++ {
		wantError(t, inspect(t.Context(), client, framed(id, nil)), handlers.ClassBadRecord, registry.ErrUnknownSchema)
	}
	fetches := func(id int) int {
		before := requests.Hits()
		must(client.Inspect(t.Context(), framed(id, []byte{0}), record.Headers{}, false))
		return requests.Hits() - before
	}
	if fetches(1) != 0 || requests.Hits() != 60 {
		t.Errorf("the busy schema was fetched again: %d requests for 60 ids", requests.Hits())
	}
	forgotten := 0
	for id := 2; id <= 30; id++ {
		forgotten += fetches(id)
	}
	if forgotten < 26 {
		t.Errorf("a cache of 4 still had %d of the 29 idle schemas", 29-forgotten)
	}
}

func TestCredentials(t *testing.T) {
	server := start(t, registrytest.Config{Username: "app", Password: "p@ss,SECRET", Token: "SECRET"})
	token := func(text string, err error) func(context.Context) (string, error) {
		return func(context.Context) (string, error) { return text, err }
	}
	inURL := func(user string) string { return strings.Replace(server.URL(), "//", "//"+user+"@", 1) }
	for name, c := range map[string]struct {
		config registry.Config
		ok     bool
	}{
		"basic":             {registry.Config{URL: server.URL(), Username: "app", Password: "p@ss,SECRET"}, true},
		"in the URL":        {registry.Config{URL: inURL("app:p%40ss%2CSECRET")}, true},
		"bearer":            {registry.Config{URL: server.URL(), Token: token("SECRET\n", nil)}, true},
		"none":              {registry.Config{URL: server.URL()}, false},
		"wrong in the URL":  {registry.Config{URL: inURL("app:SECRET")}, false},
		"wrong bearer":      {registry.Config{URL: server.URL(), Token: token("SECRET2", nil)}, false},
		"two-line bearer":   {registry.Config{URL: server.URL(), Token: token("SECRET\nx", nil)}, false},
		"token is rejected": {registry.Config{URL: server.URL(), Token: token("", handlers.Fatal(errors.New("revoked")))}, false},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := newClient(t, c.config).Register(t.Context(), "s", click("").Schema())
			if c.ok != (err == nil) || strings.Contains(fmt.Sprint(err), "SECRET") {
				t.Fatalf("got %v", err)
			}
			if !c.ok {
				wantError(t, err, handlers.ClassFatal, handlers.ErrUnauthorized)
			}
		})
	}
	panics := newClient(t, registry.Config{URL: server.URL(), Token: func(context.Context) (string, error) { panic("bug") }})
	wantError(t, inspect(t.Context(), panics, framed(1, nil)), handlers.ClassFatal, handlers.ErrPanic)
}

func TestTLS(t *testing.T) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	certificates, roots := lender.TLS.Certificates, x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	// In TLS 1.3 the server's alert races with the request, and a first try can see a reset instead.
	server := start(t, registrytest.Config{TLS: &tls.Config{Certificates: certificates, ClientAuth: tls.RequireAnyClientCert}})
	data := must(server.Encode("in-value", click("home")))
	try := func(config *tls.Config) (err error) {
		client := newClient(t, registry.Config{URL: server.URL(), TLS: config})
		waitFor(t, "an answer", func() bool {
			err = inspect(t.Context(), client, data)
			return handlers.ClassOf(err) != handlers.ClassOutage
		})
		return err
	}
	if err := try(&tls.Config{RootCAs: roots, Certificates: certificates}); err != nil {
		t.Error(err)
	}
	wantError(t, try(nil), handlers.ClassFatal, registry.ErrMisconfigured, "Config.TLS")
	wantError(t, try(&tls.Config{RootCAs: roots}), handlers.ClassFatal, handlers.ErrUnauthorized)
}

func TestNewClientReportsEveryMistakeAndNoSecret(t *testing.T) {
	for _, url := range []string{"", "127.0.0.1:1", "ftp://127.0.0.1", "http://a:SECRET/x@127.0.0.1", "http://a:1/SECRET@127.0.0.1", "http://127.0.0.1?k=SECRET"} {
		_, err := registry.NewClient(registry.Config{URL: url, Password: "SECRET", MaxDepth: 301, CacheSize: -1})
		for _, word := range []string{"URL 1", "Password", "MaxDepth", "CacheSize"} {
			if err == nil || !strings.Contains(err.Error(), word) || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%s: got %v; want a word about %s", url, err, word)
			}
		}
	}
}
