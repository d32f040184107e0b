package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/manager"
	"github.com/spillway-streams/spillway/internal/manager/api"
	"github.com/spillway-streams/spillway/internal/manager/guard"
)

var errUnreachable = errors.New("cannot reach the manager")

// client talks to a manager's API.
type client struct {
	*Env
	server string
	asJSON bool
}

func (d *DLQ) client(env *Env) *client {
	server := strings.TrimSuffix(cmp.Or(d.Server, env.Getenv("SPILLWAY_SERVER"), manager.DefaultListen), "/")
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	return &client{env, server, d.JSON}
}

// open returns the body of a successful answer.
func (c *client) open(ctx context.Context, method, path string, query url.Values, body any) (io.ReadCloser, error) {
	var content []byte
	if body != nil {
		var err error
		if content, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.server+api.Prefix+path+"?"+query.Encode(), "?"), bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(guard.UserHeader, names.Label(cmp.Or(c.Getenv("USER"), c.Getenv("USERNAME"))))
	if token := strings.TrimSpace(c.Getenv("SPILLWAY_TOKEN")); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A redirect would turn a change into a GET, and make it look done.
	direct := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := direct.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w at %s (set --server or SPILLWAY_SERVER): %w", errUnreachable, request.URL.Host, errors.Unwrap(err))
	}
	if response.StatusCode < 300 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }() // It was only read.
	var problem huma.ErrorModel
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&problem) != nil || problem.Detail == "" {
		return nil, fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
	}
	text := problem.Detail
	for _, detail := range problem.Errors {
		text += "; " + detail.Location + ": " + detail.Message
	}
	if response.StatusCode == http.StatusUnauthorized {
		text += "; set SPILLWAY_TOKEN"
	}
	return nil, errors.New(text)
}

func call[T any](ctx context.Context, c *client, method, path string, query url.Values, body any) (answer T, err error) {
	reader, err := c.open(ctx, method, path, query, body)
	if err != nil {
		return answer, err
	}
	defer func() { _ = reader.Close() }() // It was only read.
	if err := json.NewDecoder(reader).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read the manager's answer: %w", err)
	}
	return answer, nil
}

func get[T any](ctx context.Context, c *client, path string, query url.Values) (T, error) {
	return call[T](ctx, c, http.MethodGet, path, query, nil)
}
