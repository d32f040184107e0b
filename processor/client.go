package processor

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-streams/spillway/internal/franz"
	"github.com/spillway-streams/spillway/internal/port"
	"github.com/spillway-streams/spillway/internal/runner"
)

// Client is a Kafka client other than the default. Package saramaclient makes one.
type Client struct{}

// dialer returns how one stream connects.
func (c *Config) dialer(clientID string, bufferBytes int) func() (port.Client, error) {
	client := c.client()
	client.ClientID, client.BufferBytes = clientID, bufferBytes
	return func() (port.Client, error) { return franz.Dial(client) }
}

func (c *Config) client() franz.Config {
	client := franz.Config{TLS: c.TLS, InstanceID: c.InstanceID, Options: slices.Clone(c.FranzOptions), ClientID: "spillway"}
	for _, broker := range c.Brokers {
		client.Brokers = append(client.Brokers, strings.TrimSpace(broker))
	}
	if s := c.SASL; s != nil && strings.EqualFold(s.Mechanism, "OAUTHBEARER") {
		client.SASL = franz.Bearer(s.Token)
	} else if s != nil {
		client.SASL = franz.Password(strings.ToUpper(s.Mechanism), s.Username, s.Password)
	}
	return client
}

func (k *checker) connection(c *Config) {
	client := c.client()
	k.unless(len(c.Brokers) > 0, "Brokers is required")
	for _, broker := range client.Brokers {
		host, number, err := net.SplitHostPort(broker)
		port, portErr := strconv.ParseUint(number, 10, 16)
		k.unless(err == nil && portErr == nil && port > 0 && host != "" && !strings.ContainsAny(host, "/, "),
			"broker %q is not of the form host:port, with one address to an entry", broker)
	}
	if s := c.SASL; s != nil {
		switch {
		case strings.EqualFold(s.Mechanism, "OAUTHBEARER"):
			k.unless(s.Token != nil, "SASL.Token is required for OAUTHBEARER")
		case client.SASL == nil:
			k.unless(false, "SASL.Mechanism is %q; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", s.Mechanism)
		default:
			k.unless(s.Username != "" && s.Password != "", "SASL.Username and SASL.Password are required for %s", s.Mechanism)
		}
	}
	for _, err := range franz.CheckOptions(client) {
		k.unless(false, "FranzOptions: %v", err)
	}
}

// clientCanRun checks that the client has what a stream needs.
func (k *checker) clientCanRun(c *Config, plan *runner.Plan) {
	k.unless(c.Client == nil || !plan.Core.ExactlyOnce, "stream %q: ExactlyOnce needs the default client", plan.Core.Env.Stream)
}
