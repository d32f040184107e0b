package api

import (
	"context"
	"net/http"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

// JobPath names a job.
type JobPath struct {
	ID int64 `path:"id" minimum:"1"`
}

// JobList is a page of jobs.
type JobList struct {
	Jobs []store.Job `json:"jobs"`
	Next string      `json:"next_cursor,omitempty"`
}

// FailureList is a page of the letters that a job did not send.
type FailureList struct {
	Failures []store.Item `json:"failures"`
	Next     string       `json:"next_cursor,omitempty"`
}

// LeftOutList is a page of the letters that had changed between a job's dry run and its start.
type LeftOutList struct {
	Letters []letter.ID `json:"letters"`
	Next    string      `json:"next_cursor,omitempty"`
}

// EventList is a page of the audit.
type EventList struct {
	Events []store.Event `json:"events"`
	Next   string        `json:"next_cursor,omitempty"`
}

// LetterAction asks for a job on one letter.
type LetterAction struct {
	store.Target
	FetchMissing bool   `json:"fetch_missing,omitempty"`
	Reason       string `json:"reason" maxLength:"1000"`
}

func (s *server) jobRoutes() {
	route(s, operation("dry-run", http.MethodPost, "/jobs/dry-run", "Say what a job would do, and change nothing"),
		func(ctx context.Context, in *struct{ Body store.JobSpec }) (*triage.Preview, error) {
			return s.DryRun(ctx, in.Body)
		})

	start := operation("start-job", http.MethodPost, "/jobs", "Confirm a dry run, or start a job on the letters that match now")
	start.DefaultStatus = http.StatusAccepted
	route(s, start, func(ctx context.Context, in *struct{ Body store.JobSpec }) (store.Job, error) {
		return s.Start(ctx, in.Body, actor(ctx))
	})

	for _, action := range []store.Action{store.Resend, store.Dismiss, store.Handle, store.Reopen} {
		one := operation(string(action)+"-letter", http.MethodPost, "/letters/{id}/"+string(action), "Start a job on one letter: "+action.Label())
		one.DefaultStatus = http.StatusAccepted
		route(s, one, func(ctx context.Context, in *struct {
			LetterPath
			Body LetterAction
		}) (store.Job, error) {
			id := letter.ID(in.ID)
			if _, err := s.Store.Get(ctx, id); err != nil {
				return store.Job{}, err
			}
			work := store.Work{Action: action, Target: in.Body.Target, FetchMissing: in.Body.FetchMissing}
			return s.Start(ctx, store.JobSpec{Work: work, Filter: store.Filter{ID: []string{id.String()}}, Reason: in.Body.Reason}, actor(ctx))
		})
	}

	route(s, operation("list-jobs", http.MethodGet, "/jobs", "List jobs, newest first"), func(ctx context.Context, in *Paging) (list JobList, err error) {
		list.Jobs, list.Next, err = numbered(*in, func(before int64, limit int) ([]store.Job, error) { return s.Store.Jobs(ctx, before, limit) },
			func(job store.Job) int64 { return job.ID })
		return list, err
	})
	route(s, operation("get-job", http.MethodGet, "/jobs/{id}", "Get a job's progress"),
		func(ctx context.Context, in *JobPath) (store.Job, error) { return s.Store.Job(ctx, in.ID) })
	route(s, operation("list-failures", http.MethodGet, "/jobs/{id}/failures", "List the letters that a job did not send, and why"), func(ctx context.Context, in *struct {
		JobPath
		Paging
	}) (list FailureList, err error) {
		if _, err := s.Store.Job(ctx, in.ID); err != nil {
			return list, err
		}
		list.Failures, list.Next, err = numbered(in.Paging, func(from int64, limit int) ([]store.Item, error) { return s.Store.Failures(ctx, in.ID, from, limit) },
			func(item store.Item) int64 { return item.Seq + 1 })
		return list, err
	})
	route(s, operation("list-left-out", http.MethodGet, "/jobs/{id}/left_out", "List the letters that had changed since a job's dry run"), func(ctx context.Context, in *struct {
		JobPath
		Paging
	}) (list LeftOutList, err error) {
		if _, err := s.Store.Job(ctx, in.ID); err != nil {
			return list, err
		}
		list.Letters, list.Next, err = numbered(in.Paging, func(from int64, limit int) ([]letter.ID, error) {
			return s.Store.LeftOut(ctx, in.ID, letter.ID(from), limit)
		},
			func(id letter.ID) int64 { return int64(id) + 1 })
		return list, err
	})
	command(s, operation("cancel-job", http.MethodPost, "/jobs/{id}/cancel", "Stop a job after what is in flight"), func(ctx context.Context, in *struct {
		JobPath
		Why
	}) error {
		return s.Cancel(ctx, in.ID, in.cause(ctx))
	})
	route(s, operation("list-audit", http.MethodGet, "/audit", "List edits, and changes to jobs, filters and rules, newest first"), func(ctx context.Context, in *struct {
		store.AuditFilter
		Paging
	}) (list EventList, err error) {
		list.Events, list.Next, err = numbered(in.Paging, func(before int64, limit int) ([]store.Event, error) {
			return s.Store.Audit(ctx, in.AuditFilter, before, limit)
		},
			func(event store.Event) int64 { return event.ID })
		return list, err
	})
}
