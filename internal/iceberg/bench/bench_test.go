package bench

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/dev/devbroker"
	"github.com/spillway-streams/spillway/internal/dev/sinktest"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

const (
	brokerVariable = "LAKE_BENCH_BROKER"
	// The topic holds more than is timed, so that no timed batch waits for its age limit.
	timed, produced = 1_000_000, 1_200_000
)

var must = icebergtest.Must

func TestMain(m *testing.M) {
	if os.Getenv(brokerVariable) == "" {
		os.Exit(m.Run())
	}
	if err := serveRecords(); err != nil {
		log.Fatal(err)
	}
}

func schema(b *testing.B) *iceberg.Schema {
	return icebergtest.Fields(b, "id long", "at timestamptz", "user string", "country string", "amount double", "count long", "paid boolean", "note string")
}

// event returns a flat JSON object of 200 bytes, at some time in ten years.
func event(random *rand.Rand, id int) []byte {
	at := time.UnixMicro(1_450_000_000_000_000 + random.Int64N(10*365*24*3600*1_000_000)).UTC()
	data := fmt.Appendf(nil, `{"id":%d,"at":%q,"user":"user-%06d","country":%q,"amount":%.2f,"count":%d,"paid":%t,"note":"`,
		id, at.Format(time.RFC3339Nano), random.IntN(100_000), []string{"DE", "FR", "JP", "US"}[id%4], random.Float64()*1000, random.IntN(50), id%3 == 0)
	for len(data) < 198 {
		data = append(data, []string{"gift ", "express ", "fragile ", "door ", "call ", "first ", "bulk ", "late "}[random.IntN(8)]...)
	}
	return append(data[:198], `"}`...)
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 1)) }

// serveRecords is the broker's process, whose memory is not the app's. It ends when its input closes.
func serveRecords() error {
	broker, err := devbroker.Start()
	if err != nil {
		return err
	}
	defer broker.Close()
	if err := broker.CreateTopic("in", 4, nil); err != nil {
		return err
	}
	random, records := seeded(), make([]record.Record, 50_000)
	for id := 0; id < produced; {
		for i := range records {
			records[i] = record.Record{Topic: "in", Partition: int32(id % 4), Value: event(random, id)}
			id++
		}
		if err := devbroker.Write(context.Background(), []kgo.Opt{kgo.SeedBrokers(broker.ListenAddrs()...)}, records...); err != nil {
			return err
		}
	}
	debug.FreeOSMemory()
	fmt.Println(broker.ListenAddrs()[0])
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func startBroker(b *testing.B) string {
	child := exec.Command(os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), brokerVariable+"=1"), os.Stderr
	input, err := child.StdinPipe()
	must(b, err)
	printed, err := child.StdoutPipe()
	must(b, err)
	must(b, child.Start())
	b.Cleanup(func() { must(b, input.Close()); must(b, child.Wait()) })
	address, err := bufio.NewReader(printed).ReadString('\n')
	must(b, err)
	return strings.TrimSpace(address)
}

// peakMB samples all the memory that the Go runtime holds while work runs.
func peakMB(work func()) float64 {
	debug.FreeOSMemory()
	done, result := make(chan struct{}), make(chan uint64, 1)
	go func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		for peak, tick := uint64(0), time.Tick(5*time.Millisecond); ; {
			metrics.Read(samples)
			peak = max(peak, samples[0].Value.Uint64()-samples[1].Value.Uint64())
			select {
			case <-tick:
			case <-done:
				result <- peak
				return
			}
		}
	}()
	work()
	close(done)
	return float64(<-result) / 1e6
}

// BenchmarkJSONToTable runs a whole app with default settings, from fetch to snapshot. The bare
// append gets as many commits of the same size, as Arrow batches that are built beforehand.
func BenchmarkJSONToTable(b *testing.B) {
	broker := startBroker(b)
	var app, bare time.Duration
	var rows int
	var peak float64
	for run := 0; b.Loop(); run++ {
		var written, commits int
		peak = max(peak, peakMB(func() {
			var took time.Duration
			took, written, commits = runApp(b, broker, fmt.Sprint("app", run))
			app += took
		}))
		bare += runBare(b, written/commits, commits)
		rows += written
	}
	b.ReportMetric(float64(rows)/app.Seconds(), "records/s")
	b.ReportMetric(float64(rows)/bare.Seconds(), "bare-records/s")
	b.ReportMetric(bare.Seconds()/app.Seconds(), "of-bare")
	b.ReportMetric(peak, "peak-MB")
}

// timer is a catalog that notes when enough rows are committed.
type timer struct {
	icebergtable.Catalog
	stop          func()
	end           time.Time
	rows, commits int
}

