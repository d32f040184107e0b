// Package api is the manager's REST interface, under /api/v1. It decides nothing about letters, and
// never tells a client more of an internal error than that it happened.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/spillway-streams/spillway/internal/manager/guard"
	"github.com/spillway-streams/spillway/internal/manager/ingest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

// Prefix starts every path.
const Prefix = "/api/v1"

type server struct {
	*triage.Service
	sources func() []ingest.Source
	api     huma.API
}

// New returns the handler. It belongs inside guard.Require.
func New(service *triage.Service, sources func() []ingest.Source) http.Handler {
	config := huma.DefaultConfig("Spillway dead-letter manager", "1")
	// The stock documentation page loads scripts from another site.
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = Prefix+"/openapi", "", "", nil
	// A misspelt filter must not pass for a wider one.
	config.RejectUnknownQueryParameters = true
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"token": {}}, {}}
	mux := http.NewServeMux()
	s := &server{Service: service, sources: sources, api: humago.New(mux, config)}
	s.letterRoutes()
	s.jobRoutes()
	s.ruleRoutes()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// What cannot be parsed would be left out, and the filter would be wider for it.
		if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
			Refuse(w, r, http.StatusUnprocessableEntity, "the query cannot be read: "+err.Error())
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// Refuse answers in the form of the API's other errors.
func Refuse(w http.ResponseWriter, _ *http.Request, status int, why string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(huma.NewError(status, why)) // The client has gone.
}

// Explain returns the status and the text that a client gets for err.
func Explain(ctx context.Context, service *triage.Service, err error) (status int, text string) {
	for kind, status := range map[error]int{
		store.ErrInvalid: http.StatusUnprocessableEntity, store.ErrNotFound: http.StatusNotFound,
		store.ErrConflict: http.StatusConflict, triage.ErrUnavailable: http.StatusServiceUnavailable,
	} {
		if errors.Is(err, kind) {
			return status, err.Error()
		}
	}
	if ctx.Err() == nil {
		service.Logger.Error("a request failed", "error", err)
	}
	return http.StatusInternalServerError, "the manager could not do this; its log says why"
}

func (s *server) problem(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return huma.NewError(Explain(ctx, s.Service, err))
}

type reply[T any] struct{ Body T }

func operation(id, method, path, summary string) huma.Operation {
	return huma.Operation{OperationID: id, Method: method, Path: Prefix + path, Summary: summary, MaxBodyBytes: guard.MaxBody}
}

// route registers an operation that answers with a T.
func route[In, T any](s *server, op huma.Operation, handle func(context.Context, *In) (T, error)) {
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*reply[T], error) {
		body, err := handle(ctx, in)
		return &reply[T]{body}, s.problem(ctx, err)
	})
}

// command registers an operation that answers with no content.
func command[In any](s *server, op huma.Operation, handle func(context.Context, *In) error) {
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*struct{}, error) { return nil, s.problem(ctx, handle(ctx, in)) })
}

func actor(ctx context.Context) string { return guard.UserOf(ctx).Name }

// Paging asks for one page of a list.
type Paging struct {
	Cursor string `query:"cursor" doc:"The next_cursor of the page before."`
	Limit  int    `query:"limit" default:"50" minimum:"1" maximum:"500"`
}

// numbered pages through a list whose cursor is a number. after gives the cursor that follows an item.
func numbered[T any](p Paging, list func(cursor int64, limit int) ([]T, error), after func(T) int64) (page []T, next string, err error) {
	var cursor int64
	if p.Cursor != "" {
		if cursor, err = strconv.ParseInt(p.Cursor, 10, 64); err != nil {
			return nil, "", store.Errorf(store.ErrInvalid, "the cursor is not one that an earlier page gave")
		}
	}
	if page, err = list(cursor, p.Limit+1); len(page) > p.Limit {
		page, next = page[:p.Limit], strconv.FormatInt(after(page[p.Limit-1]), 10)
	}
	return page, next, err
}

// Why is the reason for a change that has no body.
type Why struct {
	Reason string `query:"reason" maxLength:"1000" doc:"For the audit."`
}

func (w Why) cause(ctx context.Context) store.Cause {
	return store.Cause{Actor: actor(ctx), Reason: w.Reason}
}
