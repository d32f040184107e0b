package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"
)

// chunk is how many values go into one IN list.
const chunk = 500

// fragment is a piece of a statement, with a ? for each argument.
type fragment struct {
	text string
	args []any
}

func raw(text string, args ...any) fragment { return fragment{text, args} }

// join puts fragments together. Empty ones are left out.
func join(separator string, parts ...fragment) fragment {
	var texts []string
	var args []any
	for _, part := range parts {
		if part.text != "" {
			texts, args = append(texts, part.text), append(args, part.args...)
		}
	}
	return fragment{strings.Join(texts, separator), args}
}

func concat(parts ...fragment) fragment { return join(" ", parts...) }

func where(conditions ...fragment) fragment {
	return join(" AND ", append([]fragment{raw("WHERE 1 = 1")}, conditions...)...)
}

func marks(n int) string { return "(?" + strings.Repeat(", ?", n-1) + ")" }

// in is empty, and so no condition, if there are no values.
func in[T any](column string, values []T) fragment {
	if len(values) == 0 {
		return fragment{}
	}
	args := make([]any, len(values))
	for i, value := range values {
		args[i] = value
	}
	return fragment{column + " IN " + marks(len(values)), args}
}

// session runs statements on a pool or in a transaction.
type session struct {
	db interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
	postgres bool
}

// numbered turns each ? into $n for PostgreSQL. Statements hold no other question marks.
func (s session) numbered(text string) string {
	if !s.postgres {
		return text
	}
	var out strings.Builder
	for i, part := range strings.Split(text, "?") {
		if i > 0 {
			out.WriteString("$" + strconv.Itoa(i))
		}
		out.WriteString(part)
	}
	return out.String()
}

func (s session) exec(ctx context.Context, text string, args ...any) error {
	_, err := s.db.ExecContext(ctx, s.numbered(text), args...)
	return err
}

func (s session) run(ctx context.Context, parts ...fragment) error {
	statement := concat(parts...)
	return s.exec(ctx, statement.text, statement.args...)
}

// each scans every row into columns, and calls visit, which must run no statement of its own.
func (s session) each(ctx context.Context, query fragment, columns []any, visit func() error) error {
	rows, err := s.db.QueryContext(ctx, s.numbered(query.text), query.args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err reports what went wrong.
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// one scans the only row. If there is none, the error is sql.ErrNoRows.
func (s session) one(ctx context.Context, query fragment, columns ...any) error {
	found := false
	err := s.each(ctx, query, columns, func() error { found = true; return nil })
	if err == nil && !found {
		return sql.ErrNoRows
	}
	return err
}

// collect returns a T for each row. columns says where in a T each column goes.
func collect[T any](ctx context.Context, s session, query fragment, columns func(*T) []any) ([]T, error) {
	var row T
	all := []T{}
	err := s.each(ctx, query, columns(&row), func() error { all = append(all, row); return nil })
	return all, err
}

// column returns the only column of each row.
func column[T any](ctx context.Context, s session, query fragment) ([]T, error) {
	return collect(ctx, s, query, func(value *T) []any { return []any{value} })
}

// insert writes rows to target, which is a table and perhaps a list of its columns.
func (tx *txn) insert(ctx context.Context, target string, rows [][]any, onConflict string) (err error) {
	const perStatement = 64
	var statement *sql.Stmt
	var args []any
	// Any error ends the whole transaction. Told so, SQLite keeps no journal to undo the one statement.
	verb, prepared := "INSERT OR FAIL INTO ", 0
	if tx.postgres {
		verb = "INSERT INTO "
	}
	closeStatement := func() {
		if statement != nil {
			err = errors.Join(err, statement.Close())
		}
	}
	defer closeStatement()
	for some := range slices.Chunk(rows, perStatement) {
		if len(some) != prepared {
			closeStatement()
			if err != nil {
				return err
			}
			row := marks(len(some[0]))
			text := verb + target + " VALUES " + row + strings.Repeat(", "+row, len(some)-1) + " " + onConflict
			if statement, err = tx.tx.PrepareContext(ctx, tx.numbered(text)); err != nil {
				return err
			}
			prepared = len(some)
		}
		args = args[:0]
		for _, row := range some {
			args = append(args, row...)
		}
		if _, err := statement.ExecContext(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
