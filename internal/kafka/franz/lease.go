package franz

import (
	"context"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/kafka/lease"
)

// renewing keeps the lease up from the consumer's exchanges with the coordinator.
type renewing struct {
	lease   *lease.Lease
	timeout time.Duration
}

func (c *client) renewing() renewing {
	timeout, _ := c.requests.OptValue(kgo.SessionTimeout).(time.Duration)
	return renewing{&c.lease, timeout}
}

func rebalances(key int16) bool {
	return key == kmsg.JoinGroup.Int16() || key == kmsg.SyncGroup.Int16()
}

func (r renewing) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key == kmsg.JoinGroup.Int16() && err == nil {
		r.lease.Joining(r.timeout)
	}
	if rebalances(key) && err == nil {
		r.lease.Hold()
	}
}

func (r renewing) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if (rebalances(key) || key == kmsg.Heartbeat.Int16()) && e2e.Err() == nil {
		r.lease.Renew()
	}
	if rebalances(key) {
		r.lease.Release()
	}
}

// guarding makes a producer's connections write only while the lease is good.
func (c *client) guarding() []kgo.Opt {
	dial, _ := c.requests.OptValue(kgo.Dialer).(func(context.Context, string, string) (net.Conn, error))
	refused := func() { c.lapsed.Do(func() { go c.member.Failed(lease.ErrLapsed) }) }
	// The dialer has TLS in it already.
	return []kgo.Opt{kgo.DialTLSConfig(nil), kgo.Dialer(func(ctx context.Context, network, host string) (net.Conn, error) {
		conn, err := dial(ctx, network, host)
		if err != nil {
			return nil, err
		}
		return c.lease.Guard(conn, refused), nil
	})}
}
