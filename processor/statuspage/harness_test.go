package statuspage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/goleak"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/runner"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const token = "operator-0123456789"

// rig is the app "shop" with its page. At a bad record, orders fails and clicks dead-letters.
type rig struct {
	t       *testing.T
	cluster *kafkatest.Cluster
	app     *processor.App
	page    http.Handler
	reader  *sdkmetric.ManualReader
	log     string
	// down makes every record meet an outage.
	down atomic.Bool
}

func newRig(t *testing.T, config Config, change func(*processor.Config)) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{t: t, cluster: kafkatest.Embedded(t), reader: sdkmetric.NewManualReader(), log: filepath.Join(t.TempDir(), "log")}
	type text = topology.Record[string, string]
	b, strs, out := topology.New(), serde.String(), r.cluster.Topic("out", 1)
	for _, name := range []string{"orders", "clicks"} {
		wanted := topology.Source(b, r.cluster.Topic(name, 2), strs, strs).
			Filter("wanted", func(_ context.Context, in text) (bool, error) { return in.Value != "drop", nil })
		yes, no := wanted.Branch("check", func(_ context.Context, in text) (bool, error) {
			if r.down.Load() {
				return false, handlers.Outage(errors.New("the database is down"))
			} else if strings.HasPrefix(in.Value, "bad") {
				return false, fmt.Errorf("cannot use %s", in.Value)
			}
			return in.Value == "good", nil
		})
		yes.To("copy", out, strs, strs)
		no.Foreach("note", func(context.Context, text) error { return nil })
	}
	topo, err := b.Build()
	must(t, err)
	log, err := os.Create(r.log)
	must(t, err)
	t.Cleanup(func() { must(t, log.Close()) })
	settings := processor.Config{
		AppID: "shop", Brokers: r.cluster.Brokers, CommitInterval: 50 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(log, nil)),
		Metrics: metrics.Config{Provider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))},
		Policy:  handlers.Policy{DeadLetters: deadletter.Topic(deadletter.TopicConfig{})},
		Streams: map[string]processor.StreamConfig{"clicks": {Policy: handlers.Policy{Inner: handlers.DeadLetter()}}},
	}
	if change != nil {
		change(&settings)
	}
	r.app, err = processor.New(topo, settings)
	must(t, err)
	r.page, err = New(t.Context(), r.app, config)
	must(t, err)
	return r
}

// run starts the app. The function that it returns stops it, and waits.
func (r *rig) run() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = r.app.Run(ctx) }) // The tests look at the streams' states.
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) write(topic string, partition int32, messageType string, values ...string) {
	var records []record.Record
	for _, value := range values {
		records = append(records, record.Record{
			Topic: topic, Partition: partition, Key: []byte(value), Value: []byte(value),
			Headers: record.NewHeaders(record.Text("message-type", messageType), record.Text("copy", value)),
		})
	}
	r.cluster.Write(records...)
}

func (r *rig) ask(method, target, form, authorization string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, target, strings.NewReader(form))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", authorization)
	response := httptest.NewRecorder()
	r.page.ServeHTTP(response, request)
	return response
}

func (r *rig) get(target string, code int) string {
	r.t.Helper()
	response := r.ask(http.MethodGet, target, "", "")
	if response.Code != code {
		r.t.Fatalf("GET %s: %d, want %d: %s", target, response.Code, code, response.Body)
	}
	return response.Body.String()
}

func (r *rig) order(action, form string) {
	r.t.Helper()
	if response := r.ask(http.MethodPost, "/"+action, form, "Bearer "+token); response.Code != http.StatusAccepted {
		r.t.Fatalf("%s %s: %d %s", action, form, response.Code, response.Body)
	}
}

// await returns a stream's JSON once it meets the condition.
func (r *rig) await(name, what string, condition func(*streamStatus) bool) *streamStatus {
	r.t.Helper()
	var got status
	kafkatest.Eventually(r.t, name+" "+what, func() bool {
		got = status{}
		must(r.t, json.Unmarshal([]byte(r.get("/status?stream="+name, http.StatusOK)), &got))
		return condition(got.Streams[0])
	})
	return got.Streams[0]
}

func (r *rig) awaitState(name string, state runner.State) *streamStatus {
	r.t.Helper()
	return r.await(name, "is "+string(state), func(s *streamStatus) bool { return s.State == state })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}
