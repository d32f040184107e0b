//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"testing"
	"time"
)

// linked returns both ends of a connection through a new link.
func linked(t *testing.T) (l *link, app, broker net.Conn) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer func() { _ = listener.Close() }()
	l, err = newLink([]string{listener.Addr().String()})
	must(err)
	t.Cleanup(l.close)
	app, err = net.Dial("tcp", l.proxies[listener.Addr().String()])
	must(err)
	broker, err = listener.Accept()
	must(err)
	for _, conn := range []net.Conn{app, broker} {
		must(conn.SetDeadline(time.Now().Add(time.Minute)))
		t.Cleanup(func() { _ = conn.Close() })
	}
	if !carries(app, broker) || !carries(broker, app) {
		t.Fatal("an open link carries nothing")
	}
	return l, app, broker
}

func carries(from, to net.Conn) bool {
	_, _ = from.Write([]byte("x"))
	n, _ := to.Read(make([]byte, 1))
	return n == 1
}

func TestALinkDropsBytesAndThenResets(t *testing.T) {
	for _, f := range []flow{blackHole, deaf} {
		l, app, broker := linked(t)
		l.set(f)
		from, to := app, broker
		if f == deaf {
			if from, to = broker, app; !carries(app, broker) {
				t.Error("a deaf link dropped a request")
			}
		}
		_, _ = from.Write([]byte("lost"))
		err := await(t.Context(), "the drop", func(context.Context) error {
			l.mu.Lock()
			defer l.mu.Unlock()
			if !slices.Contains(slices.Collect(maps.Values(l.pipes)), true) {
				return errors.New("no connection has lost bytes")
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		l.set(open)
		if got, err := io.ReadAll(to); len(got) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("flow %d: read %q and %v, want nothing and an end", f, got, err)
		}
	}
}

func TestADelayedLinkDeliversAfterTheSenderHasGone(t *testing.T) {
	l, app, broker := linked(t)
	l.set(delayed)
	_ = broker.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if carries(app, broker) {
		t.Fatal("nothing was held")
	}
	_ = app.Close()
	_ = broker.SetReadDeadline(time.Now().Add(time.Minute))
	l.set(open)
	if got, _ := io.ReadAll(broker); string(got) != "x" {
		t.Errorf("the broker got %q", got)
	}
}

func TestAResetCutsConnections(t *testing.T) {
	l, app, broker := linked(t)
	if l.reset(); carries(app, broker) {
		t.Error("the connection survived")
	}
}
