package e2e

import (
	"database/sql"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/manager/api"
	"github.com/spillway-streams/spillway/internal/manager/config"
	"github.com/spillway-streams/spillway/internal/manager/guard"
	"github.com/spillway-streams/spillway/internal/manager/ingest"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/pages"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

// bench is a manager on SQLite that is fed through its sink, with no broker to share the processor with.
type bench struct {
	b       *testing.B
	writer  topology.SinkWriter[[]byte, []byte]
	handler http.Handler
	store   *store.Store
	random  *rand.Rand
	// size is how many letters there will be in the end. They fail evenly over the last 30 days.
	size, made int
	// apart gives each batch to one app, as when each has a dead-letter topic of its own.
	apart bool
	// uuids puts two random ids in each value, which is the worst that the search index usually meets.
	uuids bool
}

func newBench(b *testing.B, size int, traits string) *bench {
	return newBenchOn(b, mt.Must(store.OpenSQLite(b.Context(), b.TempDir()))(b), size, traits)
}

func newBenchOn(b *testing.B, s *store.Store, size int, traits string) *bench {
	file := filepath.Join(b.TempDir(), "config.yaml")
	mt.Check(b, os.WriteFile(file, []byte("workflows: {name: all, topics: dlq, traits: {"+traits+"}}"), 0o600))
	workflows, logger := mt.Must(config.Load(file, os.Getenv))(b).Workflows, slog.New(slog.DiscardHandler)
	b.Cleanup(func() { mt.Check(b, s.Close()) })
	ingester := mt.Must(ingest.New(ingest.Config{Store: s, Workflows: workflows, Logger: logger, Meters: noop.NewMeterProvider()}))(b)
	service := mt.Must(triage.New(triage.Config{Store: s, Workflows: workflows, Logger: logger, Meter: noop.Meter{}}))(b)
	mux := http.NewServeMux()
	mux.Handle(api.Prefix+"/", api.New(service, ingester.Sources))
	mux.Handle("/", pages.New(service, guard.Config{}, ingester.Sources))
	writer := mt.Must(ingester.Sink(workflows[0]).Open(b.Context(), topology.SinkEnv{}))(b)
	return &bench{b: b, store: s, writer: writer, handler: guard.Config{}.Screen(mux, api.Refuse), random: rand.New(rand.NewPCG(5, 6)), size: size}
}

// next returns a batch from 30 apps with 6 partitions and 5 causes each. Half write Spillway's letters, half Kafka Streams'.
func (m *bench) next() []record.Record {
	causes := []string{"timeout after %dms calling the gateway", "no account for customer %d", "field total is %d, not a price", "status 503 from shard %d", "order %d is closed"}
	batch := make([]record.Record, ingest.BatchSize)
	for i := range batch {
		app, customer := m.random.IntN(30), m.random.IntN(50_000)
		if m.apart {
			app = m.made / ingest.BatchSize % 30
		}
		source := mt.Order(m.made, fmt.Sprint("customer-", customer))
		source.Topic, source.Partition = fmt.Sprint("topic-", app), m.random.Int32N(6)
		source.Value = fmt.Appendf(nil, `{"id":"order-%d-x","customer":%d,"note":"%s"}`, m.made, customer, strings.Repeat("lorem ipsum ", 20))
		if m.uuids {
			source.Value = fmt.Appendf(source.Value[:len(source.Value)-1], `,"event":"%s","trace":"%s"}`, uuid.New(), uuid.New())
		}
		if m.made == 4242 {
			source.Value = []byte(`{"name":"Jos\u00e9 Zanzibar"}`)
		}
		source.Headers = record.NewHeaders(record.Text("tenant", fmt.Sprint("t", customer%20)))
		message := fmt.Sprintf(causes[m.random.IntN(len(causes))], customer)
		l := mt.Letter(source, message, 0)
		l.Group, l.FailedAt = fmt.Sprint("app-", app), time.Now().Add(-30*24*time.Hour/time.Duration(m.size)*time.Duration(m.size-m.made))
		if batch[i] = deadletter.ToRecord(l); app%2 == 1 {
			batch[i] = mt.Streams(source, message)
		}
		batch[i].Topic, batch[i].Offset, batch[i].Timestamp = "dlq", int64(m.made), l.FailedAt
		m.made++
	}
	return batch
}

func (m *bench) ingest(batch []record.Record) {
	for _, r := range batch {
		in := topology.Record[[]byte, []byte]{Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp}
		if err := m.writer.Add(m.b.Context(), in, topology.Position{Origin: r.Origin()}); err != nil {
			m.b.Fatal(err)
		}
	}
	mt.Check(m.b, m.writer.Flush(m.b.Context()))
}

// insertBare is the yardstick: the same records and durability, in one transaction, with no index and nothing derived.
func insertBare(b *testing.B, db *sql.DB, batch []record.Record) {
	const perStatement = 50
	tx := mt.Must(db.Begin())(b)
	insert := mt.Must(tx.Prepare("INSERT INTO records VALUES " + strings.Repeat(",(?,?,?,?,?,?,?)", perStatement)[1:]))(b)
	for some := range slices.Chunk(batch, perStatement) {
		args := make([]any, 0, 7*perStatement)
		for _, r := range some {
			headers := make([]byte, 0, 512)
			for _, h := range zerocopy.Headers(r.Headers).List() {
				headers = append(append(append(append(headers, byte(len(h.Key))), h.Key...), byte(len(h.Value))), h.Value...)
			}
			args = append(args, r.Topic, int64(r.Partition), r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, headers)
		}
		mt.Must(insert.Exec(args...))(b)
	}
	mt.Check(b, tx.Commit())
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

const oneTrait, twoTraits = "tenant: {header: tenant}", "tenant: {header: tenant}, customer: {field: customer}"

// BenchmarkIngest takes turns between the manager and bare inserts. The target for ingest/bare is 1/3 or more.
func BenchmarkIngest(b *testing.B) {
	const letters = 200_000
	for i := range 6 {
		traits, apart := []string{"", oneTrait, twoTraits}[i%3], i < 3
		b.Run(fmt.Sprintf("apart=%v/traits=%d", apart, i%3), func(b *testing.B) {
			var own, bare time.Duration
			for b.Loop() {
				m := newBench(b, letters, traits)
				m.apart = apart
				db := mt.Must(sql.Open("sqlite", store.SQLiteDSN(filepath.Join(b.TempDir(), "bare.db"))))(b)
				mt.Must(db.Exec("CREATE TABLE records (topic, partition, offset, stamp, key, value, headers)"))(b)
				for m.made < letters {
					batch := m.next()
					own += timed(func() { m.ingest(batch) })
					bare += timed(func() { insertBare(b, db, batch) })
				}
				mt.Check(b, db.Close())
			}
			b.ReportMetric(float64(b.N*letters)/own.Seconds(), "letters/s")
			b.ReportMetric(float64(b.N*letters)/bare.Seconds(), "bare/s")
			b.ReportMetric(bare.Seconds()/own.Seconds(), "ingest/bare")
		})
	}
}

func (m *bench) get(path string) time.Duration {
	response := httptest.NewRecorder()
	took := timed(func() {
		m.handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
	})
	if response.Code != http.StatusOK || strings.Contains(response.Body.String(), `"letters":[]`) {
		m.b.Fatalf("%s: %d %s", path, response.Code, response.Body)
	}
	return took
}

// BenchmarkQueries gives median times at 100,000 and at 1,000,000 letters, taking turns. The target for
// 1M/100k is 3 or less.
func BenchmarkQueries(b *testing.B) {
	small, large := newBench(b, 100_000, twoTraits), newBench(b, 1_000_000, twoTraits)
	for _, m := range []*bench{small, large} {
		for m.made < m.size {
			m.ingest(m.next())
		}
	}
	const list = "/api/v1/letters?"
	for _, query := range [][2]string{
		{"newest", list}, {"state", list + "state=new"}, {"topic", list + "topic=topic-7"},
		{"group-and-time", list + "group=app-4&state=new&until=10d"}, {"trait", list + "trait=tenant=t3"},
		{"trait-and-topic", list + "trait=tenant=t3&topic=topic-7"}, {"causes-api", "/api/v1/groups?state=new"},
		{"causes-page", "/"}, {"causes-page-30d", "/?span=30d"}, {"causes-page-6h", "/?span=6h"},
	} {
		compare(b, query[0], query[1], small, large)
	}
}

func compare(b *testing.B, name, path string, small, large *bench) {
	b.Run(name, func(b *testing.B) {
		var atSmall, atLarge []time.Duration
		for b.Loop() {
			for range 15 {
				atSmall, atLarge = append(atSmall, small.get(path)), append(atLarge, large.get(path))
			}
		}
		median := func(times []time.Duration) float64 { slices.Sort(times); return times[len(times)/2].Seconds() * 1000 }
		b.ReportMetric(median(atSmall), "ms@100k")
		b.ReportMetric(median(atLarge), "ms@1M")
		b.ReportMetric(median(atLarge)/median(atSmall), "1M/100k")
	})
}
