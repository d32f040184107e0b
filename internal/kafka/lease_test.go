package kafka_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	ibm "github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/kafka/lease"
	"github.com/spillway-streams/spillway/record"
)

const shortSession = 2 * time.Second

// leased is a member of the group "group" with a short session, and what can be seen of it.
type leased struct {
	reader
	t      *testing.T
	c      *kafkatest.Cluster
	client kafka.Client
	out    string
	// dropped is signalled when the client closes a connection that it has produced on, as it does when a write is refused.
	dropped chan struct{}
	lapsed  atomic.Bool
	// acknowledged counts the writes that have succeeded.
	acknowledged int
}

func (m *leased) Failed(err error) {
	if errors.Is(err, lease.ErrLapsed) {
		m.lapsed.Store(true)
	}
}

func (m *leased) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return &watchedConn{Conn: conn, dropped: m.dropped}, nil
}

type watchedConn struct {
	net.Conn
	dropped  chan struct{}
	produced atomic.Bool
}

func (c *watchedConn) Write(request []byte) (int, error) {
	if int16(binary.BigEndian.Uint16(request[4:])) == kmsg.Produce.Int16() {
		c.produced.Store(true)
	}
	return c.Conn.Write(request)
}

func (c *watchedConn) Close() error {
	if c.produced.Swap(false) {
		select {
		case c.dropped <- struct{}{}:
		default:
		}
	}
	return c.Conn.Close()
}

// writeUntilRefused writes until the lease refuses a write, and returns the channel of that one's result.
func (m *leased) writeUntilRefused() (result chan error) {
	kafkatest.Eventually(m.t, "a write is refused", func() bool {
		result = make(chan error, 1)
		m.client.Send(kafka.Partition{Topic: m.out}, []*record.Record{{}}, func(r kafka.SendResult) { result <- r.Err })
		m.client.Flush()
		select {
		case <-m.dropped:
			return true
		case err := <-result:
			if err != nil {
				result <- err
				return true
			}
			m.acknowledged++
			return false
		}
	})
	return result
}

func withShortSessions(t *testing.T, test func(t *testing.T, m *leased)) {
	t.Parallel()
	for _, name := range []string{"franz-go", "sarama"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Embedded(t, kfake.GroupMinSessionTimeout(time.Second))
			in, m := c.Topic("in", 1), &leased{t: t, c: c, out: c.Topic("out", 1), dropped: make(chan struct{}, 1)}
			dial := dialFranz(kgo.SessionTimeout(shortSession), kgo.HeartbeatInterval(50*time.Millisecond), kgo.RebalanceTimeout(time.Hour),
				kgo.RetryTimeout(time.Hour), kgo.RequestRetries(1000),
				kgo.Dialer(func(_ context.Context, network, address string) (net.Conn, error) { return m.Dial(network, address) }))
			if name == "sarama" {
				dial = dialSarama(func(config *ibm.Config) {
					group := &config.Consumer.Group
					group.Session.Timeout, group.Heartbeat.Interval, group.Rebalance.Timeout = shortSession, 50*time.Millisecond, time.Hour
					config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, m
				})
			}
			m.client = dial(t, c.Brokers)
			c.Write(record.Record{Topic: in})
			err := m.client.Join(kafka.Subscription{Group: "group", Topics: m.client.Topics(t.Context(), in)}, m)
			if err := errors.Join(err, m.client.Poll(t.Context(), func([]kafka.Batch) {})); err != nil {
				t.Fatal(err)
			}
			test(t, m)
		})
	}
}

// holdNextJoin makes the member join again, and keeps its JoinGroup from the coordinator until release is called.
// Until then, keepAlive stands for a coordinator that has the request, and is waiting for another member.
func holdNextJoin(t *testing.T, c *kafkatest.Cluster, keepAlive bool) (release func()) {
	held, release := context.WithCancel(t.Context())
	var heartbeat atomic.Pointer[kmsg.HeartbeatRequest]
	c.Fake.ControlKey(kmsg.Heartbeat.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		heartbeat.Store(request.(*kmsg.HeartbeatRequest))
		response := request.ResponseKind().(*kmsg.HeartbeatResponse)
		response.ErrorCode = kerr.RebalanceInProgress.Code
		return response, nil, true
	})
	arrived := make(chan struct{})
	c.Fake.ControlKey(kmsg.JoinGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.DropControl()
		close(arrived)
		c.Fake.SleepControl(func() { <-held.Done() })
		return nil, nil, false
	})
	<-arrived
	if keepAlive {
		other, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers...))
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			defer other.Close()
			for ticks := time.Tick(50 * time.Millisecond); held.Err() == nil; <-ticks {
				_, _ = heartbeat.Load().RequestWith(held, other) // The test fails if the member is expelled.
			}
		}()
	}
	return release
}

func TestAMemberWhoseJoinNeverArrivesStopsWriting(t *testing.T) {
	withShortSessions(t, func(t *testing.T, m *leased) {
		release := holdNextJoin(t, m.c, false)
		m.writeUntilRefused()
		kafkatest.Eventually(t, "the member is expelled", func() bool {
			groups, err := m.c.Admin.DescribeGroups(t.Context(), "group")
			return err == nil && len(groups["group"].Members) == 0
		})
		if got := len(m.c.Read(m.out)); got != m.acknowledged {
			t.Errorf("the topic holds %d records, and %d were written in time", got, m.acknowledged)
		}
		release()
		kafkatest.Eventually(t, "the member is told", m.lapsed.Load)
	})
}

func TestAWriteWaitsOutARebalanceThatOutlastsTheSession(t *testing.T) {
	withShortSessions(t, func(t *testing.T, m *leased) {
		release := holdNextJoin(t, m.c, true)
		result := m.writeUntilRefused()
		release()
		// The client either sends the write again by itself, or leaves that to the stream.
		err, want := <-result, m.acknowledged+1
		if errors.Is(err, lease.ErrUnanswered) {
			kafkatest.Eventually(t, "the write succeeds", func() bool {
				m.client.Send(kafka.Partition{Topic: m.out}, []*record.Record{{}}, func(r kafka.SendResult) { result <- r.Err })
				err = <-result
				return !errors.Is(err, lease.ErrUnanswered)
			})
		}
		if got := len(m.c.Read(m.out)); err != nil || got != want || m.lapsed.Load() {
			t.Errorf("the result is %v, the topic holds %d of %d records, and a lapse was reported: %t", err, got, want, m.lapsed.Load())
		}
	})
}

func TestAHeartbeatsErrorDoesNotRenewTheLease(t *testing.T) {
	withShortSessions(t, func(t *testing.T, m *leased) {
		m.c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat, kmsg.JoinGroup}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
		m.writeUntilRefused()
		kafkatest.Eventually(t, "the member is told", m.lapsed.Load)
	})
}
