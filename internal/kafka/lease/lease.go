// Package lease keeps a member that may have been expelled from writing.
//
// A process that was frozen, or cut off, for longer than its session time-out does not know yet that
// another member has its partitions. Outputs that it still holds would land after that member's
// newer outputs, and leave their keys stale. Brokers do not check for this, so the connection does.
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

// A guarded connection refuses a write with one of these. Both are outages, so no record is blamed for them.
var (
	// ErrLapsed means that the member may have been expelled. Give it to kafka.Member.Failed.
	ErrLapsed = handlers.Outage(errinfo.Plain(fmt.Errorf("%w: the group's coordinator was not heard from for a whole session time-out", kafka.ErrStale)))
	// ErrUnanswered means that the lease ran out during a rebalance. The coordinator may be waiting for another
	// member, or the request may never have reached it. The write can be tried again once its answer tells which.
	ErrUnanswered = handlers.Outage(errinfo.Plain(fmt.Errorf("%w, and has been for a whole session time-out; writes wait until it ends", kafka.ErrRebalancing)))
)

// Lease is the time for which a member is sure to be in its group: one session time-out from when it sent the
// last request that the coordinator answered well. The zero value allows every write until Joining is called.
type Lease struct {
	mu      sync.Mutex
	timeout time.Duration
	renewed time.Time
	// lapsed is set once the lease has run out. Only Joined clears it, since a good answer may be for a new member id.
	lapsed bool
	// joining is set during a rebalance that the member entered with a good lease, until it ends or fails.
	joining bool
	// reportLapse is the callback of a connection that was refused with ErrUnanswered in this rebalance.
	reportLapse func()
}

// Joining is called as a JoinGroup request is sent. Only the first call starts the lease; none renews it.
func (l *Lease) Joining(sessionTimeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timeout == 0 {
		l.renewed = time.Now()
	}
	l.noteLapse()
	l.timeout, l.joining = sessionTimeout, l.joining || !l.lapsed
}

// Joined is called when a rebalance has shown that the member is new, or was never expelled. The lease is then
// good again, unless the last good answer is itself too old, as it is if the process has been frozen since.
func (l *Lease) Joined() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lapsed, l.joining, l.reportLapse = false, false, nil
}

// JoinFailed is called when a JoinGroup or SyncGroup request is refused, or its connection fails. A write that was
// waiting for the answer is reported now, so that it cannot go out later under a new member id.
func (l *Lease) JoinFailed() {
	l.mu.Lock()
	report := l.reportLapse
	l.joining, l.reportLapse = false, nil
	l.mu.Unlock()
	if report != nil {
		report()
	}
}

// Renew notes that the coordinator answered a request with no error, or with REBALANCE_IN_PROGRESS. The lease
// counts from when the request was sent, because the answer may have waited in the network or in a frozen process.
func (l *Lease) Renew(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteLapse()
	if sent.After(l.renewed) {
		l.renewed = sent
	}
}

func (l *Lease) noteLapse() {
	// The wall clock counts too, since the monotonic one stands still while the machine is suspended.
	now := time.Now()
	if l.timeout > 0 && max(now.Sub(l.renewed), now.Round(0).Sub(l.renewed.Round(0))) > l.timeout {
		l.lapsed = true
	}
}

// checkWrite returns why a write is not allowed, and calls reportLapse if that is ErrLapsed.
func (l *Lease) checkWrite(reportLapse func()) error {
	l.mu.Lock()
	l.noteLapse()
	lapsed, joining := l.lapsed, l.joining
	if lapsed && joining {
		l.reportLapse = reportLapse
	}
	l.mu.Unlock()
	switch {
	case !lapsed:
		return nil
	case joining:
		return ErrUnanswered
	}
	reportLapse()
	return ErrLapsed
}

// Guard returns a producer's connection that writes only while the lease is good. If the member
// may have been expelled, refused is called. It must not block.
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
	if err := g.lease.checkWrite(g.refused); err != nil {
		return 0, err
	}
	return g.Conn.Write(p)
}
