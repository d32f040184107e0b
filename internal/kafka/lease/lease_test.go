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

func writes(l *Lease) bool {
	refused := false
	_, err := l.Guard(&socket{}, func() { refused = true }).Write([]byte("window"))
	if refused != errors.Is(err, kafka.ErrStale) {
		panic("a refusal must be both reported and returned")
	}
	return err == nil
}

func TestALeaseLapsesForGoodWithoutAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Lease
		if time.Sleep(time.Hour); !writes(&l) {
			t.Fatal("refused before Joining")
		}
		l.Joining(10 * time.Second)
		for range 5 {
			time.Sleep(9 * time.Second)
			l.Renew()
		}
		if !writes(&l) {
			t.Fatal("refused although renewed in time")
		}
		time.Sleep(11 * time.Second)
		if l.Renew(); writes(&l) {
			t.Fatal("a late answer revived the lease")
		}
		if l.Joining(10 * time.Second); writes(&l) {
			t.Fatal("asking to join revived the lease")
		}
		if l.Joined(); !writes(&l) {
			t.Fatal("refused after a rebalance")
		}
	})
}

func TestARebalanceFromBeforeAFreezeRevivesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Lease
		l.Joining(10 * time.Second)
		l.Renew()
		time.Sleep(11 * time.Second)
		l.Renew()
		if l.Joined(); writes(&l) {
			t.Fatal("wrote on the strength of an assignment that may have been taken back")
		}
	})
}

func TestAHoldOutlastsARebalanceButNotAFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var frozenFor time.Duration
		l := Lease{now: func() time.Time { return time.Now().Add(frozenFor) }}
		l.Joining(10 * time.Second)
		l.Hold()
		defer l.Release()
		if time.Sleep(time.Minute); !writes(&l) {
			t.Fatal("refused during a long rebalance")
		}
		l.mu.Lock()
		frozenFor = 11 * time.Second
		l.mu.Unlock()
		if time.Sleep(5 * time.Second); writes(&l) {
			t.Fatal("wrote after a freeze")
		}
	})
}

func TestALargeRequestIsNotFinishedAfterTheLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Lease
		l.Joining(10 * time.Second)
		slow, request := &socket{takes: 11 * time.Second}, make([]byte, 1<<20)
		written, err := l.Guard(slow, func() {}).Write(request)
		if !errors.Is(err, ErrLapsed) || written != slow.written || written >= len(request) {
			t.Fatalf("wrote %d of %d bytes, and returned %d, %v", slow.written, len(request), written, err)
		}
	})
}

func TestARefusedWriteIsNoRecordsFault(t *testing.T) {
	if class := handlers.ClassOf(&net.OpError{Op: "write", Err: ErrLapsed}); class != handlers.ClassOutage {
		t.Errorf("it has the class %s, and so would reach a handler", class)
	}
}
