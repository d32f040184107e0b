package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// Config describes a registry, and how much to ask of it. Only URL is required.
type Config struct {
	// URL is the registry's, with any path before /schemas. Several, separated by commas, are tried in
	// turn during an outage. A user and password in one are used for basic authentication.
	URL string

	// Username and Password are for basic authentication.
	Username, Password string
	// Token returns the bearer token. It is called for each request, so it can refresh one.
	// Its errors count as outages, unless they are marked handlers.Fatal.
	Token func(context.Context) (string, error)
	// TLS is for https URLs. Nil means the system's roots and no client certificate.
	TLS *tls.Config
	// Transport replaces the HTTP transport, to add headers or tracing. It cannot be used with TLS.
	Transport http.RoundTripper
	// Timeout limits each request. Zero means 10 s.
	Timeout time.Duration

	// CacheSize is how many schemas are kept. Ten times as many registrations are. Zero means 1,000.
	CacheSize int
	// RefusalTTL is how long a refusal, such as an unknown id or an incompatible schema, is believed
	// before the registry is asked again. Zero means 2 s. An outage is never remembered.
	RefusalTTL time.Duration
	// Now is the clock for RefusalTTL, which a test can replace. Nil means time.Now.
	Now func() time.Time

	// MaxDepth limits how deeply a payload nests. Zero means 100. It can be up to 300.
	MaxDepth int
	// MaxValues limits the fields and elements in a payload. Zero means 1,000,000.
	MaxValues int

	// Logger gets the warnings about encryption rules. Nil means slog.Default().
	Logger *slog.Logger
}

func (c Config) withDefaults() Config {
	c.Timeout = cmp.Or(c.Timeout, 10*time.Second)
	c.CacheSize = cmp.Or(c.CacheSize, 1000)
	c.RefusalTTL = cmp.Or(c.RefusalTTL, 2*time.Second)
	c.MaxDepth = cmp.Or(c.MaxDepth, 100)
	c.MaxValues = cmp.Or(c.MaxValues, 1_000_000)
	if c.Now == nil {
		c.Now = time.Now
	}
	return c
}

// check returns the parsed URLs, or every mistake. It never quotes a URL, which may hold a password.
func (c Config) check() ([]*url.URL, error) {
	var mistakes []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			mistakes = append(mistakes, fmt.Errorf("registry.Config: "+format, args...))
		}
	}
	var urls []*url.URL
	for i, text := range strings.Split(c.URL, ",") {
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" ||
			u.RawQuery != "" || u.Fragment != "" || strings.Contains(u.Path, "@") {
			require(false, "URL %d is not of the form http[s]://[user:password@]host[:port][/path]", i+1)
			continue
		}
		require(u.User == nil || (c.Username == "" && c.Token == nil), "URL %d has a user, and Username or Token is set too", i+1)
		require(c.TLS == nil || u.Scheme == "https", "TLS is set, and URL %d is not https", i+1)
		urls = append(urls, u)
	}
	require(c.Username != "" || c.Password == "", "Password is set without Username")
	require(c.Username == "" || c.Token == nil, "set Username or Token, not both")
	require(c.TLS == nil || c.Transport == nil, "set TLS or Transport, not both")
	require(c.Timeout > 0 && c.RefusalTTL > 0, "Timeout and RefusalTTL cannot be negative")
	require(c.CacheSize > 0 && c.MaxValues > 0, "CacheSize and MaxValues cannot be negative")
	require(c.MaxDepth > 0 && c.MaxDepth <= codec.DepthCeiling, "MaxDepth is %d, and must be 1 to %d", c.MaxDepth, codec.DepthCeiling)
	return urls, errors.Join(mistakes...)
}
