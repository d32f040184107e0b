package registry

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/names"
)

// maxReply is several times the largest schema that a registry stores by default.
const maxReply = 16 << 20

// rest makes requests, and tells the registry's own answers from everything else.
type rest struct {
	servers []server
	// current is the server that answered last.
	current atomic.Int32
	timeout time.Duration
	token   func(context.Context) (string, error)
	// own is the transport to close, if the user gave none.
	own *http.Transport
}

type server struct {
	// address has no user or password.
	address string
	client  *sr.Client
}

// reply is the body of a successful request.
type reply interface {
	// complete is false for JSON that something other than a registry sent.
	complete() bool
}

type tokenKey struct{}

func newREST(config Config, urls []*url.URL) (*rest, error) {
	r := &rest{timeout: config.Timeout, token: config.Token}
	transport := config.Transport
	if transport == nil {
		r.own = &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.TLS.Clone(),
			TLSHandshakeTimeout: config.Timeout, IdleConnTimeout: time.Minute,
			DialContext: (&net.Dialer{Timeout: config.Timeout}).DialContext,
		}
		transport = r.own
	}
	client := &http.Client{
		Transport: boundedReplies{transport},
		// A redirect is a proxy's login page far more often than a registry, and would turn a POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for _, u := range urls {
		user, password := config.Username, config.Password
		if u.User != nil {
			user = u.User.Username()
			password, _ = u.User.Password()
			u.User = nil
		}
		api, err := sr.NewClient(sr.URLs(u.String()), sr.HTTPClient(client), sr.UserAgent("spillway"), sr.PreReq(func(req *http.Request) error {
			if token, found := req.Context().Value(tokenKey{}).(string); found {
				req.Header.Set("Authorization", "Bearer "+token)
			} else if user != "" {
				req.SetBasicAuth(user, password)
			}
			return nil
		}))
		if err != nil {
			return nil, err
		}
		r.servers = append(r.servers, server{address: u.String(), client: api})
	}
	return r, nil
}

type boundedReplies struct{ http.RoundTripper }

func (t boundedReplies) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(req)
	if err == nil && response.Body != nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReply)
	}
	return response, err
}

// do asks each server in turn until one answers. Its error is a *denial, or has a class.
func (r *rest) do(ctx context.Context, method, path string, body any, into reply) error {
	ctx, err := r.withToken(ctx)
	if err != nil {
		return err
	}
	first := int(r.current.Load())
	for i := range r.servers {
		turn := (first + i) % len(r.servers)
		if err = r.ask(ctx, r.servers[turn], method, path, body, into); handlers.ClassOf(err) != handlers.ClassOutage {
			r.current.Store(int32(turn))
			break
		}
	}
	return err
}

func (r *rest) withToken(ctx context.Context) (context.Context, error) {
	if r.token == nil {
		return ctx, nil
	}
	limited, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	token, err := r.token(limited)
	token = strings.TrimSpace(token) // Token files end in a newline.
	switch {
	case handlers.ClassOf(err) == handlers.ClassFatal:
		return nil, handlers.Fatal(explain(handlers.ErrUnauthorized, err, "Config.Token failed"))
	case err != nil:
		return nil, handlers.Outage(explain(ErrUnavailable, err, "Config.Token failed"))
	case token == "" || names.Printable(token) != token:
		return nil, handlers.Fatal(explain(handlers.ErrUnauthorized, nil, "Config.Token returned no token, or one that cannot go in a header"))
	}
	return context.WithValue(ctx, tokenKey{}, token), nil
}

func (r *rest) ask(ctx context.Context, s server, method, path string, body any, into reply) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	var raw []byte
	err := s.client.Do(ctx, method, path, body, &raw)
	if refused, ok := errors.AsType[*sr.ResponseError](err); ok {
		return s.classifyReply(refused)
	}
	if err != nil {
		return s.classifySilence(err)
	}
	if json.Unmarshal(raw, into) != nil || !into.complete() {
		return handlers.Outage(explain(ErrUnavailable, nil, "%s answered with something other than a registry's JSON", s.address))
	}
	return nil
}
