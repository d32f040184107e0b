package statuspage

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/runner"
	"github.com/spillway-streams/spillway/processor"
)

// awaitPage returns the page once it has every part.
func (r *rig) awaitPage(target string, parts ...string) (page string) {
	r.t.Helper()
	for _, part := range parts {
		kafkatest.Eventually(r.t, target+" has "+part, func() bool {
			page = r.get(target, http.StatusOK)
			return strings.Contains(page, part)
		})
	}
	return page
}

func inOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing or too early in:\n%s", part, text)
		}
	}
}

func TestTroubleComesFirstAndLeadsToItsLetters(t *testing.T) {
	r := newRig(t, Config{ManagerURL: "https://dlq.example/"}, func(c *processor.Config) { c.OnFail = processor.HaltPartition })
	r.run()
	r.awaitPage("/", "All 2 streams are running", "<title>shop · Spillway</title>")

	r.write("clicks", 1, "viewed", "bad", "bad")
	page := r.awaitPage("/", "<title>clicks dead-lettering: clicks[1], viewed · shop</title>", "2 records")
	inOrder(t, page, "All streams", ">clicks <span", ">orders<", "1 of 2 streams needs attention", "resend the letters",
		`href="https://dlq.example/letters?error_type=error&amp;group=shop.clicks&amp;stage=process&amp;state=new"`, `id="totals"`)

	r.write("orders", 1, "created", "bad")
	page = r.awaitPage("/", "<title>orders halted: orders[1], created · shop</title>")
	inOrder(t, page, "All streams", ">orders <span", ">clicks <span", "All 2 streams need attention", ">halted<", ">dead-lettering<", `id="totals"`)
	inOrder(t, r.get("/?stream=orders", http.StatusOK), "<h2>Partitions</h2>", "orders[1]", "orders[0]")

	r.write("orders", 0, "paid", "bad")
	r.awaitPage("/", ">orders[0], orders[1]<", ">paid, created<")
}

func TestAnOutageMarksItsNodeAndOffersNoSkip(t *testing.T) {
	r := newRig(t, Config{OperatorToken: token}, nil)
	r.down.Store(true)
	r.write("orders", 0, "created", "good")
	r.run()
	r.awaitState("orders", runner.Waiting)
	for _, target := range []string{"/", "/?stream=orders"} {
		page := r.awaitPage(target, `class="node blocked" data-node="check"`, "No record is at fault")
		lacks(t, page, `data-action="skip"`)
	}
}

func TestAPauseBeforeTheFirstConnectionIsShownAndCanBeEnded(t *testing.T) {
	r := newRig(t, Config{OperatorToken: token}, func(c *processor.Config) {
		c.FranzOptions = []kgo.Opt{kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("no route")}
		})}
	})
	r.run()
	r.order("pause", "stream=orders")
	r.awaitPage("/?stream=orders", "<title>orders paused", `data-action="resume"`, "Lag<b>unknown</b>")
	r.order("resume", "stream=orders")
	r.await("orders", "is no longer paused", func(s *streamStatus) bool { return s.State != runner.Paused })
}

func TestLagIsUnknownWhileKafkaCannotBeReached(t *testing.T) {
	var mu sync.Mutex
	var open []net.Conn
	var cut bool
	r := newRig(t, Config{}, func(c *processor.Config) {
		c.ShutdownTimeout = time.Second
		c.FranzOptions = []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			mu.Lock()
			defer mu.Unlock()
			if cut {
				return nil, &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("no route")}
			}
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err == nil {
				open = append(open, conn)
			}
			return conn, err
		})}
	})
	r.run()
	r.awaitPage("/", "Lag<b>0</b>")
	mu.Lock()
	cut = true
	for _, conn := range open {
		_ = conn.Close() // The client may have closed it.
	}
	mu.Unlock()
	r.write("orders", 0, "created", "good")
	lacks(t, r.awaitPage("/?stream=orders", "Lag<b>unknown</b>", "A missing bar is not zero"), "lag 0", "OpError:")
	mu.Lock()
	cut = false
	mu.Unlock()
	r.await("orders", "knows its lag again", func(s *streamStatus) bool { return s.LagKnown && s.Consumed == 1 })
}
