package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// CreateJob schedules the plan's items that have no Failure, and notes the others as refused. It leaves
// out each letter that has changed since the plan was made. If spec confirms a dry run that has a job
// already, it returns that job. rule is empty for a person's job.
func (s *Store) CreateJob(ctx context.Context, spec JobSpec, actor, rule string, plan Plan) (Job, error) {
	job := Job{JobSpec: spec, Actor: letter.Clean(actor), Rule: rule}
	err := s.write(ctx, func(tx *txn) (err error) {
		if job.ID, err = tx.confirmedAs(ctx, spec.DryRun); err != nil || job.ID != 0 {
			return err
		}
		if err := tx.checkRule(ctx, job, plan.AsOf); err != nil {
			return err
		}
		if job.ID, err = tx.reserve(ctx, "jobs", 1); err != nil {
			return err
		}
		for some := range slices.Chunk(plan.Items, chunk) {
			if err := tx.schedule(ctx, &job, some, plan.AsOf); err != nil {
				return err
			}
		}
		if job.Total == job.Failed {
			return Errorf(ErrConflict, "every letter has been changed or taken by another job meanwhile, so nothing was done")
		}
		return tx.insertJob(ctx, job)
	})
	if err != nil {
		return Job{}, err
	}
	return s.Job(ctx, job.ID)
}

// checkRule makes sure, now that no other replica can write, that the job's rule still wants it.
// If any rule or filter has been saved since asOf, the plan may be that of an old meaning.
func (tx *txn) checkRule(ctx context.Context, job Job, asOf int64) error {
	if job.Rule == "" {
		return nil
	}
	rules, err := tx.rules(ctx)
	if err != nil {
		return err
	}
	var saved int
	if err := tx.one(ctx, raw(`SELECT COUNT(*) FROM events WHERE id > ? AND action IN ('rule saved', 'filter saved')`, asOf), &saved); err != nil {
		return err
	}
	active, err := tx.jobs(ctx, raw(`WHERE finished_at = 0 AND rule = ?`, job.Rule))
	wanted := slices.ContainsFunc(rules, func(r Rule) bool { return r.Name == job.Rule && !r.Paused && r.Work == job.Work })
	if err == nil && (!wanted || saved > 0 || len(active) > 0) {
		return Errorf(ErrConflict, "the rule has been changed or paused, or already has a job")
	}
	return err
}

// schedule adds items to a job that is being created, and counts them in it.
func (tx *txn) schedule(ctx context.Context, job *Job, items []Item, asOf int64) error {
	// The sum keeps SQLite on the index of letters, however many events have come since.
	changed, err := column[letter.ID](ctx, tx.session, concat(raw(`SELECT DISTINCT letter FROM events WHERE id + 0 > ? AND`, asOf), in("letter", LetterIDs(items))))
	if err != nil {
		return err
	}
	var moves []move
	for _, item := range items {
		if item.Failure == "" && !slices.Contains(changed, item.Letter) {
			moves = append(moves, move{item.Letter, letter.Scheduled, "to " + job.Action.Label()})
		}
	}
	prior, err := tx.move(ctx, moves, job.Action.From(), Cause{job.Actor, job.Reason}, job.ID)
	if err != nil {
		return err
	}
	var rows, leftOut [][]any
	for _, item := range items {
		state, taken := prior[item.Letter]
		if !taken && item.Failure == "" {
			leftOut = append(leftOut, []any{job.ID, item.Letter})
			continue
		}
		rows = append(rows, []any{job.ID, job.Total, item.Letter, state, letter.Clean(item.Failure), 0, item.Topic})
		job.Total++
		job.Failed += int64(flag(!taken))
	}
	job.LeftOut += int64(len(leftOut))
	if err := tx.insert(ctx, `left_out`, leftOut, ""); err != nil {
		return err
	}
	return tx.insert(ctx, `items`, rows, "")
}

func (tx *txn) insertJob(ctx context.Context, job Job) error {
	if err := tx.exec(ctx, `UPDATE rules SET last_job = ? WHERE name = ?`, job.ID, job.Rule); err != nil {
		return err
	}
	if err := tx.exec(ctx, `UPDATE dry_runs SET job = ?, size = 0, plan = '' WHERE token = ?`, job.ID, job.DryRun); err != nil {
		return err
	}
	detail := fmt.Sprintf("%s %d (%s)", job.Action.Label(), job.Total-job.Failed, job.Filter)
	if job.LeftOut > 0 {
		detail += fmt.Sprintf(", leaving out %d that had changed", job.LeftOut)
	}
	tx.log(0, job.ID, Cause{job.Actor, job.Reason}, "job confirmed", detail)
	return tx.exec(ctx, `INSERT INTO jobs (id, state, spec, actor, rule, created_at, total, failed, left_out) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		job.ID, string(Queued), toJSON(job.JobSpec), job.Actor, job.Rule, tx.now, job.Total, job.Failed, job.LeftOut)
}

// LeftOut returns the letters that had changed between a job's dry run and its start, from the id from upwards.
func (s *Store) LeftOut(ctx context.Context, job int64, from letter.ID, limit int) ([]letter.ID, error) {
	return column[letter.ID](ctx, s.read, raw(`SELECT letter FROM left_out WHERE job = ? AND letter >= ? ORDER BY letter LIMIT ?`, job, from, limit))
}
