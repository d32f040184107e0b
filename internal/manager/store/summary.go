package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// Group is the letters of one cause.
type Group struct {
	Fingerprint string                 `json:"fingerprint"`
	ErrorType   string                 `json:"error_type"`
	Pattern     string                 `json:"pattern" doc:"The error's text, without what differs between letters."`
	Example     string                 `json:"example" doc:"The start of a recent letter's error."`
	Stage       string                 `json:"stage"`
	Count       int64                  `json:"count"`
	States      map[letter.State]int64 `json:"states"`
	Workflows   []string               `json:"workflows"`
	Topics      []string               `json:"topics"`
	Groups      []string               `json:"groups"`
	FirstSeen   time.Time              `json:"first_seen" doc:"Of this cause in these topics and groups, whatever the state."`
	LastSeen    time.Time              `json:"last_seen"`
	// recent is where to look for Example.
	recent kindState
}

// Summary counts the letters that match a filter.
type Summary struct {
	Total  int64                  `json:"total"`
	States map[letter.State]int64 `json:"states"`
	Causes int                    `json:"causes" doc:"The number of groups, of which the largest are listed."`
	Groups []Group                `json:"groups"`
}

// counts is the FROM of kinds k, and of t with the number n of their matching letters in each state.
func (q *query) counts() fragment {
	if q.counted() {
		return q.totals()
	}
	return concat(raw(`FROM (SELECT l.kind, l.state, COUNT(*) AS n`), q.letters(q.access()),
		raw(`GROUP BY l.kind, l.state) t CROSS JOIN kinds k WHERE k.id = t.kind`))
}

// Summarise groups the matching letters by cause, and lists at most limit groups, largest first.
func (s *Store) Summarise(ctx context.Context, f Filter, limit int) (Summary, error) {
	q, err := s.prepare(ctx, f)
	if err != nil {
		return Summary{}, err
	}
	var row Group
	var workflow, topic, group string
	var state letter.State
	summary, groups := Summary{States: map[letter.State]int64{}, Groups: []Group{}}, map[string]*Group{}
	const columns = `SELECT k.fingerprint, k.error_type, k.pattern, k.stage, k.first_at, k.last_at, k.workflow, k.topic, k.group_name, k.id, t.state, t.n`
	err = s.read.each(ctx, concat(raw(columns), q.counts()), []any{
		&row.Fingerprint, &row.ErrorType, &row.Pattern, &row.Stage, asTime(&row.FirstSeen), asTime(&row.LastSeen),
		&workflow, &topic, &group, &row.recent.kind, asState(&state), &row.Count,
	}, func() error {
		g := groups[row.Fingerprint]
		row.recent.state = stateCode(state)
		if g == nil {
			g = new(row)
			g.Count, g.States, g.Workflows, g.Topics, g.Groups = 0, map[letter.State]int64{}, []string{}, []string{}, []string{}
			groups[row.Fingerprint] = g
		}
		g.Count += row.Count
		g.States[state] += row.Count
		g.Workflows, g.Topics, g.Groups = include(g.Workflows, workflow), include(g.Topics, topic), include(g.Groups, group)
		if row.FirstSeen.Before(g.FirstSeen) {
			g.FirstSeen = row.FirstSeen
		}
		if row.LastSeen.After(g.LastSeen) {
			g.LastSeen, g.recent = row.LastSeen, row.recent
		}
		summary.Total += row.Count
		summary.States[state] += row.Count
		return nil
	})
	sorted := slices.SortedFunc(maps.Values(groups), func(a, b *Group) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	for _, g := range sorted[:min(limit, len(sorted))] {
		summary.Groups = append(summary.Groups, *g)
	}
	summary.Causes = len(groups)
	if err != nil {
		return Summary{}, err
	}
	return summary, s.addExamples(ctx, summary.Groups)
}

func (s *Store) addExamples(ctx context.Context, groups []Group) error {
	if len(groups) == 0 {
		return nil
	}
	runs, byKind := make([]kindState, len(groups)), map[int64]*Group{}
	for i, g := range groups {
		runs[i], byKind[g.recent.kind] = g.recent, &groups[i]
	}
	const newest = `SELECT t.kind, COALESCE((SELECT substr(l.error, 1, 1000) FROM letters l WHERE l.kind = t.kind AND l.state = t.state
		ORDER BY l.failed_at DESC, l.id DESC LIMIT 1), '') FROM t`
	var kind int64
	var example string
	return s.read.each(ctx, concat(withRuns(runs), raw(newest)), []any{&kind, &example}, func() error {
		byKind[kind].Example = example
		return nil
	})
}

// include adds name to a sorted list, unless it is empty or already there.
func include(sorted []string, name string) []string {
	if at, found := slices.BinarySearch(sorted, name); !found && name != "" {
		return slices.Insert(sorted, at, name)
	}
	return sorted
}

// Total is the number of a workflow's letters in one state.
type Total struct {
	Workflow string       `json:"workflow"`
	State    letter.State `json:"state"`
	Count    int64        `json:"count"`
}

// Totals counts all letters.
func (s *Store) Totals(ctx context.Context) ([]Total, error) {
	query := concat(raw(`SELECT k.workflow, t.state, CAST(SUM(t.n) AS BIGINT)`), new(query).totals(), raw(`GROUP BY 1, 2 ORDER BY 1, 2`))
	return collect(ctx, s.read, query, func(t *Total) []any { return []any{&t.Workflow, asState(&t.State), &t.Count} })
}

// Choices returns the commonest values of the filter fields that have few, by field name.
func (s *Store) Choices(ctx context.Context) (map[string][]string, error) {
	choices := map[string][]string{}
	for name, field := range map[string]string{
		"workflow": "k.workflow", "topic": "k.topic", "group": "k.group_name", "stage": "k.stage",
		"error_type": "k.error_type", "message_type": "k.message_type",
	} {
		values, err := column[string](ctx, s.read, concat(raw(`SELECT `+field), new(query).totals(),
			raw(`AND `+field+` <> '' GROUP BY 1 ORDER BY SUM(t.n) DESC LIMIT 200`)))
		if err != nil {
			return nil, err
		}
		slices.Sort(values)
		choices[name] = values
	}
	return choices, nil
}
