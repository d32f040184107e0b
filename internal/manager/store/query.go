package store

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/search"
)

// query is a filter as conditions, sorted by the table that can answer them.
type query struct {
	postgres bool
	// kinds are conditions on k; states are codes.
	kinds  []fragment
	states []int
	// since and until bound failed_at where they are not nil.
	since, until *int64
	// traits has the hashes of each name's values.
	traits [][]int64
	// rows are the remaining conditions on l. If byID, one of them names the letters outright.
	rows []fragment
	byID bool
	// texts and key are what rows search for. blocks, if not nil, are the few of the search index that may hold them.
	texts  []search.Text
	key    string
	blocks []int64
}

func (s session) compile(f Filter, now time.Time) (*query, error) {
	if err := f.checkSize(); err != nil {
		return nil, err
	}
	q := &query{postgres: s.postgres, byID: len(f.ID)+len(f.Job) > 0}
	q.kinds = slices.DeleteFunc([]fragment{
		in("k.workflow", f.Workflow), in("k.topic", f.Topic), in("k.group_name", f.Group), in("k.stage", f.Stage),
		in("k.error_type", f.ErrorType), in("k.fingerprint", f.Fingerprint), in("k.message_type", f.MessageType), in("k.format", f.Format),
	}, func(c fragment) bool { return c.text == "" })
	for _, name := range f.State {
		code := stateCode(letter.State(name))
		if code < 0 {
			return nil, Errorf(ErrInvalid, "there is no state %q; use new, scheduled, resent, failed_again, dismissed or handled_elsewhere", name)
		}
		q.states = append(q.states, code)
	}
	for _, step := range []func(Filter) error{q.addNumbers, q.addTraits, func(f Filter) error { return q.addTimes(f, now) }} {
		if err := step(f); err != nil {
			return nil, err
		}
	}
	q.addTexts(f)
	return q, nil
}

// prepare compiles a filter that is about to be run, and asks the search index about its texts.
func (s *Store) prepare(ctx context.Context, f Filter) (*query, error) {
	q, err := s.read.compile(f, s.Now())
	if err != nil {
		return nil, err
	}
	return q, s.SearchIndex().narrow(ctx, q)
}

func (q *query) addNumbers(f Filter) error {
	for _, field := range []struct {
		name, column, after string
		values              []string
		bits                int
	}{
		{"id", "l.id", "", f.ID, 64},
		{"job", "l.id IN (SELECT letter FROM items WHERE job", ")", f.Job, 64},
		{"partition", "l.origin_partition", "", f.Partition, 32},
		{"offset", "l.origin_offset", "", f.Offset, 64},
	} {
		var numbers []int64
		for _, text := range field.values {
			n, err := strconv.ParseInt(text, 10, field.bits)
			if err != nil {
				return Errorf(ErrInvalid, "%s is %q, which is not a whole number", field.name, text)
			}
			numbers = append(numbers, n)
		}
		if len(numbers) > 0 {
			q.rows = append(q.rows, concat(in(field.column, numbers), raw(field.after)))
		}
	}
	return nil
}

func (q *query) addTraits(f Filter) error {
	byName := map[string][]int64{}
	for _, trait := range f.Trait {
		name, value, ok := strings.Cut(trait, "=")
		if !ok {
			return Errorf(ErrInvalid, "trait is %q; write name=value", trait)
		}
		byName[name] = append(byName[name], letter.Hash(name, value))
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		q.traits = append(q.traits, byName[name])
	}
	return nil
}

func (q *query) addTimes(f Filter, now time.Time) error {
	for _, bound := range []struct {
		name, text string
		add        func(ms int64)
	}{
		{"since", f.Since, func(ms int64) { q.since = &ms }},
		{"until", f.Until, func(ms int64) { q.until = &ms }},
		{"arrived_since", f.ArrivedSince, func(ms int64) { q.rows = append(q.rows, raw(`l.ingested_at >= ?`, ms)) }},
		{"arrived_until", f.ArrivedUntil, func(ms int64) { q.rows = append(q.rows, raw(`l.ingested_at < ?`, ms)) }},
	} {
		if bound.text == "" {
			continue
		}
		ms, err := parseTime(bound.name, bound.text, now)
		if err != nil {
			return err
		}
		bound.add(ms)
	}
	return nil
}

