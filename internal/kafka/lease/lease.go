// Package lease keeps a member that may have been expelled from writing.
//
// A process that was frozen, or cut off, for longer than its session time-out does not know yet that
// another member has its partitions. A window that it still holds would land after that member's
// newer outputs, and leave their keys stale. Brokers do not check, so the connection does.
package lease

import (
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// ErrLapsed is what a guarded connection answers. Give it to kafka.Member.Failed.
// It is an outage, so that a write that fails with it is never taken for its record's fault.
var ErrLapsed = handlers.Outage(errinfo.Plain(fmt.Errorf("%w: the group's coordinator was not heard from for a whole session time-out", kafka.ErrStale)))

// Lease is the time for which a member is sure to be in its group. The zero value allows every write
// until Joining is called.
type Lease struct {
	mu      sync.Mutex
	timeout time.Duration
	renewed time.Time
	// A gap of more than timeout between renewals sets lapsed, and clears unbroken.
	lapsed, unbroken bool
	// holding is set between Hold and Release.
	holding *time.Timer
	// now replaces time.Now in tests.
	now func() time.Time
}

// Joining is called as a JoinGroup request is sent.
func (l *Lease) Joining(sessionTimeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renew()
	l.timeout, l.unbroken = sessionTimeout, true
}

// Joined is called when that rebalance has shown that the member is new, or was never expelled.
// It revives the lease, unless the process has stood still since Joining: the news is then out of date.
func (l *Lease) Joined() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check(l.clock()); l.unbroken {
		l.lapsed = false
	}
}

// Renew notes an answer from the coordinator. It does not revive a lease that has lapsed, so the
// caller need not know what the answer was.
func (l *Lease) Renew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renew()
}

// Hold renews the lease for as long as the process runs, until Release. It is for the wait for an
// answer to JoinGroup or SyncGroup, during which a member sends no heartbeats and is not expelled.
func (l *Lease) Hold() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holding != nil || l.timeout == 0 {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(l.timeout/8, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.holding == timer {
			l.renew()
			timer.Reset(l.timeout / 8)
		}
	})
	l.holding = timer
}

// Release ends a Hold, if there is one.
func (l *Lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holding != nil {
		l.holding.Stop()
		l.holding = nil
	}
}

func (l *Lease) clock() time.Time {
	if l.now != nil {
		return l.now()
	}
	return time.Now()
}

func (l *Lease) renew() {
	now := l.clock()
	l.check(now)
	l.renewed = now
}

func (l *Lease) check(now time.Time) {
	// The wall clock too, since the monotonic one stands still while the machine is suspended.
	if l.timeout > 0 && max(now.Sub(l.renewed), now.Round(0).Sub(l.renewed.Round(0))) > l.timeout {
		l.lapsed, l.unbroken = true, false
	}
}

func (l *Lease) good() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.check(l.clock())
	return !l.lapsed
}

// Guard returns a producer's connection that writes only while the lease is good. Otherwise it calls
// refused, which must not block, and returns ErrLapsed.
func (l *Lease) Guard(conn net.Conn, refused func()) net.Conn {
	return &guarded{Conn: conn, lease: l, refused: refused}
}

type guarded struct {
	net.Conn
	lease   *Lease
	refused func()
}

func (g *guarded) Write(p []byte) (int, error) {
	// A large request can wait for room in the socket. It means nothing to the broker without its
	// end, so that is written after a check of its own.
	const large, end = 32 << 10, 16
	if len(p) <= large {
		return g.write(p)
	}
	written, err := g.write(p[:len(p)-end])
	if err != nil {
		return written, err
	}
	rest, err := g.write(p[written:])
	return written + rest, err
}

func (g *guarded) write(p []byte) (int, error) {
	if !g.lease.good() {
		g.refused()
		return 0, ErrLapsed
	}
	return g.Conn.Write(p)
}
