package registry

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/errinfo"
	"github.com/spillway-streams/spillway/internal/names"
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

// denial is an error in the registry's own JSON that is neither an outage nor about credentials.
// What it means depends on the request.
type denial struct {
	address      string
	status, code int
	message      string
}

func (d *denial) Error() string {
	return fmt.Sprintf("the registry said %d (code %d): %s", d.status, d.code, d.message)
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

// classifyReply never passes on a body that is not the registry's, nor any about credentials:
// a proxy may have echoed the request's headers.
func (s server) classifyReply(e *sr.ResponseError) error {
	status := e.StatusCode
	// A registry's code is its status, or that and two or three more digits.
	own := status >= 400 && (e.ErrorCode == status || e.ErrorCode/100 == status || e.ErrorCode/1000 == status)
	answer := &denial{address: s.address, status: status, code: e.ErrorCode, message: names.Printable(names.Cut(e.Message, 4096))}
	switch {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return handlers.Fatal(explain(handlers.ErrUnauthorized, nil,
			"the schema registry at %s answered %d; check the credentials and their permissions", s.address, status))
	case !own:
		return handlers.Outage(explain(ErrUnavailable, nil, "%s answered %d, and not in a registry's JSON", s.address, status))
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500:
		return handlers.Outage(explain(ErrUnavailable, answer, "%s answered %d", s.address, status))
	}
	return answer
}

func (s server) classifySilence(err error) error {
	// The wrappers name the request's path, which has bytes of the record in it.
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	} else if inner := errors.Unwrap(err); inner != nil {
		err = inner
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return handlers.Fatal(explain(ErrMisconfigured, nil, "%s: %w; see Config.TLS", s.address, untrusted))
	}
	network, ok := errors.AsType[*net.OpError](err)
	switch {
	case ok && network.Op == "remote error" && strings.Contains(network.Err.Error(), "certificate"):
		return handlers.Fatal(explain(handlers.ErrUnauthorized, nil, "%s refused the client's certificate: %w", s.address, network))
	case ok:
		return handlers.Outage(explain(ErrUnavailable, nil, "%s: %w", s.address, network))
	case errors.Is(err, context.DeadlineExceeded):
		return handlers.Outage(explain(ErrUnavailable, err, "%s did not answer in time", s.address))
	case errors.Is(err, http.ErrSchemeMismatch):
		return handlers.Outage(explain(ErrUnavailable, nil, "%s does not speak TLS", s.address))
	}
	return handlers.Outage(explain(ErrUnavailable, err, "%s gave no whole answer", s.address))
}

// explain joins words that may be logged to a detail, or nil, that only letters and handlers see.
func explain(kind, detail error, format string, args ...any) error {
	safe := errinfo.Plain(fmt.Errorf("%w: %w", kind, fmt.Errorf(format, args...)))
	if detail == nil {
		return safe
	}
	return fmt.Errorf("%w: %w", safe, detail)
}

// unexpected classes a denial that its request has no meaning for. It passes other errors on.
func unexpected(err error) error {
	d, ok := err.(*denial) //nolint:errorlint // A wrapped denial has its class already.
	if !ok {
		return err
	}
	hint := ""
	switch d.code {
	case http.StatusNotFound:
		hint = "; check the path in Config.URL"
	case codeNotPermitted:
		hint = "; if it is read-only, set Options.LookUpOnly"
	}
	return handlers.Fatal(explain(ErrMisconfigured, d, "%s answered %d (code %d)%s", d.address, d.status, d.code, hint))
}

// The registry's error codes.
const (
	codeNoSubject    = 40401
	codeNoVersion    = 40402
	codeNoSchema     = 40403
	codeNotPermitted = 42205
)

// denied returns the status and the code of a denial, or zeros.
func denied(err error) (status, code int) {
	if d, ok := err.(*denial); ok { //nolint:errorlint // A wrapped denial has its class already.
		return d.status, d.code
	}
	return 0, 0
}
