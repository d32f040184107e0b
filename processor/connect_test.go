package processor_test

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/kafka/sasl"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/topology"
)

func TestAnUnreachableBrokerIsNamedAndWaitedFor(t *testing.T) {
	t.Parallel()
	// The port stays taken, so that no other test can get it. Until the broker starts, it hangs up.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	gate := &gate{Listener: listener}
	gate.closed.Store(true)
	c := kafkatest.Embedded(t, kfake.ListenFn(func(string, string) (net.Listener, error) { return gate, nil }), kfake.SeedTopics(1, "in", "out"))
	app := start(t, c, pipe(t, "in", "out", nil), processor.Config{})
	expectOutage := func() {
		t.Helper()
		if f := app.await("main", processor.Waiting).Cause; f.Class != handlers.ClassOutage || !strings.Contains(f.Error(), c.Brokers[0]) || !strings.Contains(app.log.String(), c.Brokers[0]) {
			t.Fatalf("the stream waits for %v", f)
		}
		gate.closed.Store(false)
	}

	expectOutage()
	c.Write(records("in", 0, "0")...)
	c.AwaitCommit(groupOf(c), "in", 0, 1)
	app.await("main", processor.Running)

	gate.cut()
	expectOutage()
	c.Write(records("in", 0, "1")...)
	expectValues(t, c.Await("out", 2), "0", "1")
	app.await("main", processor.Running)
	app.stopCleanly()
}

// gate is a broker's listener that a test can shut.
type gate struct {
	net.Listener
	closed atomic.Bool
	open   list[net.Conn]
}

func (g *gate) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if g.open.add(conn); !g.closed.Load() {
			return conn, nil
		}
		_ = conn.Close()
	}
}

func (g *gate) cut() {
	g.closed.Store(true)
	for _, conn := range g.open.all() {
		_ = conn.Close()
	}
}

func TestWhatIsMissingAtStartFailsItsStreamAndSaysWhatToDo(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	app := start(t, c, build(t, func(b *topology.Builder) {
		checked(b, "topics", c.Name("no-source"), nil).To("copy", c.Name("no-destination"), text, text)
		checked(b, "file", in, nil).To("copy", out, text, text)
		checked(b, "replicas", in, nil).To("copy", out, text, text)
		checked(b, "main", in, nil).To("copy", out, text, text)
	}), processor.Config{Streams: map[string]processor.StreamConfig{
		"file":     {Policy: handlers.Policy{DeadLetters: deadletter.File(filepath.Join(t.TempDir(), "no", "such", "directory"))}},
		"replicas": {Policy: handlers.Policy{DeadLetters: deadletter.Topic(deadletter.TopicConfig{Replicas: 9})}},
	}})
	for stream, says := range map[string][]string{
		"topics":   {"source topic does not exist: " + c.Name("no-source") + "; create it", "destination topic does not exist: " + c.Name("no-destination")},
		"file":     {"opening the dead-letter sink", "needs a directory that exists"},
		"replicas": {"INVALID_REPLICATION_FACTOR", "create it by hand"},
	} {
		cause := app.await(stream, processor.Failed).Cause.Error()
		for _, words := range says {
			if !strings.Contains(cause, words) || !strings.Contains(app.log.String(), words) {
				t.Errorf("the status or the log lacks %q; the cause is %s", words, cause)
			}
		}
	}
	app.await("main", processor.Running)
	if c.Exists(c.Name("no-source")) || c.Exists(c.Name("no-destination")) || c.Exists(groupOf(c)+".dlq") {
		t.Error("a topic was created that no feature needs")
	}
}

func TestADeniedGroupFailsTheStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed, Count: -1, TopLevel: true})
	if err := start(t, c, pipe(t, c.Topic("in", 1), c.Topic("out", 1), nil), processor.Config{}).wait(); !errors.Is(err, handlers.ErrUnauthorized) {
		t.Errorf("Run returned %v", err)
	}
}

// expectWorks runs an app that connects as config says.
func expectWorks(t *testing.T, c *kafkatest.Cluster, config processor.Config) {
	t.Helper()
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "bad", "1")...)
	config.Policy = allLetters
	app := start(t, c, pipe(t, in, out, nil), config)
	c.AwaitCommit(groupOf(c), in, 0, 2)
	expectValues(t, c.Read(out), "1")
	app.stopCleanly()
}

func expectUnauthorized(t *testing.T, c *kafkatest.Cluster, config processor.Config) {
	t.Helper()
	app := start(t, c, pipe(t, c.Name("in"), c.Name("out"), nil), config)
	if err := app.wait(); !errors.Is(err, handlers.ErrUnauthorized) || strings.Contains(app.log.String()+err.Error(), "wrong-secret") {
		t.Errorf("Run returned %v", err)
	}
}

func TestSASLOverTLS(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(http.NotFoundHandler()) // for its certificate
	t.Cleanup(web.Close)
	trusting := &tls.Config{RootCAs: web.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Embedded(t, kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.EnableSASL(), kfake.Superuser(mechanism, "app", "secret"))
			c.Connect(kgo.DialTLSConfig(trusting), kgo.SASL(sasl.Password(mechanism, "app", "secret", "")))
			credentials := &processor.SASL{Mechanism: strings.ToLower(mechanism), Username: "app", Password: "secret"}
			expectWorks(t, c, processor.Config{TLS: trusting, SASL: credentials})
			expectUnauthorized(t, c, processor.Config{TLS: &tls.Config{}, SASL: credentials})
		})
	}
}

func TestASCRAMAnswerThatCannotBeAcceptedFailsTheStream(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "app", "secret"))
	c.Fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.SASLAuthBytes = []byte("r=another-nonce,s=c2FsdA==,i=4096")
		return response, nil, true
	})
	expectUnauthorized(t, c, processor.Config{SASL: &processor.SASL{Mechanism: "SCRAM-SHA-256", Username: "app", Password: "wrong-secret"}})
}

func TestABrokerThatLacksARequestFailsTheStream(t *testing.T) {
	t.Parallel()
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.JoinGroup.Int16(), -1)
	c := kafkatest.Embedded(t, kfake.MaxVersions(versions))
	if err := start(t, c, pipe(t, c.Topic("in", 1), c.Topic("out", 1), nil), processor.Config{}).wait(); !errors.Is(err, kerr.UnsupportedVersion) {
		t.Errorf("Run returned %v", err)
	}
}
