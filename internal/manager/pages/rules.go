package pages

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

type rulesPage struct {
	Rules   []store.Rule
	Filters []store.SavedFilter
	// Busy has the job of each rule that has one under way.
	Busy map[string]*store.Job
	// Form is what the form for a new rule holds. Open is set if someone has been filling it in.
	Form    url.Values
	Open    bool
	Problem string
}

func (s *site) rules(w http.ResponseWriter, r *http.Request) error { return s.showRules(w, r, nil) }

func (s *site) showRules(w http.ResponseWriter, r *http.Request, problem error) (err error) {
	page := rulesPage{Busy: map[string]*store.Job{}, Form: r.Form, Open: r.Form.Has("action")}
	if !page.Open {
		page.Form = url.Values{"delay": {"5m"}, "max_resends": {"3"}, "rate": {"100"}}
	}
	if page.Rules, err = s.Store.Rules(r.Context()); err != nil {
		return err
	}
	if page.Filters, err = s.Store.Filters(r.Context()); err != nil {
		return err
	}
	active, err := s.Store.ActiveJobs(r.Context())
	if err != nil {
		return err
	}
	for _, job := range active {
		page.Busy[job.Rule] = &job
	}
	return s.renderForm(w, r, "rules", "Rules", &page, &page.Problem, problem)
}

// rulePage is the dry run of a rule that is about to be started or resumed.
type rulePage struct {
	Name    string
	Spec    store.RuleSpec
	Filter  store.Filter
	Resume  bool
	Preview *triage.RulePreview
	Form    url.Values
	Problem string
}

// Shown stands for what the reader agrees to. Someone else may change a saved filter or a rule meanwhile.
func (p *rulePage) Shown() string {
	return url.QueryEscape(p.Spec.String()) + "&" + p.Filter.Values().Encode()
}

// readRule returns the rule of the form, or the stored one that it asks to resume. exists is set if that very rule is stored.
func (s *site) readRule(r *http.Request) (page *rulePage, exists bool, err error) {
	field := func(name string) string { return strings.TrimSpace(r.FormValue(name)) }
	page = &rulePage{Name: field("name"), Resume: field("resume") != "", Form: withoutBlanks(r.Form, "shown")}
	rules, err := s.Store.Rules(r.Context())
	if err != nil {
		return nil, false, err
	}
	at := slices.IndexFunc(rules, func(rule store.Rule) bool { return rule.Name == page.Name })
	switch {
	case page.Resume && at < 0:
		return nil, false, store.Errorf(store.ErrNotFound, "there is no rule %q", page.Name)
	case page.Resume:
		page.Spec = rules[at].RuleSpec
	default:
		page.Spec = store.RuleSpec{Filter: field("filter"), Delay: field("delay"), Work: store.Work{Action: store.Action(field("action")), Target: store.Target{To: field("to")}}}
		if page.Spec.Rate, err = formRate(r); err != nil {
			return nil, false, err
		}
		if page.Spec.MaxResends, err = strconv.Atoi(cmp.Or(field("max_resends"), "0")); err != nil {
			return nil, false, store.Errorf(store.ErrInvalid, "the most resends must be a whole number")
		}
		if at >= 0 && rules[at].String() != page.Spec.String() {
			return nil, false, store.Errorf(store.ErrConflict, "there is already a rule %s", page.Name)
		}
	}
	page.Filter, _, err = s.savedFilter(r.Context(), page.Spec.Filter)
	return page, at >= 0, cmp.Or(err, store.CheckName(page.Name))
}

func (s *site) savedFilter(ctx context.Context, name string) (_ store.Filter, found bool, err error) {
	saved, err := s.Store.Filters(ctx)
	if at := slices.IndexFunc(saved, func(f store.SavedFilter) bool { return f.Name == name }); at >= 0 {
		return saved[at].Filter, true, nil
	}
	return store.Filter{}, false, err
}

func (s *site) reviewRule(w http.ResponseWriter, r *http.Request) error { return s.showRule(w, r, nil) }

func (s *site) showRule(w http.ResponseWriter, r *http.Request, problem error) error {
	page, _, err := s.readRule(r)
	if err == nil {
		page.Preview, err = s.DryRunRule(r.Context(), page.Spec)
	}
	if isMistake(err) {
		return s.showRules(w, r, err)
	} else if err != nil {
		return err
	}
	return s.renderForm(w, r, "rule", "Dry run of a rule", page, &page.Problem, problem)
}

// startRule creates or resumes the rule that its dry run showed. Doing so twice changes nothing.
func (s *site) startRule(w http.ResponseWriter, r *http.Request) error {
	page, exists, err := s.readRule(r)
	switch {
	case err != nil:
	case r.PostFormValue("shown") != page.Shown():
		return s.showRule(w, r, store.Errorf(store.ErrConflict, "the rule or its filter had changed since the dry run, so it was not started. This is a new dry run"))
	case page.Resume:
		err = s.Store.PauseRule(r.Context(), page.Name, false, cause(r))
	case !exists:
		err = s.Store.SaveRule(r.Context(), page.Name, page.Spec, cause(r))
	}
	if isMistake(err) {
		return s.showRules(w, r, err)
	}
	return redirect(w, r, "/rules", err)
}

func (s *site) pauseRule(w http.ResponseWriter, r *http.Request) error {
	return redirect(w, r, "/rules", s.Store.PauseRule(r.Context(), r.PathValue("name"), true, cause(r)))
}

func (s *site) deleteRule(w http.ResponseWriter, r *http.Request) error {
	return redirect(w, r, "/rules", unlessGone(s.Store.DeleteRule(r.Context(), r.PathValue("name"), cause(r))))
}

func (s *site) saveFilter(w http.ResponseWriter, r *http.Request) error {
	filter, err := store.ParseFilter(filterValues(r))
	if err != nil {
		return err
	}
	name := strings.TrimSpace(r.PostFormValue("name"))
	switch old, found, findErr := s.savedFilter(r.Context(), name); {
	case findErr != nil:
		return findErr
	case !found:
		err = s.Store.SaveFilter(r.Context(), name, filter, cause(r))
	case old.Values().Encode() != filter.Values().Encode():
		// Replacing a filter by chance would change what its rules do.
		err = store.Errorf(store.ErrConflict, "there is already a filter %s; choose another name, or delete it first", name)
	}
	if isMistake(err) {
		return s.showLetters(w, r, err)
	}
	return redirect(w, r, "/rules", err)
}

func (s *site) deleteFilter(w http.ResponseWriter, r *http.Request) error {
	err := unlessGone(s.Store.DeleteFilter(r.Context(), r.PathValue("name"), cause(r)))
	if isMistake(err) {
		return s.showRules(w, r, err)
	}
	return redirect(w, r, "/rules", err)
}
