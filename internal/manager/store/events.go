package store

import (
	"context"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/search"
)

// System is the actor of changes that nobody asked for.
const System = "manager"

// Cause says who made a change, and why.
type Cause struct{ Actor, Reason string }

// Event is one change.
type Event struct {
	ID     int64     `json:"id"`
	At     time.Time `json:"at"`
	Actor  string    `json:"actor"`
	Action string    `json:"action" doc:"The state that a letter entered, or what else was done."`
	Reason string    `json:"reason"`
	Detail string    `json:"detail,omitempty"`
	Job    int64     `json:"job,omitempty"`
	Letter letter.ID `json:"letter,omitempty"`
	Edit   int       `json:"edit,omitempty" doc:"In a letter's history: the number of the edit that was made, discarded or resent."`
}

func (tx *txn) log(id letter.ID, job int64, cause Cause, action, detail string) {
	tx.events = append(tx.events, []any{nil, id, job, tx.now, letter.Clean(cause.Actor), action, letter.Clean(cause.Reason), letter.Clean(detail)})
}

func (tx *txn) flushEvents(ctx context.Context) error {
	rows := tx.events
	tx.events = nil
	if len(rows) == 0 {
		return nil
	}
	first, err := tx.reserve(ctx, "events", len(rows))
	if err != nil {
		return err
	}
	for i, row := range rows {
		row[0] = first + int64(i)
	}
	return tx.insert(ctx, `events`, rows, "")
}

func (s session) events(ctx context.Context, rest fragment) ([]Event, error) {
	query := concat(raw(`SELECT id, at, actor, action, reason, detail, job, letter FROM events`), rest)
	return collect(ctx, s, query, func(e *Event) []any {
		return []any{&e.ID, asTime(&e.At), &e.Actor, &e.Action, &e.Reason, &e.Detail, &e.Job, &e.Letter}
	})
}

func (s session) history(ctx context.Context, id letter.ID) ([]Event, error) {
	history, err := s.events(ctx, raw(`WHERE letter = ? ORDER BY id`, id))
	numberEdits(history)
	return history, err
}

// History returns a letter's changes, oldest first.
func (s *Store) History(ctx context.Context, id letter.ID) ([]Event, error) {
	return s.read.history(ctx, id)
}

// AuditFilter chooses events of the audit. An event must match every field that is set.
type AuditFilter struct {
	Actor string `query:"actor" maxLength:"1000" doc:"Who made the change."`
	Kind  string `query:"kind" enum:"job,edit,rule,filter,letters" doc:"What was changed. letters is what retention removed."`
	Text  string `query:"q" maxLength:"1000" doc:"Text in the reason or the detail."`
}

// Audit returns the edits, and the changes to jobs, filters and rules, newest first. before is an event's id, or 0.
func (s *Store) Audit(ctx context.Context, f AuditFilter, before int64, limit int) ([]Event, error) {
	// The first condition is that of the index events_in_audit.
	conditions := []fragment{raw(`(letter = 0 OR action = 'edited' OR action = 'edit discarded')`), below("id", before)}
	if f.Actor != "" {
		conditions = append(conditions, raw(`actor = ?`, letter.Clean(f.Actor)))
	}
	if f.Kind != "" {
		conditions = append(conditions, raw(`substr(action, 1, ?) = ?`, len(f.Kind), letter.Clean(f.Kind)))
	}
	if f.Text != "" {
		q := query{postgres: s.read.postgres}
		conditions = append(conditions, q.holds(q.asBytes(`reason || ' ' || detail`), search.Typed(names.Cut(letter.Clean(f.Text), maxText))))
	}
	return s.read.events(ctx, concat(where(conditions...), raw(`ORDER BY id DESC LIMIT ?`, limit)))
}

func below(column string, id int64) fragment {
	if id == 0 {
		return fragment{}
	}
	return raw(column+` < ?`, id)
}

type move struct {
	id     letter.ID
	to     letter.State
	detail string
}

// move changes the state of those letters that are in one of the states from, and returns the state
// that each of them had. It is the only way in which a state changes.
func (tx *txn) move(ctx context.Context, moves []move, from []letter.State, cause Cause, job int64) (map[letter.ID]int, error) {
	type row struct {
		id, next letter.ID
		kindState
	}
	prior := make(map[letter.ID]int, len(moves))
	for some := range slices.Chunk(moves, chunk) {
		wanted := make(map[letter.ID]move, len(some))
		ids := make([]letter.ID, len(some))
		for i, m := range some {
			wanted[m.id], ids[i] = m, m.id
		}
		rows, err := collect(ctx, tx.session, concat(raw(`SELECT id, next_id, kind, state FROM letters WHERE`), in("id", ids)),
			func(r *row) []any { return []any{&r.id, &r.next, &r.kind, &r.state} })
		if err != nil {
			return nil, err
		}
		byState, allowed := map[int][]letter.ID{}, stateCodes(from)
		for _, r := range rows {
			if !slices.Contains(allowed, r.state) {
				continue
			}
			m := wanted[r.id]
			tx.log(r.id, job, cause, string(m.to), m.detail)
			if m.to == letter.Resent && r.next != 0 {
				m.to = letter.FailedAgain
				tx.log(r.id, 0, Cause{System, "the resend failed"}, string(m.to), "became letter "+r.next.String())
			}
			to := stateCode(m.to)
			prior[r.id], byState[to] = r.state, append(byState[to], r.id)
			tx.totals[r.kindState]--
			tx.totals[kindState{r.kind, to}]++
		}
		for state, ids := range byState {
			set := raw(`UPDATE letters SET state = ?, changed_at = ?`, state, tx.now)
			if state == stateCode(letter.New) {
				set = concat(set, raw(`, next_id = 0`)) // Its next resend has yet to fail.
			}
			if job != 0 {
				set = concat(set, raw(`, job = ?`, job))
			}
			if err := tx.run(ctx, set, where(in("id", ids))); err != nil {
				return nil, err
			}
		}
		if err := tx.flushEvents(ctx); err != nil {
			return nil, err
		}
	}
	return prior, nil
}

func stateCodes(states []letter.State) []int {
	codes := make([]int, len(states))
	for i, state := range states {
		codes[i] = stateCode(state)
	}
	return codes
}
