package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// Plan is the letters that a job is to take, in order, as they were at one moment.
type Plan struct {
	// AsOf is what LastChange gave before the letters were chosen. A letter with a later change is left out.
	AsOf  int64
	Items []Item
	// Obstacle says why the job would do nothing. It is empty if the job has a letter to act on.
	Obstacle string
}

// LastChange returns the id of the latest event. Writers take turns, so every later change has a higher one.
func (s *Store) LastChange(ctx context.Context) (int64, error) { return s.read.counter(ctx, "events") }

// ErrOtherRequest is the conflict of a confirmation that asks for something else than its dry run showed.
var ErrOtherRequest = Errorf(ErrConflict, "the action, the target or the filter is not that of the dry run, so nothing was done; make a new dry run")

// Dry runs are forgotten after dryRunTerm, or sooner, oldest first, once their plans fill dryRunBytes.
const (
	dryRunTerm  = 24 * time.Hour
	dryRunBytes = 256 << 20
)

// DryRuns keeps the plans that have been shown, so that any replica can confirm one.
type DryRuns struct{ store *Store }

// DryRuns returns the store's dry runs.
func (s *Store) DryRuns() DryRuns { return DryRuns{s} }

// request stands for what a confirmation may not change. It may give its own reason and rate.
func (spec JobSpec) request() int64 {
	return letter.Hash(string(spec.Action), spec.To, strconv.FormatBool(spec.ToSource), strconv.FormatBool(spec.FetchMissing), spec.Filter.Values().Encode())
}

// Save keeps the plan of spec, which has its UpTo, and returns the token that confirms it.
func (d DryRuns) Save(ctx context.Context, spec JobSpec, plan Plan) (token string, err error) {
	token, text := rand.Text(), encodePlan(plan)
	return token, d.store.write(ctx, func(tx *txn) error {
		const forget = `DELETE FROM dry_runs WHERE created_at < ? OR job = 0 AND token IN
			(SELECT token FROM (SELECT token, SUM(size) OVER (ORDER BY created_at DESC, token) AS kept FROM dry_runs) d WHERE kept > ?)`
		if err := tx.exec(ctx, forget, tx.now-dryRunTerm.Milliseconds(), dryRunBytes); err != nil {
			return err
		}
		return tx.insert(ctx, `dry_runs`, [][]any{{token, spec.request(), *spec.UpTo, tx.now, 0, len(text), text}}, "")
	})
}

// Find returns the token of the latest dry run that gave spec, or "". It serves clients that pass on only
// the fields of a confirmation that they know. A confirmed dry run counts, so that confirming twice gives one job.
func (d DryRuns) Find(ctx context.Context, spec JobSpec) (token string, err error) {
	const query = `SELECT COALESCE((SELECT token FROM dry_runs WHERE request = ? AND up_to = ? ORDER BY created_at DESC, job LIMIT 1), '')`
	err = d.store.read.one(ctx, raw(query, spec.request(), *spec.UpTo), &token)
	return token, err
}

// Load returns the plan of the dry run that spec confirms or, if that has been confirmed before, its job.
func (d DryRuns) Load(ctx context.Context, spec JobSpec) (plan Plan, job int64, err error) {
	var request int64
	var upTo letter.ID
	var text string
	err = d.store.read.one(ctx, raw(`SELECT request, up_to, job, plan FROM dry_runs WHERE token = ?`, letter.Clean(spec.DryRun)), &request, &upTo, &job, &text)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return plan, 0, Errorf(ErrConflict, "the dry run is too old or unknown, so nothing was done; make a new one")
	case err != nil:
		return plan, 0, err
	case request != spec.request(), spec.UpTo != nil && *spec.UpTo != upTo:
		return plan, 0, ErrOtherRequest
	case job != 0:
		return plan, job, nil
	}
	plan, err = decodePlan(text)
	return plan, 0, err
}

// confirmedAs returns the job that a dry run has become, or 0.
func (tx *txn) confirmedAs(ctx context.Context, token string) (job int64, err error) {
	err = tx.one(ctx, raw(`SELECT COALESCE(MAX(job), 0) FROM dry_runs WHERE token = ?`, token), &job)
	return job, err
}

const planVersion = 1

// storedPlan names each distinct fate once. Letters has each letter's id and the index of its fate.
type storedPlan struct {
	Version  int        `json:"version"`
	AsOf     int64      `json:"as_of"`
	Obstacle string     `json:"obstacle,omitempty"`
	Fates    []fate     `json:"fates"`
	Letters  [][2]int64 `json:"letters"`
}

type fate struct {
	Topic   string `json:"topic,omitempty"`
	Failure string `json:"failure,omitempty"`
}

func encodePlan(plan Plan) string {
	stored, indexes := storedPlan{Version: planVersion, AsOf: plan.AsOf, Obstacle: plan.Obstacle}, map[fate]int{}
	for _, item := range plan.Items {
		f := fate{item.Topic, item.Failure}
		if _, known := indexes[f]; !known {
			indexes[f], stored.Fates = len(stored.Fates), append(stored.Fates, f)
		}
		stored.Letters = append(stored.Letters, [2]int64{int64(item.Letter), int64(indexes[f])})
	}
	return toJSON(stored)
}

func decodePlan(text string) (Plan, error) {
	var stored storedPlan
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return Plan{}, fmt.Errorf("read a stored dry run: %w", err)
	}
	if stored.Version != planVersion {
		return Plan{}, Errorf(ErrConflict, "the dry run was made by a newer Spillway; make a new one")
	}
	plan := Plan{AsOf: stored.AsOf, Obstacle: stored.Obstacle, Items: make([]Item, len(stored.Letters))}
	for i, pair := range stored.Letters {
		f := stored.Fates[pair[1]]
		plan.Items[i] = Item{Letter: letter.ID(pair[0]), Topic: f.Topic, Failure: f.Failure}
	}
	return plan, nil
}
