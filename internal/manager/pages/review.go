package pages

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/guard"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/internal/web"
)

// reviewPage is a dry run, and the one form that either confirms it or asks for another. The job is made
// from the fields that the reader sees, and starts only if they are those of the dry run.
type reviewPage struct {
	// Preview is nil if the form has a mistake that rules out a dry run.
	Preview *triage.Preview
	Spec    store.JobSpec
	// Verb says what confirming does. Rate is as it was typed.
	Verb, Rate, Problem string
}

// readJob reads the form's fields, and takes the others for the filter.
func readJob(form url.Values) (spec store.JobSpec, err error) {
	spec = store.JobSpec{DryRun: form.Get("dry_run"), Reason: form.Get("reason"), Work: store.Work{
		Action: store.Action(form.Get("action")), FetchMissing: form.Get("fetch_missing") != "",
		Target: store.Target{To: strings.TrimSpace(form.Get("to")), ToSource: form.Get("to_source") != ""},
	}}
	values := withoutBlanks(form, "action", "to", "to_source", "fetch_missing", "selection", "reason", "rate", "dry_run")
	if spec.Filter, err = store.ParseFilter(values); err == nil && form.Has("selection") && len(spec.Filter.ID) == 0 {
		err = store.Errorf(store.ErrInvalid, "no letter is selected")
	}
	spec.All = len(values) == 0
	return spec, err
}

func (s *site) review(w http.ResponseWriter, r *http.Request) error { return s.showReview(w, r, nil) }

// showReview makes a new dry run of the request's form. problem is why the last one was not confirmed, or nil.
func (s *site) showReview(w http.ResponseWriter, r *http.Request, problem error) error {
	spec, err := readJob(r.Form)
	if err != nil {
		return err
	}
	page := reviewPage{Spec: spec, Rate: r.FormValue("rate")}
	if !r.Form.Has("rate") {
		page.Rate = "100"
	}
	dryRun := s.Estimate
	if guard.UserOf(r.Context()).Role == guard.Operator {
		dryRun = s.DryRun
	}
	spec.Reason = "" // It is checked when it is used.
	switch page.Preview, err = dryRun(r.Context(), spec); {
	case errors.Is(err, store.ErrInvalid) && spec.Action == store.Resend:
		problem = err
	case err != nil:
		return err
	case spec.Action == store.Handle:
		page.Verb = "Mark " + web.Count(page.Preview.Count, "letter") + " as handled elsewhere"
	default:
		page.Verb = web.Title(spec.Action.Label()) + " " + web.Count(page.Preview.Count, "letter")
	}
	if page.Preview != nil {
		page.Spec.Filter = page.Preview.Confirm.Filter // Its ages have become times.
	}
	return s.renderForm(w, r, "review", "Dry run", &page, &page.Problem, problem)
}

func (s *site) start(w http.ResponseWriter, r *http.Request) error {
	spec, err := readJob(r.PostForm)
	if err == nil && spec.DryRun == "" {
		err = store.Errorf(store.ErrInvalid, "a job starts from its dry run")
	}
	if err == nil {
		spec.Rate, err = formRate(r)
	}
	var job store.Job
	if err == nil {
		job, err = s.Start(r.Context(), spec, cause(r).Actor)
	}
	if errors.Is(err, store.ErrOtherRequest) {
		err = store.Errorf(store.ErrConflict, "the form had changed since its dry run, so nothing was done. This is a new dry run of it")
	}
	if isMistake(err) {
		return s.showReview(w, r, err)
	}
	return redirect(w, r, "/jobs/"+strconv.FormatInt(job.ID, 10), err)
}

func formRate(r *http.Request) (float64, error) {
	rate, err := strconv.ParseFloat(cmp.Or(strings.TrimSpace(r.FormValue("rate")), "0"), 64)
	if err != nil {
		return 0, store.Errorf(store.ErrInvalid, "the rate must be a number")
	}
	return rate, nil
}
