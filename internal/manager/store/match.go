package store

import (
	"database/sql/driver"
	"regexp"
	"sync"

	"modernc.org/sqlite"

	"github.com/spillway-streams/spillway/internal/manager/search"
)

// addTexts adds the conditions that read a letter's error, key or value.
func (q *query) addTexts(f Filter) {
	if f.Error != "" {
		text := search.Literal(f.Error)
		q.texts, q.rows = append(q.texts, text), append(q.rows, q.holds(q.asBytes(`l.error`), text))
	}
	if f.Search != "" {
		text := search.Typed(f.Search)
		q.texts, q.rows = append(q.texts, text), append(q.rows, q.holdsAnywhere(text))
	}
	if f.Key != "" {
		q.key, q.rows = f.Key, append(q.rows, anyRecord(raw(`b.key = ?`, []byte(f.Key))))
	}
}

// holdsAnywhere is true if the letter's error, key or value holds text.
func (q *query) holdsAnywhere(text search.Text) fragment {
	inRecord := anyRecord(join(" OR ", q.holds("b.key", text), q.holds("b.value", text)))
	return concat(raw("("), q.holds(q.asBytes(`l.error`), text), raw("OR"), inRecord, raw(")"))
}

// asBytes returns a text column in the form that holds takes.
func (q *query) asBytes(column string) string {
	if q.postgres {
		return `convert_to(` + column + `, 'UTF8')`
	}
	return column
}

// anyRecord is true if condition holds for b, which is the letter as it was read, its fetched original or its edit.
func anyRecord(condition fragment) fragment {
	return concat(raw(`((SELECT 1 FROM bodies b WHERE b.id = l.id AND (`), condition,
		raw(`)) IS NOT NULL OR (SELECT 1 FROM versions b WHERE b.letter = l.id AND b.name IN ('fetched', 'edited') AND (`), condition, raw(`) LIMIT 1) IS NOT NULL)`))
}

// holds is true if the bytes in column hold text. The quick test for its plain part comes first.
func (q *query) holds(column string, text search.Text) fragment {
	plain, enough := text.Plain()
	if q.postgres {
		// PostgreSQL cannot fold the case of bytes. In their escaped form "303" also matches the escape of a
		// byte, so the plain part is never enough.
		return raw(`(strpos(lower(encode(`+column+`, 'escape') COLLATE "C"), ?) > 0 AND encode(`+column+`, 'hex') ~ ?)`, plain, text.Pattern())
	}
	var tests []fragment
	if plain != "" {
		tests = append(tests, raw(`instr(CAST(lower(`+column+`) AS BLOB), ?) > 0`, []byte(plain)))
	}
	if !enough {
		tests = append(tests, raw(`spillway_matches(lower(hex(`+column+`)), ?)`, text.Pattern()))
	}
	return concat(raw("("), join(" AND ", tests...), raw(")"))
}

// SQLite has no regular expressions of its own.
func init() {
	var compiled patterns
	sqlite.MustRegisterDeterministicScalarFunction("spillway_matches", 2, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		text, _ := args[0].(string)
		source, _ := args[1].(string)
		pattern, err := compiled.get(source)
		return err == nil && pattern.MatchString(text), err
	})
}

// patterns keeps the regular expressions of recent searches, so that one is not compiled for each row.
type patterns struct {
	mu       sync.Mutex
	bySource map[string]*regexp.Regexp
}

func (p *patterns) get(source string) (*regexp.Regexp, error) {
	const keep = 32
	p.mu.Lock()
	defer p.mu.Unlock()
	if pattern := p.bySource[source]; pattern != nil {
		return pattern, nil
	}
	if p.bySource == nil || len(p.bySource) >= keep {
		p.bySource = map[string]*regexp.Regexp{}
	}
	pattern, err := regexp.Compile(source)
	p.bySource[source] = pattern
	return pattern, err
}
