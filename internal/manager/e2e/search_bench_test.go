package e2e

import (
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

// database is a new store, with a way to measure it.
type database func(*testing.B) (s *store.Store, bytes func() int64)

// onEachDatabase runs on SQLite, and with the integration tag on PostgreSQL too.
func onEachDatabase(b *testing.B, run func(*testing.B, database)) {
	sizeOf := func(b *testing.B, driver, address, query string) func() int64 {
		db := mt.Must(sql.Open(driver, address))(b)
		b.Cleanup(func() { mt.Check(b, db.Close()) })
		return func() (bytes int64) {
			mt.Must(db.Exec("ANALYZE" + map[string]string{"sqlite": " counters"}[driver]))(b) // As PostgreSQL's autovacuum soon would.
			mt.Check(b, db.QueryRow(query).Scan(&bytes))
			return bytes
		}
	}
	b.Run("SQLite", func(b *testing.B) {
		run(b, func(b *testing.B) (*store.Store, func() int64) {
			dir := b.TempDir()
			return mt.Must(store.OpenSQLite(b.Context(), dir))(b), sizeOf(b, "sqlite", store.SQLiteDSN(filepath.Join(dir, "letters.db")),
				"SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
		})
	})
	if create := mt.Postgres(b); create != nil {
		b.Run("PostgreSQL", func(b *testing.B) {
			run(b, func(b *testing.B) (*store.Store, func() int64) {
				address := create(b)
				return mt.Must(store.OpenPostgres(b.Context(), address))(b), sizeOf(b, "pgx", address, "SELECT pg_database_size(current_database())")
			})
		})
	}
}

// fill stores all of the letters, and then indexes them. It returns the time and the bytes that each took.
func (m *bench) fill(bytes func() int64) (storing, indexing time.Duration, stored, indexed int64) {
	empty := bytes()
	for m.made < m.size {
		batch := m.next()
		storing += timed(func() { m.ingest(batch) })
	}
	stored = bytes() - empty
	indexing = timed(func() { mt.Check(m.b, m.store.SearchIndex().Update(m.b.Context())) })
	return storing, indexing, stored, bytes() - empty - stored
}

// BenchmarkSearch gives median times at 100,000 and at 1,000,000 letters, taking turns. For rare text, the target for 1M/100k is 3 or less.
func BenchmarkSearch(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, create database) {
		var both []*bench
		for _, size := range []int{100_000, 1_000_000} {
			s, bytes := create(b)
			m := newBenchOn(b, s, size, "")
			m.fill(bytes)
			both = append(both, m)
		}
		const list = "/api/v1/letters?"
		for _, query := range [][2]string{
			{"rare-word", list + "q=zanzibar"}, {"rare-escaped", list + "q=Jos%C3%A9"}, {"rare-id", list + "q=order-77-x"},
			{"rare-counted", "/api/v1/groups?state=new&q=order-77-x"}, {"key", list + "key=customer-77&limit=2"}, {"common", list + "q=gateway"},
		} {
			compare(b, query[0], query[1], both[0], both[1])
		}
	})
}

// BenchmarkSearchIndex gives what the index costs, as a share of what storing the letters costs.
func BenchmarkSearchIndex(b *testing.B) {
	const letters = 100_000
	onEachDatabase(b, func(b *testing.B, create database) {
		for _, name := range []string{"numbers", "uuids"} {
			b.Run(name, func(b *testing.B) {
				for b.Loop() {
					s, bytes := create(b)
					m := newBenchOn(b, s, letters, "")
					m.uuids = name == "uuids"
					storing, indexing, stored, indexed := m.fill(bytes)
					b.ReportMetric(letters/indexing.Seconds(), "indexed/s")
					b.ReportMetric(indexing.Seconds()/storing.Seconds(), "time-index/store")
					b.ReportMetric(float64(indexed)/letters, "index-bytes/letter")
					b.ReportMetric(float64(indexed)/float64(stored), "disk-index/store")
				}
			})
		}
	})
}
