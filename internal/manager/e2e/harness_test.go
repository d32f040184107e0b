package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager"
	"github.com/spillway-streams/spillway/internal/manager/cli"
	"github.com/spillway-streams/spillway/internal/manager/config"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/record"
)

type commands struct {
	Console cli.Console `cmd:""`
	DLQ     cli.DLQ     `cmd:"" name:"dlq"`
}

// With this variable set, the test binary is the spillway command, so that a test can kill it.
const asCommand = "SPILLWAY_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		os.Exit(cli.Run(context.Background(), &commands{}, os.Args[1:], cli.System()))
	}
	os.Exit(m.Run())
}

// Tokens that a configuration can name as ${OPERATOR} and ${VIEWER}.
const operatorToken, viewerToken = "operator-0123456789", "viewer-0123456789"

// console is a running manager.
type console struct {
	t     *testing.T
	url   string
	token string
	stop  func()
}

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "spillway.yaml")
	mt.Check(t, os.WriteFile(file, []byte(strings.ReplaceAll(text, "\t", "  ")), 0o600))
	return file
}

// serve runs a manager in this process. Unless the settings say otherwise it has a new database, and kafka's brokers.
func serve(t *testing.T, kafka *kafkatest.Cluster, settings string) *console {
	t.Helper()
	variables := map[string]string{"OPERATOR": operatorToken, "VIEWER": viewerToken, "PASSWORD": "secret"}
	c := mt.Must(config.Load(writeConfig(t, settings), func(name string) string { return variables[name] }))(t)
	if c.Listen = "127.0.0.1:0"; c.Data == "" && c.Database == "" {
		c.Data = t.TempDir()
	}
	if c.Kafka.Brokers == nil {
		c.Kafka.Brokers = kafka.Brokers
	}
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	m := mt.Must(manager.Open(t.Context(), c, manager.Options{Logger: logger, Tick: 50 * time.Millisecond}))(t)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	started := &console{t: t, url: m.URL(), token: operatorToken, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(started.stop)
	return started
}

// spawn runs "spillway console" as a process, whose stop is kill -9.
func spawn(t *testing.T, args ...string) *console {
	t.Helper()
	cmd := exec.Command(os.Args[0], append([]string{"console", "--listen", "127.0.0.1:0"}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asCommand+"=1"), t.Output()
	out := mt.Must(cmd.StdoutPipe())(t)
	mt.Check(t, cmd.Start())
	kill := sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // Wait reports the signal.
	t.Cleanup(kill)
	words := strings.Fields(mt.Must(bufio.NewReader(out).ReadString('\n'))(t))
	return &console{t: t, url: words[len(words)-1], stop: kill}
}

type answer struct {
	status int
	header http.Header
	body   string
}

// request takes more headers as pairs of names and values, and follows no redirect.
func (c *console) request(method, path, body string, headers ...string) answer {
	c.t.Helper()
	request := mt.Must(http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body)))(c.t)
	request.Header.Set("Authorization", "Bearer "+c.token)
	if request.Header.Set("Content-Type", "application/json"); !strings.HasPrefix(path, "/api/") {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	mt.Check(c.t, err)
	defer func() { mt.Check(c.t, response.Body.Close()) }()
	return answer{response.StatusCode, response.Header, string(mt.Must(io.ReadAll(response.Body))(c.t))}
}

func (c *console) expect(status int, method, path, body string, headers ...string) answer {
	c.t.Helper()
	got := c.request(method, path, body, headers...)
	if got.status != status {
		c.t.Fatalf("%s %s: got %d, want %d: %s", method, path, got.status, status, got.body)
	}
	return got
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	mt.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func get[T any](c *console, path string) T {
	c.t.Helper()
	return decode[T](c.t, c.expect(http.StatusOK, http.MethodGet, "/api/v1"+path, "").body)
}

func (c *console) count(filter string) int {
	return int(get[store.Summary](c, "/groups?"+filter).Total)
}

// await returns the first page of a filter once n letters match it.
func (c *console) await(filter string, n int) []letter.Letter {
	c.t.Helper()
	kafkatest.Eventually(c.t, "the letters of "+filter+" are there", func() bool { return c.count(filter) >= n })
	equal(c.t, "the number of letters of "+filter, n, c.count(filter))
	return get[store.Page](c, "/letters?"+filter).Letters
}

func (c *console) detail(id letter.ID) triage.Detail {
	return get[triage.Detail](c, "/letters/"+id.String())
}

// run runs a command in this process. With input, it has a terminal.
func run(t *testing.T, variables map[string]string, input string, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	env := &cli.Env{In: strings.NewReader(input), Out: &out, Err: &errs, Interactive: input != "", Getenv: func(name string) string { return variables[name] }}
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.Patience)
	defer cancel()
	status = cli.Run(ctx, &commands{}, args, env)
	return status, out.String(), errs.String()
}

func (c *console) try(input string, args ...string) (status int, stdout, stderr string) {
	return run(c.t, map[string]string{"SPILLWAY_SERVER": c.url, "SPILLWAY_TOKEN": c.token, "USER": "oncall"}, input, append([]string{"dlq"}, args...)...)
}

// dlq runs "spillway dlq", which must succeed, and returns what it printed.
func (c *console) dlq(args ...string) string {
	c.t.Helper()
	status, stdout, stderr := c.try("", args...)
	if status != 0 {
		c.t.Fatalf("spillway dlq %q: status %d: %s", args, status, stderr)
	}
	return stdout
}

// into returns records as ones to write to the first partition of topic.
func into(topic string, records ...record.Record) []record.Record {
	records = slices.Clone(records)
	for i := range records {
		records[i].Topic, records[i].Partition = topic, 0
	}
	return records
}

func equal[T any](t *testing.T, what string, want, got T) {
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

// content is what a resend must keep.
func content(r record.Record) []any { return []any{r.Key, r.Value, r.Headers} }
