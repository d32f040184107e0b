// Package managertest has letters and databases for the manager's tests. The product never imports it.
package managertest

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

// Order returns a record of the topic orders, whose value holds its offset.
func Order(offset int, key string) record.Record {
	return record.Record{
		Topic: "orders", Offset: int64(offset), Key: []byte(key), Value: fmt.Appendf(nil, `{"n":%d}`, offset),
		Headers: record.NewHeaders(record.Text("tenant", "acme")), Timestamp: time.UnixMilli(1_700_000_000_000),
	}
}

// Letter returns the letter of the group billing for source, which has been redriven so many times.
func Letter(source record.Record, message string, redrives int) handlers.Letter {
	return handlers.Letter{
		ID: fmt.Sprint(source.Origin(), redrives), Record: source, MessageType: "OrderPlaced", Group: "billing", Stream: "orders", Node: "charge",
		Stage: handlers.StageProcess, Class: handlers.ClassUnknown, ErrorType: "*errors.errorString", ErrorMessage: message,
		Attempts: 1, FailedAt: time.Now(), Redrives: redrives, RedriveTopic: "billing.redrive",
	}
}

// Spillway returns Letter as a dead-letter topic holds it.
func Spillway(source record.Record, message string, redrives int) record.Record {
	return deadletter.ToRecord(Letter(source, message, redrives))
}

// Streams returns source as Kafka Streams dead-letters it.
func Streams(source record.Record, message string) record.Record {
	r := record.Record{Key: source.Key, Value: source.Value, Headers: source.Headers, Timestamp: time.Now()}
	for _, h := range [][2]string{
		{"exception", "java.lang.IllegalStateException"}, {"message", message}, {"topic", source.Topic},
		{"partition", strconv.Itoa(int(source.Partition))}, {"offset", strconv.FormatInt(source.Offset, 10)},
	} {
		r.Headers.Add("__streams.errors."+h[0], []byte(h[1]))
	}
	return r
}

// Parsed returns r as the workflow shop reads it at an offset of the topic dlq.
func Parsed(r record.Record, offset int64) *letter.Parsed {
	r.Topic, r.Offset = "dlq", offset
	p := letter.Recognise(r)
	p.Workflow = "shop"
	return p
}

// Add stores records as the next in the topic dlq, and returns their ids.
func Add(t testing.TB, s *store.Store, records ...record.Record) []letter.ID {
	t.Helper()
	last := Must(s.LastID(t.Context()))(t)
	batch := make([]store.Incoming, len(records))
	for i, r := range records {
		batch[i] = store.Prepare(Parsed(r, int64(last)+int64(i)), "first")
	}
	if added := Must(s.Add(t.Context(), batch))(t); added != len(records) {
		t.Fatalf("stored %d of %d letters", added, len(records))
	}
	ids := make([]letter.ID, len(batch))
	for i, l := range batch {
		ids[i] = l.ID
	}
	return ids
}

// Must returns a function that gives value, or fails the test if there is an error.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Check fails the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Opener opens one database as often as it is called. Each store is closed when the test ends.
type Opener func() *store.Store

// OnEachDatabase runs test on a new SQLite database, and with the integration tag on PostgreSQL too.
// Each of tests gets a database of its own.
func OnEachDatabase(t *testing.T, tests map[string]func(*testing.T, Opener)) {
	kinds := map[string]func(*testing.T) func() (*store.Store, error){
		"SQLite": func(t *testing.T) func() (*store.Store, error) {
			dir := t.TempDir()
			return func() (*store.Store, error) { return store.OpenSQLite(t.Context(), dir) }
		},
	}
	if newDatabase := Postgres(t); newDatabase != nil {
		kinds["PostgreSQL"] = func(t *testing.T) func() (*store.Store, error) {
			address := newDatabase(t)
			return func() (*store.Store, error) { return store.OpenPostgres(t.Context(), address) }
		}
	}
	for kind, create := range kinds {
		for name, test := range tests {
			t.Run(kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				open := create(t)
				test(t, func() *store.Store {
					s := Must(open())(t)
					t.Cleanup(func() { Check(t, s.Close()) })
					return s
				})
			})
		}
	}
}
