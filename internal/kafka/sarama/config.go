package sarama

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/spillway-streams/spillway/internal/kafka"
)

// Dialer makes clients from a user's sarama config.
type Dialer struct {
	user sarama.Config
}

// NewDialer copies config. Nil means sarama's defaults.
func NewDialer(config *sarama.Config) *Dialer {
	if config == nil {
		config = sarama.NewConfig()
	}
	return &Dialer{user: *config}
}

// Check implements kafka.Dialer.
func (d *Dialer) Check(app kafka.Settings) []error {
	user := &d.user
	if user.MetricRegistry == nil {
		return []error{errors.New("the sarama config has no MetricRegistry; start from sarama.NewConfig()")}
	}
	var mistakes []error
	refuse := func(refused bool, why string) {
		if refused {
			mistakes = append(mistakes, errors.New(why))
		}
	}
	instance := user.Consumer.Group.InstanceId
	refuse(app.TLS != nil && user.Net.TLS.Enable, "Config.TLS and sarama's Net.TLS are both set; choose one")
	refuse(app.SASL != nil && user.Net.SASL.Enable, "Config.SASL and sarama's Net.SASL are both set; choose one")
	refuse(app.InstanceID != "" && instance != "" && instance != app.InstanceID, "Config.InstanceID and sarama's Consumer.Group.InstanceId differ; choose one")
	refuse(user.Net.Proxy.Enable && user.Net.Proxy.Dialer == nil, "sarama's Net.Proxy is enabled, and has no Dialer")
	refuse(user.Producer.Transaction.ID != "", "sarama's Producer.Transaction.ID is refused: transactions need the default client, with Delivery set to ExactlyOnce")
	refuse(len(user.Producer.Interceptors) > 0, "sarama's Producer.Interceptors are refused: they would never be called; move their work into the topology")
	refuse(len(user.Consumer.Interceptors) > 0, "sarama's Consumer.Interceptors are refused: they would never be called; move their work into the topology")
	refuse(user.Producer.Compression < sarama.CompressionNone || user.Producer.Compression > sarama.CompressionZSTD, "sarama's Producer.Compression is not a codec that Kafka has")

	config := d.resolve(app)
	if app.SASL != nil {
		config.Net.SASL.Enable = false // The app checks its own.
	}
	if err := config.Validate(); err != nil {
		mistakes = append(mistakes, fmt.Errorf("the sarama config is invalid: %w", err))
	}
	return mistakes
}

// resolve returns the config that a stream runs on. It starts from sarama's defaults and takes only
// the settings that apply, so that no other can break a guarantee or fail validation.
func (d *Dialer) resolve(app kafka.Settings) *sarama.Config {
	user, config := &d.user, sarama.NewConfig()
	config.Net, config.MetricRegistry = user.Net, lasting{user.MetricRegistry}
	config.Admin.Timeout = user.Admin.Timeout
	config.Producer.Timeout = user.Producer.Timeout
	config.Producer.Compression, config.Producer.CompressionLevel = user.Producer.Compression, user.Producer.CompressionLevel
	config.Consumer.Fetch.Min = user.Consumer.Fetch.Min
	// A partition that is resumed waits for the fetch in progress.
	config.Consumer.MaxWaitTime = min(user.Consumer.MaxWaitTime, 250*time.Millisecond)
	group, from := &config.Consumer.Group, &user.Consumer.Group
	group.Session, group.Heartbeat, group.Rebalance.Timeout = from.Session, from.Heartbeat, from.Rebalance.Timeout
	group.InstanceId = cmp.Or(app.InstanceID, from.InstanceId)
	if user.ClientID == "" || user.ClientID == config.ClientID {
		config.ClientID = app.ClientID
	} else {
		config.ClientID = user.ClientID
	}
	// The first version with topic ids. Asking a broker for its versions rules out SASL's first handshake.
	config.Version, config.ApiVersionsRequest, config.Net.SASL.Version = sarama.V2_8_0_0, true, sarama.SASLHandshakeV1

	if app.TLS != nil {
		config.Net.TLS.Enable, config.Net.TLS.Config = true, app.TLS
	}
	auth := &config.Net.SASL
	if s := app.SASL; s != nil {
		*auth = sarama.NewConfig().Net.SASL
		auth.Enable, auth.Mechanism, auth.User, auth.Password = true, sarama.SASLMechanism(s.Mechanism), s.Username, s.Password
	}
	if mechanism := auth.Mechanism; auth.SCRAMClientGeneratorFunc == nil {
		auth.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{mechanism: mechanism} }
	}
	return config
}

// lasting keeps sarama's metrics. Each connection that ends would remove those that all of them share.
type lasting struct{ metrics.Registry }

func (lasting) Unregister(string) {}
