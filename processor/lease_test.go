package processor_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/kafka/lease"
	"github.com/spillway-streams/spillway/processor"
)

// stifled holds back heartbeats while frozen is set, until thawed ends. To the group, its process has stopped.
type stifled struct {
	net.Conn
	frozen *atomic.Bool
	thawed context.Context
}

func (s stifled) Write(request []byte) (int, error) {
	if len(request) > 6 && int16(binary.BigEndian.Uint16(request[4:])) == kmsg.Heartbeat.Int16() && s.frozen.Load() {
		<-s.thawed.Done()
	}
	return s.Conn.Write(request)
}

func TestAMemberThatWakesAfterItsSessionWritesNoLateOutput(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t, kfake.GroupMinSessionTimeout(time.Second))
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	var frozen atomic.Bool
	thawed, thaw := context.WithCancel(context.Background())
	defer thaw()
	woken := make(chan struct{})
	dial := kgo.Dialer(func(ctx context.Context, network, host string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, host)
		return stifled{conn, &frozen, thawed}, err
	})
	zombie := start(t, c, pipe(t, in, out, func(context.Context, textRecord) error {
		frozen.Store(true)
		<-woken
		return nil
	}), processor.Config{FranzOptions: []kgo.Opt{dial, kgo.SessionTimeout(3 * time.Second)}, ShutdownTimeout: 2 * time.Second})
	c.Write(records(in, 0, "old")...)
	eventually(t, "the member is frozen", frozen.Load)

	start(t, c, pipe(t, in, out, nil), processor.Config{})
	c.Write(records(in, 0, "new")...)
	c.AwaitCommit(groupOf(c), in, 0, 2)
	close(woken)
	eventually(t, "the member has written, or has been kept from it", func() bool {
		for _, f := range zombie.failures.all() {
			if errors.Is(f.Err, lease.ErrLapsed) {
				return true
			}
		}
		return len(c.Read(out)) > 2
	})
	if got := values(c.Read(out)); !slices.Equal(got, []string{"old", "new"}) {
		t.Errorf("the output is %v", got)
	}
}
