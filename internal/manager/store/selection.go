package store

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/search"
)

// Selection is the letters that a job would take.
type Selection struct {
	Filter Filter
	// States are the only ones that count, whatever the filter allows. Empty means all.
	States []letter.State
	// UpTo, if set, leaves out letters that arrived after the one with that id.
	UpTo *letter.ID
	// Rule, if set, leaves out letters that are too young for it, are at its limit, or have been in a job.
	Rule *Rule
}

func (s *Store) selecting(ctx context.Context, selection Selection) (*query, error) {
	q, err := s.prepare(ctx, selection.Filter)
	if err != nil {
		return nil, err
	}
	if len(q.states) == 0 {
		q.states = stateCodes(selection.States)
	} else if len(selection.States) > 0 {
		q.rows = append(q.rows, in("l.state", stateCodes(selection.States)))
	}
	// A rule acts with nobody watching, so a space at the end of its text must not stand for more than a space.
	if text := selection.Filter.Search; selection.Rule != nil && text != strings.TrimSpace(text) {
		q.rows = append(q.rows, q.holdsAnywhere(search.Literal(text)))
	}
	if selection.UpTo != nil {
		q.rows = append(q.rows, raw(`l.id <= ?`, *selection.UpTo))
	}
	return q, nil
}

// Select returns the letters of a selection, in the order of their origins.
func (s *Store) Select(ctx context.Context, selection Selection) ([]letter.ID, error) {
	q, err := s.selecting(ctx, selection)
	if err != nil {
		return nil, err
	}
	if selection.Rule != nil {
		q.rows = slices.Insert(q.rows, 0, concat(selection.Rule.whyNot(s.Now()), raw(`= ''`)))
	}
	const order = `ORDER BY COALESCE(l.first_topic, k.topic), COALESCE(l.first_partition, l.origin_partition),
		COALESCE(l.first_offset, l.origin_offset), l.id`
	return column[letter.ID](ctx, s.read, concat(raw(`SELECT l.id`), q.letters(q.access()), raw(order)))
}

// Omission counts the letters that match a rule, and that it leaves alone for one reason.
type Omission struct {
	Reason  string    `json:"reason" enum:"earlier_job,resend_limit,delay"`
	Count   int       `json:"count"`
	Example letter.ID `json:"example"`
}

// The reasons of an Omission.
const (
	EarlierJob  = "earlier_job"
	ResendLimit = "resend_limit"
	Delay       = "delay"
)

// whyNot is the reason for which the rule leaves the letter l alone, or empty text.
func (r *Rule) whyNot(now time.Time) fragment {
	delay, _ := ParseAge(r.Delay) // It was checked when the rule was saved.
	limit := math.MaxInt32
	if r.Action == Resend {
		limit = r.ResendLimit()
	}
	return raw(`CASE WHEN l.job <> 0 THEN '`+EarlierJob+`' WHEN l.resends >= ? THEN '`+ResendLimit+`' WHEN l.ingested_at > ? THEN '`+Delay+`' ELSE '' END`,
		limit, now.Add(-delay).UnixMilli())
}

// Omissions returns what the selection's Rule keeps out of it.
func (s *Store) Omissions(ctx context.Context, selection Selection) ([]Omission, error) {
	q, err := s.selecting(ctx, selection)
	if err != nil {
		return nil, err
	}
	query := concat(raw(`SELECT reason, COUNT(*), MIN(id) FROM (SELECT l.id,`), selection.Rule.whyNot(s.Now()), raw(`AS reason`),
		q.letters(q.access()), raw(`) o WHERE reason <> '' GROUP BY 1 ORDER BY 1 DESC`))
	return collect(ctx, s.read, query, func(o *Omission) []any { return []any{&o.Reason, &o.Count, &o.Example} })
}
