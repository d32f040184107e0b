package lease

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// socket counts what is written to it, and takes its time over each write.
type socket struct {
	net.Conn
	written int
	takes   time.Duration
}

func (s *socket) Write(p []byte) (int, error) {
	s.written += len(p)
	time.Sleep(s.takes)
	return len(p), nil
}

// write returns a write's error, and whether the member was told that it may have been expelled.
func write(l *Lease) (told *bool, err error) {
	told = new(false)
	_, err = l.Guard(&socket{}, func() { *told = true }).Write([]byte("outputs"))
	return told, err
}

func expect(t *testing.T, l *Lease, when string, want error) {
	t.Helper()
	if told, err := write(l); !errors.Is(err, want) || *told != errors.Is(want, kafka.ErrStale) {
		t.Fatalf("%s, a write gave %v, and the member was told: %t; want %v", when, err, *told, want)
	}
}

// member returns the lease of a member that has just joined, with a session time-out of 10 s.
func member() *Lease {
	var l Lease
	l.Joining(10 * time.Second)
	l.Renew(time.Now())
	l.Joined()
	return &l
}

func TestALeaseLapsesForGoodWithoutAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expect(t, new(Lease), "before Joining", nil)
		l := member()
		for range 5 {
			time.Sleep(9 * time.Second)
			l.Renew(time.Now())
		}
		expect(t, l, "when renewed in time", nil)
		time.Sleep(11 * time.Second)
		l.Renew(time.Now())
		expect(t, l, "after a late answer", ErrLapsed)
		l.Joining(10 * time.Second)
		expect(t, l, "after asking to join", ErrLapsed)
		l.Joined()
		expect(t, l, "after a rebalance", nil)
	})
}

func TestALeaseCountsFromWhenTheRequestWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sent := member(), time.Now()
		time.Sleep(9 * time.Second)
		l.Renew(sent)
		time.Sleep(2 * time.Second)
		expect(t, l, "after an answer that was slow to come", ErrLapsed)
	})
}

func TestARebalanceFromBeforeAFreezeRevivesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sent := member(), time.Now()
		l.Joining(10 * time.Second)
		time.Sleep(11 * time.Second)
		l.Renew(sent)
		l.Joined()
		expect(t, l, "with an assignment that may have been taken back", ErrLapsed)
	})
}

func TestWritesWaitForARebalanceThatOutlastsTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := member()
		time.Sleep(5 * time.Second)
		l.Joining(10 * time.Second)
		expect(t, l, "early in a rebalance", nil)
		time.Sleep(6 * time.Second)
		expect(t, l, "a session time-out after the last answer", ErrUnanswered)
		l.Renew(time.Now())
		l.Joining(10 * time.Second)
		expect(t, l, "in a second round", ErrUnanswered)
		l.Joined()
		expect(t, l, "after the rebalance", nil)
	})
}

func TestAWaitingWriteIsReportedWhenItsRebalanceFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := member()
		l.Joining(10 * time.Second)
		time.Sleep(11 * time.Second)
		told, _ := write(l)
		l.JoinFailed()
		if !*told {
			t.Error("the member was not told")
		}
		l.Joining(10 * time.Second)
		expect(t, l, "while it joins again", ErrLapsed)
	})
}

func TestALargeRequestIsNotFinishedAfterTheLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := member()
		slow, request := &socket{takes: 11 * time.Second}, make([]byte, 1<<20)
		written, err := l.Guard(slow, func() {}).Write(request)
		if !errors.Is(err, ErrLapsed) || written != slow.written || written >= len(request) {
			t.Fatalf("wrote %d of %d bytes, and returned %d, %v", slow.written, len(request), written, err)
		}
	})
}

func TestARefusedWriteIsNoRecordsFault(t *testing.T) {
	for _, err := range []error{ErrLapsed, ErrUnanswered} {
		if class := handlers.ClassOf(&net.OpError{Op: "write", Err: err}); class != handlers.ClassOutage {
			t.Errorf("%v has the class %s, and so would reach a handler", err, class)
		}
	}
}
