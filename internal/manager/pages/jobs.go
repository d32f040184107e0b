package pages

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

type reviewPage struct {
	*triage.Preview
	// Spec is Confirm as JSON. Verb says what confirming does.
	Spec, Verb string
}

func (s *site) review(w http.ResponseWriter, r *http.Request) error {
	filter, err := store.ParseFilter(filterValues(r, "action", "to", "to_source", "fetch_missing", "selection"))
	if err != nil {
		return err
	}
	if r.Form.Has("selection") && len(filter.ID) == 0 {
		return store.Errorf(store.ErrInvalid, "no letter is selected")
	}
	work := store.Work{
		Action: store.Action(r.FormValue("action")), FetchMissing: r.FormValue("fetch_missing") != "",
		Target: store.Target{To: strings.TrimSpace(r.FormValue("to")), ToSource: r.FormValue("to_source") != ""},
	}
	preview, err := s.DryRun(r.Context(), store.JobSpec{Work: work, Filter: filter, All: len(filter.Values()) == 0})
	if err != nil {
		return err
	}
	spec, err := json.Marshal(preview.Confirm)
	if err != nil {
		return err
	}
	page := reviewPage{preview, string(spec), title(work.Action.Label()) + " " + count(preview.Count, "letter")}
	if work.Action == store.Handle {
		page.Verb = "Mark " + count(preview.Count, "letter") + " as handled elsewhere"
	}
	return s.render(w, r, http.StatusOK, "review", "Dry run", page)
}

func formRate(r *http.Request) (float64, error) {
	rate, err := strconv.ParseFloat(cmp.Or(r.PostFormValue("rate"), "0"), 64)
	if err != nil {
		return 0, store.Errorf(store.ErrInvalid, "the rate must be a number")
	}
	return rate, nil
}

func (s *site) start(w http.ResponseWriter, r *http.Request) (err error) {
	var spec store.JobSpec
	if json.Unmarshal([]byte(r.PostFormValue("spec")), &spec) != nil {
		return store.Errorf(store.ErrInvalid, "a job starts from its dry run")
	}
	if spec.Rate, err = formRate(r); err != nil {
		return err
	}
	spec.Reason = cause(r).Reason
	job, err := s.Start(r.Context(), spec, cause(r).Actor)
	return redirect(w, r, "/jobs/"+strconv.FormatInt(job.ID, 10), err)
}

// numberOr0 suits ids, of which none is 0.
func numberOr0(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// listPage is a page of things with falling ids.
type listPage[T any] struct {
	Items []T
	Older string
}

func newListPage[T any](r *http.Request, items []T, id func(T) int64) listPage[T] {
	if len(items) <= pageSize {
		return listPage[T]{Items: items}
	}
	return listPage[T]{items[:pageSize], address(r.URL.Path, nil, "before", strconv.FormatInt(id(items[pageSize-1]), 10))}
}

func (s *site) jobs(w http.ResponseWriter, r *http.Request) error {
	jobs, err := s.Store.Jobs(r.Context(), numberOr0(r.FormValue("before")), pageSize+1)
	if err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "jobs", "Jobs", newListPage(r, jobs, func(job store.Job) int64 { return job.ID }))
}

func (s *site) audit(w http.ResponseWriter, r *http.Request) error {
	events, err := s.Store.Audit(r.Context(), numberOr0(r.FormValue("before")), pageSize+1)
	if err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "audit", "Audit", newListPage(r, events, func(event store.Event) int64 { return event.ID }))
}

func (s *site) job(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	page := struct {
		store.Job
		Failures    []store.Item
		FailedAgain int64
		Refresh     string
	}{}
	var err error
	if page.Job, err = s.Store.Job(ctx, numberOr0(r.PathValue("id"))); err != nil {
		return err
	}
	if page.Failed > 0 {
		if page.Failures, err = s.Store.Failures(ctx, page.ID, 0, pageSize); err != nil {
			return err
		}
	}
	if page.Active() {
		page.Refresh = "1s"
	} else if page.Action == store.Resend && time.Since(page.FinishedAt) < 15*time.Minute {
		page.Refresh = "5s" // Letters may yet fail again.
	}
	id := strconv.FormatInt(page.ID, 10)
	// The page of a large job that is still running is refreshed too often to count its letters.
	if page.Action == store.Resend && (!page.Active() || page.Total <= 20_000) {
		summary, err := s.Store.Summarise(ctx, store.Filter{Job: []string{id}, State: []string{"failed_again"}}, 0)
		if page.FailedAgain = summary.Total; err != nil {
			return err
		}
	}
	return s.render(w, r, http.StatusOK, "job", "Job "+id, page)
}

func (s *site) cancel(w http.ResponseWriter, r *http.Request) error {
	id := numberOr0(r.PathValue("id"))
	return redirect(w, r, "/jobs/"+strconv.FormatInt(id, 10), s.Cancel(r.Context(), id, cause(r)))
}
