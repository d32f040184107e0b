package pages

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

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
	return listPage[T]{items[:pageSize], address(r.URL.Path, filterValues(r), "before", strconv.FormatInt(id(items[pageSize-1]), 10))}
}

func (s *site) jobs(w http.ResponseWriter, r *http.Request) error {
	jobs, err := s.Store.Jobs(r.Context(), numberOr0(r.FormValue("before")), pageSize+1)
	if err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "jobs", "Jobs", newListPage(r, jobs, func(job store.Job) int64 { return job.ID }))
}

type jobPage struct {
	store.Job
	Failures []store.Item
	// Changed are the first of the letters that were left out.
	Changed []letter.ID
	// FailedAgain means nothing unless Counted is set.
	FailedAgain int64
	Counted     bool
	// Refresh is in seconds. It is 0 once nothing more can change.
	Refresh int
}

func (s *site) job(w http.ResponseWriter, r *http.Request) (err error) {
	ctx := r.Context()
	var page jobPage
	if page.Job, err = s.Store.Job(ctx, numberOr0(r.PathValue("id"))); err != nil {
		return err
	}
	if page.Failed > 0 {
		if page.Failures, err = s.Store.Failures(ctx, page.ID, 0, pageSize); err != nil {
			return err
		}
	}
	if page.Changed, err = s.Store.LeftOut(ctx, page.ID, 0, 20); err != nil {
		return err
	}
	if page.Active() {
		page.Refresh = 1
	} else if page.Action == store.Resend && time.Since(page.FinishedAt) < 15*time.Minute {
		page.Refresh = 5 // Letters may yet fail again.
	}
	id := strconv.FormatInt(page.ID, 10)
	// The page of a large job that is still running is refreshed too often to count its letters.
	page.Counted = page.Action == store.Resend && (!page.Active() || page.Total <= 20_000)
	if page.Counted {
		summary, err := s.Store.Summarise(ctx, store.Filter{Job: []string{id}, State: []string{"failed_again"}}, 0)
		page.FailedAgain = summary.Total
		if err != nil {
			return err
		}
	}
	return s.render(w, r, http.StatusOK, "job", "Job "+id, page)
}

func (s *site) cancel(w http.ResponseWriter, r *http.Request) error {
	id := numberOr0(r.PathValue("id"))
	err := s.Cancel(r.Context(), id, cause(r))
	if errors.Is(err, store.ErrConflict) {
		err = nil // It has finished, and its page says how.
	}
	return redirect(w, r, "/jobs/"+strconv.FormatInt(id, 10), err)
}