func (t *timer) CommitTable(ctx context.Context, id table.Identifier, requirements []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	metadata, location, err := t.Catalog.CommitTable(ctx, id, requirements, updates)
	if err == nil && t.rows < timed {
		t.end, t.commits = time.Now(), int(metadata.LastSequenceNumber())
		if t.rows = metadata.CurrentSnapshot().Summary.Properties.GetInt("total-records", 0); t.rows >= timed {
			t.stop()
		}
	}
	return metadata, location, err
}

func runApp(b *testing.B, broker, id string) (took time.Duration, rows, commits int) {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	c := &timer{Catalog: icebergtest.Catalog(b), stop: stop}
	builder := topology.New()
	icebergsink.To(topology.Source(builder, "in", serde.Bytes(), serde.JSON[json.RawMessage]()), "table",
		icebergsink.Config{Catalog: c, Tables: []string{"lake.events"}, Create: true, Layout: icebergsink.Layout{Schema: schema(b)}})
	topo, err := builder.Build()
	must(b, err)
	app, err := processor.New(topo, processor.Config{AppID: id, Brokers: []string{broker}, Logger: slog.New(slog.DiscardHandler)})
	must(b, err)
	start := time.Now()
	must(b, app.Run(ctx))
	return c.end.Sub(start), c.rows, c.commits
}

func runBare(b *testing.B, size, commits int) time.Duration {
	target := icebergtest.Create(b, icebergtest.Catalog(b), "lake.bare", schema(b))
	columns, err := table.SchemaToArrowSchema(target.Schema(), nil, true, false)
	must(b, err)
	builder, random := array.NewRecordBuilder(memory.DefaultAllocator, columns), seeded()
	defer builder.Release()
	for id := range size {
		must(b, builder.UnmarshalJSON(event(random, id)))
	}
	batch := builder.NewRecordBatch()
	defer batch.Release()
	start := time.Now()
	for range commits {
		reader, err := array.NewRecordReader(columns, []arrow.RecordBatch{batch})
		must(b, err)
		target, err = target.Append(b.Context(), reader, nil)
		must(b, err)
		reader.Release()
	}
	return time.Since(start)
}

// BenchmarkCommit500 compares the mean of commits 481 to 520 with that of 31 to 70. Windows of 40
// take in the merges and expiries that only some commits do. Two tables of the two ages are written
// by turns, so a busy machine slows both alike.
func BenchmarkCommit500(b *testing.B) {
	for _, kind := range []string{"rows", "letters"} {
		b.Run(kind, func(b *testing.B) {
			var young, old time.Duration
			for b.Loop() {
				early, late := committer(b, kind), committer(b, kind)
				for range 480 {
					late()
				}
				for range 30 {
					early()
				}
				for range 40 {
					young, old = young+early(), old+late()
				}
			}
			b.ReportMetric(young.Seconds()*1000/40/float64(b.N), "ms/commit-50")
			b.ReportMetric(old.Seconds()*1000/40/float64(b.N), "ms/commit-500")
			b.ReportMetric(old.Seconds()/young.Seconds(), "500-over-50")
		})
	}
}

// committer returns a function that times one more commit of one row to a new table.
func committer(b *testing.B, kind string) func() time.Duration {
	c, random := icebergtest.Catalog(b), seeded()
	feed := icebergtest.NewFeed(b, icebergsink.Config{Catalog: c, Tables: []string{"lake.events"}, Create: true})
	letters, err := icebergtable.New(icebergtable.Config{Catalog: c}).Open(b.Context(), handlers.SinkEnv{App: "app"})
	must(b, err)
	n := 0
	return func() time.Duration {
		start := time.Now()
		if n++; kind == "rows" {
			feed.Commit(event(random, n))
		} else {
			must(b, letters.Write(b.Context(), []handlers.Letter{sinktest.Letter(n)}))
		}
		return time.Since(start)
	}
}

// BenchmarkManyPartitions commits one batch of 100,000 rows to 1, 121 and 3,651 partitions.
func BenchmarkManyPartitions(b *testing.B) {
	for _, by := range []string{"", "month(at)", "day(at)"} {
		b.Run("by="+strings.TrimSuffix(by, "(at)"), func(b *testing.B) {
			var peaks []float64
			for b.Loop() {
				feed := icebergtest.NewFeed(b, icebergsink.Config{Catalog: icebergtest.Catalog(b), Tables: []string{"lake.events"}, Create: true,
					Layout: icebergsink.Layout{Schema: schema(b), PartitionBy: strings.Fields(by)}})
				peaks = append(peaks, peakMB(func() {
					random := seeded()
					for id := range 100_000 {
						must(b, feed.Try(event(random, id)))
					}
					feed.Commit()
				}))
			}
			b.ReportMetric(slices.Max(peaks), "peak-MB")
		})
	}
}
