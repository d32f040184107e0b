package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/spillway-streams/spillway/internal/manager/ingest"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

// LetterPath names a letter.
type LetterPath struct {
	ID int64 `path:"id" minimum:"1"`
}

// Status is how the manager is doing.
type Status struct {
	Sources []ingest.Source `json:"sources" doc:"As this replica sees them."`
	Totals  []store.Total   `json:"totals"`
}

func (s *server) letterRoutes() {
	route(s, operation("list-letters", http.MethodGet, "/letters", "List letters, newest failure first"), func(ctx context.Context, in *struct {
		store.Filter
		Paging
	}) (store.Page, error) {
		return s.Store.List(ctx, in.Filter, in.Cursor, in.Limit)
	})
	route(s, operation("get-letter", http.MethodGet, "/letters/{id}", "Get a letter with its bytes and its history"),
		func(ctx context.Context, in *LetterPath) (*triage.Detail, error) {
			return s.Detail(ctx, letter.ID(in.ID))
		})
	command(s, operation("edit-letter", http.MethodPut, "/letters/{id}/edit", "Change what is resent, and keep the original"), func(ctx context.Context, in *struct {
		LetterPath
		Body triage.Edit
	}) error {
		return s.Edit(ctx, letter.ID(in.ID), in.Body, actor(ctx))
	})
	command(s, operation("discard-edit", http.MethodDelete, "/letters/{id}/edit", "Go back to the original"), func(ctx context.Context, in *struct {
		LetterPath
		Why
		Revision int64 `query:"revision" minimum:"1" doc:"The letter's, when it was read. If the letter has changed since, the answer is 409."`
	}) error {
		var revision *int64
		if in.Revision != 0 {
			revision = &in.Revision
		}
		return s.Store.Versions().SetEdit(ctx, letter.ID(in.ID), nil, revision, in.cause(ctx))
	})
	route(s, operation("get-edit", http.MethodGet, "/letters/{id}/edits/{number}", "Get an edit by its number in the history"), func(ctx context.Context, in *struct {
		LetterPath
		Number int `path:"number" minimum:"1"`
	}) (*triage.EarlierEdit, error) {
		return s.EarlierEdit(ctx, letter.ID(in.ID), in.Number)
	})
	command(s, operation("fetch-original", http.MethodPost, "/letters/{id}/fetch", "Fetch a missing payload from the letter's origin"),
		func(ctx context.Context, in *LetterPath) error {
			return s.FetchOriginal(ctx, letter.ID(in.ID), actor(ctx))
		})

	route(s, operation("list-groups", http.MethodGet, "/groups", "Group letters by cause, largest first"), func(ctx context.Context, in *struct {
		store.Filter
		Limit int `query:"limit" default:"50" minimum:"1" maximum:"1000"`
	}) (store.Summary, error) {
		return s.Store.Summarise(ctx, in.Filter, in.Limit)
	})
	route(s, operation("get-timeline", http.MethodGet, "/timeline", "Count letters by cause and time of failure"), func(ctx context.Context, in *struct {
		Workflow []string `query:"workflow,explode"`
		Span     string   `query:"span" default:"24h" doc:"How far back, such as 1h or 30d."`
	}) (store.Timeline, error) {
		span, err := store.ParseAge(in.Span)
		if err != nil {
			return store.Timeline{}, store.Errorf(store.ErrInvalid, "span: %v", err)
		}
		return s.Store.Timeline(ctx, in.Workflow, span)
	})
	route(s, operation("get-status", http.MethodGet, "/status", "Get the sources' states and the numbers of letters"),
		func(ctx context.Context, _ *struct{}) (Status, error) {
			totals, err := s.Store.Totals(ctx)
			return Status{s.sources(), totals}, err
		})

	export := operation("export-letters", http.MethodGet, "/export", "Download letters as JSON Lines, with every byte, or as CSV")
	export.Responses = map[string]*huma.Response{"200": {Description: "The letters.", Content: map[string]*huma.MediaType{"application/jsonl": {}, "text/csv": {}}}}
	huma.Register(s.api, export, s.export)
}

func (s *server) export(ctx context.Context, in *struct {
	store.Filter
	As string `query:"as" enum:"jsonl,csv" default:"jsonl"`
},
) (*huma.StreamResponse, error) {
	if err := in.Check(); err != nil {
		return nil, s.problem(ctx, err)
	}
	return &huma.StreamResponse{Body: func(out huma.Context) {
		out.SetHeader("Content-Type", map[string]string{"jsonl": "application/jsonl", "csv": "text/csv; charset=utf-8"}[in.As])
		out.SetHeader("Content-Disposition", "attachment; filename=letters."+in.As)
		if err := s.Export(ctx, in.Filter, in.As, out.BodyWriter()); err != nil {
			Explain(ctx, s.Service, err)
			panic(http.ErrAbortHandler) // Only a broken connection tells the client that its file is incomplete.
		}
	}}, nil
}
