// Package store keeps letters, jobs, rules and their history in SQLite or PostgreSQL.
//
// Search aside, both run the same statements. On both only one transaction writes at a time, so replicas
// see one order of changes. No text from a letter or a user is ever part of a statement, no stored record
// is ever changed, and no letter changes state without an event that says who, when and why.
package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	"modernc.org/sqlite"
)

// The kinds of error that are the caller's to correct.
var (
	ErrInvalid  = errors.New("invalid request")
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("conflict")
)

type callerError struct {
	kind error
	text string
}

func (e *callerError) Error() string { return e.text }
func (e *callerError) Unwrap() error { return e.kind }

// Errorf returns an error that matches kind, and whose text is fit to show to a user.
func Errorf(kind error, format string, args ...any) error {
	return &callerError{kind, fmt.Sprintf(format, args...)}
}

// Store is an open database. It is safe for use by several goroutines.
type Store struct {
	// Now is the clock. Change it only before the store is shared.
	Now func() time.Time

	read   session
	reader *sql.DB
	// writer has one connection, for which this process's transactions queue.
	writer *sql.DB
	// urgent is for leases and probes, which must not queue behind slow searches.
	urgent *sql.DB
	id     string
}

// SQLiteDSN returns the settings with which a database file is opened. A commit must survive a
// power cut, because Kafka offsets are committed after it.
func SQLiteDSN(path string) string {
	return "file:" + (&url.URL{Path: filepath.ToSlash(path)}).EscapedPath() + "?_txlock=immediate&_pragma=busy_timeout(60000)" +
		"&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=cache_size(-32768)&_pragma=temp_store(MEMORY)" +
		"&_pragma=wal_autocheckpoint(16384)&_pragma=journal_size_limit(134217728)"
}

// OpenSQLite opens the database in dir, and creates both if they are missing.
func OpenSQLite(ctx context.Context, dir string) (*Store, error) {
	path := filepath.Join(dir, "letters.db")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("data directory: %w", err)
	}
	// Letters hold users' data, and SQLite would make the file readable by all.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close() // Nothing was written.
	} else if !errors.Is(err, os.ErrExist) {
		return nil, fmt.Errorf("data directory: %w", err)
	}
	connector, err := sqlite.NewConnector(SQLiteDSN(path))
	if err != nil {
		return nil, err
	}
	return open(ctx, connector, false)
}

// CheckAddress says why OpenPostgres could not use address. It does not connect.
func CheckAddress(address string) error {
	_, err := parseAddress(address)
	return err
}

func parseAddress(address string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil || !strings.HasPrefix(address, "postgres") {
		// The parser's error may quote a password.
		return nil, errors.New("the database address must look like postgres://user@host:5432/name")
	}
	return config, nil
}

// OpenPostgres opens the database at a postgres:// address. The PG* variables fill in what it leaves out.
func OpenPostgres(ctx context.Context, address string) (*Store, error) {
	config, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 10 * time.Second
	}
	// Statements differ in their number of arguments, and the best plan depends on the values.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	return open(ctx, stdlib.GetConnector(*config), true)
}

