package api

import (
	"context"
	"net/http"

	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

// Named names a saved filter or a rule that is to be changed.
type Named struct {
	Name string `path:"name" pattern:"^[A-Za-z0-9._-]{1,249}$"`
	Why
}

// FilterList is every saved filter.
type FilterList struct {
	Filters []store.SavedFilter `json:"filters"`
}

// RuleList is every rule.
type RuleList struct {
	Rules []store.Rule `json:"rules"`
}

func (s *server) ruleRoutes() {
	route(s, operation("list-filters", http.MethodGet, "/filters", "List the saved filters"), func(ctx context.Context, _ *struct{}) (FilterList, error) {
		filters, err := s.Store.Filters(ctx)
		return FilterList{filters}, err
	})
	command(s, operation("save-filter", http.MethodPut, "/filters/{name}", "Create or replace a saved filter"), func(ctx context.Context, in *struct {
		Named
		Body store.Filter
	}) error {
		return s.Store.SaveFilter(ctx, in.Name, in.Body, in.cause(ctx))
	})
	command(s, operation("delete-filter", http.MethodDelete, "/filters/{name}", "Delete a saved filter"),
		func(ctx context.Context, in *Named) error { return s.Store.DeleteFilter(ctx, in.Name, in.cause(ctx)) })

	route(s, operation("list-rules", http.MethodGet, "/rules", "List the rules"), func(ctx context.Context, _ *struct{}) (RuleList, error) {
		rules, err := s.Store.Rules(ctx)
		return RuleList{rules}, err
	})
	route(s, operation("dry-run-rule", http.MethodPost, "/rules/dry-run", "Say what a rule would do now, and change nothing"),
		func(ctx context.Context, in *struct{ Body store.RuleSpec }) (*triage.RulePreview, error) {
			return s.DryRunRule(ctx, in.Body)
		})
	command(s, operation("save-rule", http.MethodPut, "/rules/{name}", "Create or replace a rule"), func(ctx context.Context, in *struct {
		Named
		Body store.RuleSpec
	}) error {
		return s.Store.SaveRule(ctx, in.Name, in.Body, in.cause(ctx))
	})
	command(s, operation("delete-rule", http.MethodDelete, "/rules/{name}", "Delete a rule, and stop its job"),
		func(ctx context.Context, in *Named) error { return s.Store.DeleteRule(ctx, in.Name, in.cause(ctx)) })
	command(s, operation("pause-rule", http.MethodPost, "/rules/{name}/pause", "Stop a rule and its job"),
		func(ctx context.Context, in *Named) error {
			return s.Store.PauseRule(ctx, in.Name, true, in.cause(ctx))
		})
	command(s, operation("resume-rule", http.MethodPost, "/rules/{name}/resume", "Let a rule start jobs again"),
		func(ctx context.Context, in *Named) error {
			return s.Store.PauseRule(ctx, in.Name, false, in.cause(ctx))
		})
}