// counted reports whether the totals can answer the query, without a look at any letter.
func (q *query) counted() bool {
	return len(q.rows)+len(q.traits) == 0 && q.since == nil && q.until == nil
}

func (q *query) narrowsKinds() bool { return len(q.kinds)+len(q.states) > 0 }

// totals is the FROM and WHERE of the matching kinds k and their totals t.
func (q *query) totals() fragment {
	return concat(raw(`FROM kinds k CROSS JOIN totals t`), where(append([]fragment{raw(`t.kind = k.id AND t.n > 0`), in("t.state", q.states)}, q.kinds...)...))
}

func (q *query) times(column string) fragment {
	var bounds []fragment
	if q.since != nil {
		bounds = append(bounds, raw(column+` >= ?`, *q.since))
	}
	if q.until != nil {
		bounds = append(bounds, raw(column+` < ?`, *q.until))
	}
	return join(" AND ", bounds...)
}

// access is a way to reach a query's letters.
type access int

const (
	byID access = iota
	byBlock
	byTrait
	byKind
	byTime
)

func (q *query) access() access {
	switch {
	case q.byID:
		return byID
	case q.blocks != nil:
		return byBlock
	case len(q.traits) > 0:
		return byTrait
	case q.narrowsKinds():
		return byKind
	}
	return byTime
}

// indexed names SQLite's index, or with "" its primary key. It has no statistics to choose one by; PostgreSQL has.
func (q *query) indexed(index string) string {
	if q.postgres {
		return "letters l"
	}
	if index == "" {
		return "letters l NOT INDEXED"
	}
	return "letters l INDEXED BY " + index
}

// inBlock is true of the letters l of a block. PostgreSQL cannot tell how few a range holds, so it is given their ids.
func (q *query) inBlock(block string) fragment {
	first := `CAST(` + block + ` AS BIGINT) * ` + strconv.Itoa(blockSize)
	last := first + ` + ` + strconv.Itoa(blockSize-1)
	if q.postgres {
		return raw(`l.id = ANY (ARRAY(SELECT generate_series(` + first + `, ` + last + `)))`)
	}
	return raw(`l.id BETWEEN ` + first + ` AND ` + last)
}

// letters is the FROM and WHERE of the matching letters l and their kinds k. SQLite reads the tables
// of a CROSS JOIN in the order given.
func (q *query) letters(way access) fragment {
	conditions := slices.Concat([]fragment{raw(`k.id = l.kind`), in("l.state", q.states), q.times("l.failed_at")}, q.kinds)
	from, traits := "", q.traits
	switch way {
	case byID:
		from = `letters l CROSS JOIN kinds k`
	case byBlock:
		from = `(VALUES (` + numbers(q.blocks, "), (") + `)) c CROSS JOIN ` + q.indexed("") + ` CROSS JOIN kinds k`
		conditions = append(conditions, q.inBlock("c.column1"))
	case byTrait:
		from, traits = `traits r CROSS JOIN letters l CROSS JOIN kinds k`, traits[1:]
		conditions = append(conditions, raw(`l.id = r.letter`), in("r.trait", q.traits[0]), q.times("r.failed_at"))
	case byKind:
		from = `kinds k CROSS JOIN totals t CROSS JOIN ` + q.indexed("letters_by_kind")
		conditions = append(conditions, raw(`t.kind = k.id AND t.n > 0 AND l.state = t.state`), in("t.state", q.states))
	case byTime:
		from = q.indexed("letters_by_time") + ` CROSS JOIN kinds k`
	}
	for _, values := range traits {
		conditions = append(conditions, concat(raw(`EXISTS (SELECT 1 FROM traits o WHERE o.failed_at = l.failed_at AND o.letter = l.id AND`), in("o.trait", values), raw(")")))
	}
	return concat(raw("FROM "+from), where(append(conditions, q.rows...)...))
}
