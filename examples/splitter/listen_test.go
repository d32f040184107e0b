package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/record"
)

// listening is a splitter that was run with -listen.
type listening struct {
	t    *testing.T
	url  string
	stop context.CancelFunc
	exit chan int
}

func startListening(t *testing.T, cluster *kafkatest.Cluster, args ...string) *listening {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	l := &listening{t: t, stop: stop, exit: make(chan int, 1)}
	go func() {
		defer close(l.exit)
		l.exit <- run(ctx, append(args, "-brokers", cluster.Brokers[0], "-listen", "127.0.0.1:0"), io.Discard, log)
	}()
	t.Cleanup(func() {
		<-l.exit
		_ = log.Close()
	})
	kafkatest.Eventually(t, "the address is logged", func() bool {
		text, _ := os.ReadFile(log.Name())
		l.url = strings.TrimSpace(regexp.MustCompile(`http://127\.0\.0\.1:\d+\n`).FindString(string(text)))
		return l.url != ""
	})
	return l
}

func (l *listening) ask(method, path, token string) (code int, body string) {
	l.t.Helper()
	request, err := http.NewRequest(method, l.url+path, nil)
	if err != nil {
		l.t.Fatal(err)
	}
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		l.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		l.t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func (l *listening) await(path string, code int, pattern string) {
	l.t.Helper()
	kafkatest.Eventually(l.t, path+" shows "+pattern, func() bool {
		got, body := l.ask(http.MethodGet, path, "")
		return got == code && regexp.MustCompile(pattern).MatchString(body)
	})
}

func TestListenServesThePageProbesMetricsAndControls(t *testing.T) {
	const token = "0123456789abcdef"
	t.Setenv(tokenVariable, token)
	cluster := kafkatest.Embedded(t)
	cluster.Write(record.Record{Topic: cluster.Topic("orders", 1), Value: []byte("{")})
	l := startListening(t, cluster, "-topics", "orders")
	l.await("/healthz", http.StatusOK, "ok")
	l.await("/readyz", http.StatusOK, "ok")
	l.await("/status", http.StatusOK, `"dead_lettered": 1\b`)
	l.await("/metrics", http.StatusOK, `spillway_records_total{.*spillway_outcome="dead_lettered".*} 1\n`)
	l.await("/", http.StatusOK, `data-node="split"`)
	if code, body := l.ask(http.MethodPost, "/pause?stream=orders", token); code != http.StatusAccepted {
		t.Fatalf("pausing: %d %s", code, body)
	}
	l.await("/status", http.StatusOK, `"state": "paused"`)
	if l.stop(); <-l.exit != 0 {
		t.Error("a clean stop did not exit with 0")
	}
}

func TestListenWaitsForPrometheusToSeeTheFailureThatEndedTheApp(t *testing.T) {
	cluster := kafkatest.Embedded(t)
	orders := cluster.Topic("orders", 1)
	l := startListening(t, cluster, "-topics", orders, "-on-error", "fail", "-last-scrape", "90s")
	l.await("/metrics", http.StatusOK, `spillway_state="running".*} 1\n`)
	cluster.Write(record.Record{Topic: orders, Value: []byte("{")})
	l.await("/readyz", http.StatusServiceUnavailable, "failed")
	l.await("/healthz", http.StatusOK, "ok")

	// A scrape can come before the app has begun to wait for one, so these go on until it hangs up.
	conn, err := net.Dial("tcp", strings.TrimPrefix(l.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	var last []byte
	answers := bufio.NewReader(conn)
	kafkatest.Eventually(t, "the app hangs up", func() bool {
		_, _ = io.WriteString(conn, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n") // The read fails too.
		response, err := http.ReadResponse(answers, nil)
		if err == nil {
			last, err = io.ReadAll(response.Body)
			_ = response.Body.Close()
		}
		return err != nil
	})
	if !regexp.MustCompile(`spillway_state="failed".*} 1\n`).Match(last) {
		t.Errorf("the last scrape lacks the failure:\n%s", last)
	}
	if code := <-l.exit; code != exitFailed {
		t.Errorf("it exited with %d, want %d", code, exitFailed)
	}
}

func TestListenSaysWhatIsWrongBeforeReadingAnything(t *testing.T) {
	cluster := kafkatest.Embedded(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	for _, c := range []struct {
		address, token, says string
		code                 int
	}{
		{"8080", "", "use host:port", exitUsage},
		{"127.0.0.1:", "", "use host:port", exitUsage},
		{taken.Addr().String(), "", "address already in use", exitFailed},
		{"127.0.0.1:0", "hunter2", tokenVariable + ": the operator token needs at least 16", exitUsage},
	} {
		t.Setenv(tokenVariable, c.token)
		var stderr bytes.Buffer
		code := run(t.Context(), []string{"-brokers", cluster.Brokers[0], "-listen", c.address}, io.Discard, &stderr)
		if said := stderr.String(); code != c.code || !strings.Contains(said, c.says) || strings.Contains(said, "hunter2") {
			t.Errorf("-listen %s exited with %d and said %q, want %d and %q", c.address, code, said, c.code, c.says)
		}
	}
}
