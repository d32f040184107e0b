package registry

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/base/names"
)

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
	case !own && status == http.StatusNotFound && isNoRoute(e.Raw):
		return handlers.Outage(explain(ErrUnavailable, errNoRoute, "%s has no such route; check the path in Config.URL", s.address))
	case !own:
		return handlers.Outage(explain(ErrUnavailable, nil, "%s answered %d, and not in a registry's JSON", s.address, status))
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500:
		return handlers.Outage(explain(ErrUnavailable, answer, "%s answered %d", s.address, status))
	}
	return answer
}

// errNoRoute is Redpanda's answer to a path that it does not serve. A gateway could say the same, so it is no denial.
var errNoRoute = errors.New("not found")

func isNoRoute(body []byte) bool {
	var answer struct{ Code int }
	return json.Unmarshal(body, &answer) == nil && answer.Code == http.StatusNotFound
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
	_, tooLong := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLong:
		return handlers.Outage(explain(ErrUnavailable, nil, "%s answered with more than %d MiB, which no registry does", s.address, maxReply>>20))
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return handlers.Outage(explain(ErrUnavailable, err, "%s closed the connection before its answer was whole", s.address))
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
