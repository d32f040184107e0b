package store

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"math"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// MaxPage is the most letters that one page holds.
const MaxPage = 500

// Page is some letters, newest failure first.
type Page struct {
	Letters []letter.Letter `json:"letters"`
	Next    string          `json:"next_cursor,omitempty" doc:"The cursor of the next page, if there is one."`
}

// position is a letter's place in the order of pages.
type position struct{ failedAt, id int64 }

const cursorVersion = 1

func (p position) cursor() string {
	return base64.RawURLEncoding.EncodeToString(
		binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{cursorVersion}, uint64(p.failedAt)), uint64(p.id)))
}

func parseCursor(cursor string) (position, error) {
	if cursor == "" {
		return position{math.MaxInt64, math.MaxInt64}, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(data) != 17 || data[0] != cursorVersion {
		return position{}, Errorf(ErrInvalid, "the cursor is not one that an earlier page gave")
	}
	return position{int64(binary.BigEndian.Uint64(data[1:])), int64(binary.BigEndian.Uint64(data[9:]))}, nil
}

// List returns the page of matching letters that follows cursor, which is empty for the first.
func (s *Store) List(ctx context.Context, f Filter, cursor string, limit int) (Page, error) {
	ids, next, err := s.page(ctx, f, cursor, limit)
	if err != nil {
		return Page{}, err
	}
	letters, err := s.read.letters(ctx, ids)
	return Page{letters, next}, err
}

func (s *Store) page(ctx context.Context, f Filter, cursor string, limit int) (ids []letter.ID, next string, err error) {
	q, err := s.prepare(ctx, f)
	if err != nil {
		return nil, "", err
	}
	after, err := parseCursor(cursor)
	if err != nil {
		return nil, "", err
	}
	if limit < 1 || limit > MaxPage {
		return nil, "", Errorf(ErrInvalid, "a page holds from 1 to %d letters", MaxPage)
	}
	// One upper bound lets the index start at the right place.
	if q.until != nil && *q.until <= after.failedAt {
		after = position{*q.until, 0}
	}
	q.until = nil
	found, err := s.positions(ctx, q, after, limit+1)
	if err != nil {
		return nil, "", err
	}
	if len(found) > limit {
		found, next = found[:limit], found[limit-1].cursor()
	}
	ids = make([]letter.ID, len(found))
	for i, p := range found {
		ids[i] = letter.ID(p.id)
	}
	return ids, next, nil
}

func positionColumns(p *position) []any { return []any{&p.failedAt, &p.id} }

// newestFirst ends a WHERE with the page that follows after.
func newestFirst(failedAt, id string, after position, limit int) fragment {
	return raw(`AND (`+failedAt+`, `+id+`) < (?, ?) ORDER BY `+failedAt+` DESC, `+id+` DESC LIMIT ?`, after.failedAt, after.id, limit)
}

func (s *Store) positions(ctx context.Context, q *query, after position, limit int) ([]position, error) {
	way, order := q.access(), newestFirst("l.failed_at", "l.id", after, limit)
	switch {
	case way == byTrait:
		order = newestFirst("r.failed_at", "r.letter", after, limit)
	case way == byKind && len(q.rows) == 0:
		return s.merge(ctx, q, after, limit)
	case way == byKind:
		// Among few letters, search them all. Among many, go back in time and stop at a full page.
		var n int64
		if err := s.read.one(ctx, concat(raw(`SELECT CAST(COALESCE(SUM(t.n), 0) AS BIGINT)`), q.totals()), &n); err != nil {
			return nil, err
		}
		if n > 20_000 {
			way = byTime
		}
	}
	return collect(ctx, s.read, concat(raw(`SELECT l.failed_at, l.id`), q.letters(way), order), positionColumns)
}

// merge reads a page from the index of kinds, at a cost that does not grow with the number of letters.
// Each kind and state is one sorted run. Only the runs with the newest heads can reach the page, and
// nothing older than the last of those heads can.
func (s *Store) merge(ctx context.Context, q *query, after position, limit int) ([]position, error) {
	run := func(columns string, limit int) fragment {
		return concat(raw(`SELECT `+columns+` FROM `+q.indexed("letters_by_kind")),
			where(raw(`l.kind = t.kind AND l.state = t.state`), q.times("l.failed_at")), newestFirst("l.failed_at", "l.id", after, limit))
	}
	type head struct {
		kindState
		failedAt int64
	}
	heads, err := collect(ctx, s.read, concat(
		raw(`SELECT h.kind, h.state, h.failed_at FROM letters h WHERE h.id IN (SELECT (`), run("l.id", 1), raw(")"), q.totals(),
		raw(`) ORDER BY h.failed_at DESC, h.id DESC LIMIT ?`, limit),
	), func(h *head) []any { return []any{&h.kind, &h.state, &h.failedAt} })
	if err != nil || len(heads) == 0 {
		return nil, err
	}
	if len(heads) == limit {
		q.since = &heads[limit-1].failedAt
	}
	runs := make([]kindState, len(heads))
	for i, h := range heads {
		runs[i] = h.kindState
	}
	from := concat(raw(`t CROSS JOIN letters p WHERE p.id IN (`), run("l.id", limit), raw(")"))
	if q.postgres {
		from = concat(raw(`t CROSS JOIN LATERAL (`), run("l.failed_at, l.id", limit), raw(") p"))
	}
	return collect(ctx, s.read, concat(withRuns(runs), raw(`SELECT p.failed_at, p.id FROM`), from,
		raw(`ORDER BY p.failed_at DESC, p.id DESC LIMIT ?`, limit)), positionColumns)
}

// withRuns starts a statement in which the table t holds runs.
func withRuns(runs []kindState) fragment {
	rows := make([]fragment, len(runs))
	for i, run := range runs {
		rows[i] = raw(`(CAST(? AS BIGINT), CAST(? AS INTEGER))`, run.kind, run.state)
	}
	return concat(raw(`WITH t (kind, state) AS (VALUES`), join(", ", rows...), raw(`)`))
}

// LastID returns the id of the last letter to arrive, or 0.
func (s *Store) LastID(ctx context.Context) (letter.ID, error) { return s.read.lastID(ctx) }

func (s session) lastID(ctx context.Context) (letter.ID, error) {
	id, err := s.counter(ctx, "letters")
	return letter.ID(id), err
}

func (s session) counter(ctx context.Context, name string) (last int64, err error) {
	err = s.one(ctx, raw(`SELECT last FROM counters WHERE name = ?`, name), &last)
	return last, err
}

// Pin returns f with ages such as 1h replaced by the times that they mean now.
func (s *Store) Pin(f Filter) Filter {
	for _, bound := range []*string{&f.Since, &f.Until, &f.ArrivedSince, &f.ArrivedUntil} {
		if age, err := ParseAge(*bound); err == nil {
			*bound = s.Now().Add(-age).UTC().Format(time.RFC3339Nano)
		}
	}
	return f
}
