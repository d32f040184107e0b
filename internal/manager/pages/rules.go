package pages

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/store"
)

func (s *site) rules(w http.ResponseWriter, r *http.Request) (err error) {
	var page struct {
		Rules   []store.Rule
		Filters []store.SavedFilter
	}
	if page.Rules, err = s.Store.Rules(r.Context()); err != nil {
		return err
	}
	if page.Filters, err = s.Store.Filters(r.Context()); err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "rules", "Rules", page)
}

func (s *site) createRule(w http.ResponseWriter, r *http.Request) error {
	field := func(name string) string { return strings.TrimSpace(r.PostFormValue(name)) }
	rules, err := s.Store.Rules(r.Context())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(rules, func(rule store.Rule) bool { return rule.Name == field("name") }) {
		return store.Errorf(store.ErrConflict, "there is already a rule %s", field("name"))
	}
	rule := store.RuleSpec{Filter: field("filter"), Delay: field("delay"), Work: store.Work{Action: store.Action(field("action")), Target: store.Target{To: field("to")}}}
	if rule.Rate, err = formRate(r); err != nil {
		return err
	}
	if rule.MaxResends, err = strconv.Atoi(cmp.Or(field("max_resends"), "0")); err != nil {
		return store.Errorf(store.ErrInvalid, "the most resends must be a whole number")
	}
	return redirect(w, r, "/rules", s.Store.SaveRule(r.Context(), field("name"), rule, cause(r)))
}

func (s *site) changeRule(w http.ResponseWriter, r *http.Request) error {
	switch do, name := r.PostFormValue("do"), r.PathValue("name"); do {
	case "pause", "resume":
		return redirect(w, r, "/rules", s.Store.PauseRule(r.Context(), name, do == "pause", cause(r)))
	case "delete":
		return redirect(w, r, "/rules", s.Store.DeleteRule(r.Context(), name, cause(r)))
	}
	return store.Errorf(store.ErrInvalid, "a rule can be paused, resumed or deleted")
}

func (s *site) saveFilter(w http.ResponseWriter, r *http.Request) error {
	filter, err := store.ParseFilter(filterValues(r))
	if err != nil {
		return err
	}
	saved, err := s.Store.Filters(r.Context())
	if err != nil {
		return err
	}
	// Replacing a filter by chance would change what its rules do.
	name := strings.TrimSpace(r.PostFormValue("name"))
	if slices.ContainsFunc(saved, func(f store.SavedFilter) bool { return f.Name == name }) {
		return store.Errorf(store.ErrConflict, "there is already a filter %s; choose another name, or delete it first", name)
	}
	return redirect(w, r, "/rules", s.Store.SaveFilter(r.Context(), name, filter, cause(r)))
}

func (s *site) deleteFilter(w http.ResponseWriter, r *http.Request) error {
	return redirect(w, r, "/rules", s.Store.DeleteFilter(r.Context(), r.PathValue("name"), cause(r)))
}
