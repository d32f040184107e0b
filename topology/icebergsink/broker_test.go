package icebergsink_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

const partitions = 3

// site is an app that writes one topic to two tables. It is passed as JSON to a child process.
type site struct {
	Dir, App, Topic, Instance string
	Brokers                   []string
	// The child kills itself at its KillAt-th commit to any table: before it, or After.
	KillAt int32
	After  bool

	cluster *kafkatest.Cluster
	sent    int
}

func newSite(t *testing.T) *site {
	cluster := kafkatest.Start(t)
	s := &site{Dir: t.TempDir(), App: cluster.Name("app"), Topic: cluster.Topic("in", partitions), Brokers: cluster.Brokers, cluster: cluster}
	for _, name := range []string{"lake.a", "lake.b"} {
		icebergtest.Create(t, s.catalog(t), name, icebergtest.Fields(t, "n long"))
	}
	return s
}

func (s *site) catalog(t *testing.T) icebergtable.Catalog {
	return icebergtest.Open(t, icebergtable.CatalogConfig{Dir: s.Dir})
}

func (s *site) app(t *testing.T, c icebergtable.Catalog) *processor.App {
	config := appConfig(c)
	config.AppID, config.Brokers, config.InstanceID, config.CommitInterval = s.App, s.Brokers, s.Instance, 100*time.Millisecond
	config.FranzOptions = []kgo.Opt{kgo.HeartbeatInterval(100 * time.Millisecond)}
	app, err := processor.New(pipeline(t, s.Topic, icebergsink.Config{
		Catalog: c, Tables: []string{"lake.a", "lake.b"}, MaxRecords: 40, MaxAge: 50 * time.Millisecond,
	}), config)
	must(t, err)
	return app
}

func (s *site) start(t *testing.T, c icebergtable.Catalog) (app *processor.App, stop func()) {
	app = s.app(t, c)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := app.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return app, stop
}

func isBad(n int) bool { return n%25 == 24 }

// send writes the next count numbers to each partition.
func (s *site) send(count int) {
	var list []record.Record
	for range count * partitions {
		value := fmt.Sprintf(`{"n":%d}`, s.sent)
		if isBad(s.sent) {
			value = fmt.Sprintf(`{"n":"%d"}`, s.sent)
		}
		list = append(list, record.Record{Topic: s.Topic, Partition: int32(s.sent % partitions), Value: []byte(value)})
		s.sent++
	}
	s.cluster.Write(list...)
}

func (s *site) committed() (total int) {
	for partition := range int32(partitions) {
		total += int(max(0, s.cluster.Committed(s.App+"."+s.Topic, s.Topic, partition)))
	}
	return total
}

// verify waits for every offset, and then wants each record once: in both tables, or as a letter.
func (s *site) verify(t *testing.T) {
	t.Helper()
	kafkatest.Eventually(t, "every offset is committed", func() bool { return s.committed() == s.sent })
	var rows []string
	letters := map[string]int{}
	for n := range s.sent {
		if isBad(n) {
			letters[fmt.Sprintf(`{"n":"%d"}`, n)] = 0
		} else {
			rows = append(rows, fmt.Sprintf(`{"n":%d}`, n))
		}
	}
	c := s.catalog(t)
	wantRows(t, c, "lake.a", rows...)
	wantRows(t, c, "lake.b", rows...)
	stored, _ := icebergtest.Letters(t, c, deadLetters, "")
	want := len(letters)
	for _, l := range stored {
		letters[string(l.Record.Value)]++
	}
	for value, count := range letters {
		if count != 1 || len(letters) != want {
			t.Fatalf("%d letters for %s; %d records have letters, want %d", count, value, len(letters), want)
		}
	}
}

const childVariable = "ICEBERGSINK_TEST_CHILD"

func TestKillsAroundCommitsLoseAndRepeatNothing(t *testing.T) {
	if settings := os.Getenv(childVariable); settings != "" {
		runUntilKilled(t, settings)
		return
	}
	s := newSite(t)
	s.Instance = "only" // A static member comes back with no wait for its old session.
	for life := range 12 {
		s.send(70)
		s.KillAt, s.After = int32(1+life/2), life%2 == 1
		settings, err := json.Marshal(s)
		must(t, err)
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=3m")
		child.Env = append(os.Environ(), childVariable+"="+string(settings))
		if printed, err := child.CombinedOutput(); err == nil || strings.TrimSpace(string(printed)) != "killed" {
			t.Fatalf("life %d ended with %v\n%s", life, err, printed)
		}
	}
	s.start(t, s.catalog(t))
	s.verify(t)
}

func runUntilKilled(t *testing.T, settings string) {
	var s site
	must(t, json.Unmarshal([]byte(settings), &s))
	var commits atomic.Int32
	c := &icebergtest.Faulty{Catalog: s.catalog(t)}
	c.Set(func(op icebergtest.Op, call func() error) error {
		if op != icebergtest.OpCommit || commits.Add(1) != s.KillAt {
			return call()
		}
		if s.After {
			_ = call() // It dies whatever the answer.
		}
		fmt.Println("killed")
		self, err := os.FindProcess(os.Getpid())
		must(t, err)
		must(t, self.Kill())
		select {}
	})
	must(t, s.app(t, c).Run(t.Context()))
}

func TestTwoInstancesACompactionAndAnOutage(t *testing.T) {
	s := newSite(t)
	plain := s.catalog(t)
	c := &icebergtest.Faulty{Catalog: plain}
	first, stopFirst := s.start(t, c)
	s.send(100)
	second, _ := s.start(t, c)
	owns := func(app *processor.App) bool { return len(app.Status().Stream(s.Topic).Partitions) > 0 }
	kafkatest.Eventually(t, "both instances have partitions", func() bool { return owns(first) && owns(second) })
	for range 3 {
		s.send(60)
		kafkatest.Eventually(t, "a compaction wins", func() bool { return icebergtest.Compact(t.Context(), plain, "lake.a") == nil })
	}
	s.verify(t)

	before := s.committed()
	c.Set(func(icebergtest.Op, func() error) error { return io.ErrUnexpectedEOF })
	s.send(30)
	waits := func(app *processor.App) bool { return app.Status().Stream(s.Topic).State == processor.Waiting }
	kafkatest.Eventually(t, "both instances wait", func() bool { return waits(first) && waits(second) })
	if now := s.committed(); now != before {
		t.Errorf("offsets moved from %d to %d with no snapshot", before, now)
	}
	c.Set(nil)
	s.verify(t)
	s.send(100)
	stopFirst()
	s.verify(t)
}

func TestRecreatedTopicIsWrittenFromItsStart(t *testing.T) {
	s := newSite(t)
	c := s.catalog(t)
	for round := range 2 {
		s.cluster.Write(record.Record{Topic: s.Topic, Value: fmt.Appendf(nil, `{"n":%d}`, round)})
		_, stop := s.start(t, c)
		kafkatest.Eventually(t, "the row is there", func() bool { return len(icebergtest.Rows(t, c, "lake.a")) == round+1 })
		stop()
		if round == 0 {
			_, err := s.cluster.Admin.DeleteGroup(t.Context(), s.App+"."+s.Topic)
			must(t, err)
			_, err = s.cluster.Admin.DeleteTopic(t.Context(), s.Topic)
			must(t, err)
			kafkatest.Eventually(t, "the topic is created again", func() bool {
				_, err := s.cluster.Admin.CreateTopic(t.Context(), partitions, 1, nil, s.Topic)
				return err == nil
			})
		}
	}
	wantRows(t, c, "lake.b", counted(0, 2)...)
}