func open(ctx context.Context, connector driver.Connector, postgres bool) (*Store, error) {
	reader, writer := sql.OpenDB(connector), sql.OpenDB(connector)
	s := &Store{Now: time.Now, read: session{reader, postgres}, reader: reader, writer: writer, urgent: sql.OpenDB(connector)}
	s.urgent.SetMaxOpenConns(2)
	reader.SetMaxOpenConns(8)
	reader.SetMaxIdleConns(8)
	err := s.migrate(ctx)
	if err == nil {
		writer.SetMaxOpenConns(1)
		err = s.write(ctx, func(tx *txn) error {
			const insert = `INSERT INTO settings VALUES ('id', ?) ON CONFLICT DO NOTHING`
			if err := tx.exec(ctx, insert, strings.ToLower(rand.Text()[:8])); err != nil {
				return err
			}
			return tx.one(ctx, raw(`SELECT value FROM settings WHERE name = 'id'`), &s.id)
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the database: %w", err), s.Close())
	}
	return s, nil
}

//go:embed migrations/*.sql
var migrationFiles embed.FS

func (s *Store) migrate(ctx context.Context) error {
	dialect, notOurs := goose.DialectSQLite3, ".postgres.sql"
	types := strings.NewReplacer("{key}", "INTEGER PRIMARY KEY", "{bytes}", "BLOB", "{clustered}", "WITHOUT ROWID")
	options := []goose.ProviderOption{goose.WithDisableGlobalRegistry(true), goose.WithTableName("migrations")}
	if s.read.postgres {
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 600))
		if err != nil {
			return err
		}
		dialect, notOurs, options = goose.DialectPostgres, ".sqlite.sql", append(options, goose.WithSessionLocker(locker))
		types = strings.NewReplacer("{key}", "BIGINT PRIMARY KEY", "{bytes}", "BYTEA", "{clustered}", "")
	}
	files, err := migrationFiles.ReadDir("migrations")
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(file fs.DirEntry) bool { return strings.HasSuffix(file.Name(), notOurs) })
	for i, file := range files {
		script, err := migrationFiles.ReadFile("migrations/" + file.Name())
		if err != nil {
			return err
		}
		up := &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, types.Replace(string(script)))
			return err
		}}
		options = append(options, goose.WithGoMigrations(goose.NewGoMigration(int64(i+1), up, nil)))
	}
	provider, err := goose.NewProvider(dialect, s.writer, nil, options...)
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	version, err := provider.GetDBVersion(ctx)
	if err == nil && version > int64(len(files)) {
		err = fmt.Errorf("its schema has version %d, and this Spillway knows %d; upgrade Spillway", version, len(files))
	}
	return err
}

// ID is random, and fixed when the database is created.
func (s *Store) ID() string { return s.id }

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error {
	_, err := session{s.urgent, s.read.postgres}.lastID(ctx)
	return err
}

// Close closes the database.
func (s *Store) Close() error {
	return errors.Join(s.reader.Close(), s.writer.Close(), s.urgent.Close())
}

// Setting returns a value that SetSetting stored, or "".
func (s *Store) Setting(ctx context.Context, name string) (value string, err error) {
	err = s.read.one(ctx, raw(`SELECT COALESCE(MAX(value), '') FROM settings WHERE name = ?`, name), &value)
	return value, err
}

// SetSetting stores a small value, such as how far a table has been read.
func (s *Store) SetSetting(ctx context.Context, name, value string) error {
	return s.write(ctx, func(tx *txn) error {
		return tx.exec(ctx, `INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value`, name, value)
	})
}

// txn is the one transaction that may write.
type txn struct {
	session
	tx  *sql.Tx
	now int64
	// totals and events are written just before the commit.
	totals map[kindState]int64
	events [][]any
}

type kindState struct {
	kind  int64
	state int
}

func (s *Store) write(ctx context.Context, change func(*txn) error) error {
	begun, err := s.writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = begun.Rollback() }() // After a commit this does nothing.
	tx := &txn{session: session{begun, s.read.postgres}, tx: begun, totals: map[kindState]int64{}}
	if tx.postgres {
		// The time-out frees the lock if this replica freezes or is cut off while it holds it.
		const takeTurn = `SELECT set_config('idle_in_transaction_session_timeout', '60s', true),
			pg_advisory_xact_lock(hashtext('spillway.' || current_schema()))`
		if err := tx.exec(ctx, takeTurn); err != nil {
			return err
		}
	}
	tx.now = s.Now().UnixMilli()
	if err := change(tx); err != nil {
		return err
	}
	if err := tx.flushEvents(ctx); err != nil {
		return err
	}
	var rows [][]any
	for key, n := range tx.totals {
		rows = append(rows, []any{key.kind, key.state, n})
	}
	if err := tx.insert(ctx, `totals`, rows, `ON CONFLICT (kind, state) DO UPDATE SET n = totals.n + excluded.n`); err != nil {
		return err
	}
	return begun.Commit()
}

// reserve returns the first of n ids. They are never used again, even once their rows are removed.
func (tx *txn) reserve(ctx context.Context, counter string, n int) (first int64, err error) {
	err = tx.one(ctx, raw(`UPDATE counters SET last = last + ? WHERE name = ? RETURNING last`, n, counter), &first)
	return first - int64(n) + 1, err
}
