package saramaclient_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/saramaclient"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// The tests that need a broker are package processor's, which runs them on both clients.

func mirror() *topology.Topology {
	b := topology.New()
	topology.Source(b, "orders", serde.Bytes(), serde.Bytes()).To("copy", "orders.copy", serde.Bytes(), serde.Bytes())
	topo, err := b.Build()
	if err != nil {
		panic(err)
	}
	return topo
}

func ExampleNew() {
	config := sarama.NewConfig()
	config.Producer.Compression = sarama.CompressionSnappy

	app, err := processor.New(mirror(), processor.Config{
		AppID:       "mirror",
		Brokers:     []string{"localhost:9092"},
		Client:      saramaclient.New(config),
		Partitioner: processor.FNV1a, // Keys stay where sarama's producer put them.
	})
	if err != nil {
		panic(err)
	}
	// app.Run(ctx) would now run until ctx ends.
	fmt.Println(app.Status().Stream("orders").Group)
	// Output: mirror.orders
}

type interceptor struct{}

func (interceptor) OnSend(*sarama.ProducerMessage)    {}
func (interceptor) OnConsume(*sarama.ConsumerMessage) {}

func check(change func(*processor.Config, *sarama.Config)) error {
	app, config := processor.Config{AppID: "app", Brokers: []string{"unused.invalid:9092"}}, sarama.NewConfig()
	if change(&app, config); app.Client == nil {
		app.Client = saramaclient.New(config)
	}
	_, err := processor.New(mirror(), app)
	return err
}

func TestEachMistakeIsRefusedOnceAndNamed(t *testing.T) {
	for says, change := range map[string]func(*processor.Config, *sarama.Config){
		`stream "orders": ExactlyOnce needs transactions`: func(app *processor.Config, _ *sarama.Config) { app.Delivery = processor.ExactlyOnce },
		`stream "orders": Policy.Parking needs transactions`: func(app *processor.Config, _ *sarama.Config) {
			app.Streams = map[string]processor.StreamConfig{"orders": {Policy: handlers.Policy{Parking: &handlers.Parking{}}}}
		},
		"FranzOptions are for the default client": func(app *processor.Config, _ *sarama.Config) { app.FranzOptions = []kgo.Opt{kgo.Rack("a")} },
		"Client is empty":                         func(app *processor.Config, _ *sarama.Config) { app.Client = &processor.Client{} },
		"Net.TLS are both set":                    func(app *processor.Config, c *sarama.Config) { app.TLS, c.Net.TLS.Enable = &tls.Config{}, true },
		"Net.SASL are both set": func(app *processor.Config, c *sarama.Config) {
			app.SASL, c.Net.SASL.Enable = &processor.SASL{Mechanism: "plain", Username: "a", Password: "b"}, true
		},
		"SASL.Token is required":      func(app *processor.Config, _ *sarama.Config) { app.SASL = &processor.SASL{Mechanism: "OAUTHBEARER"} },
		"InstanceId differ":           func(app *processor.Config, c *sarama.Config) { app.InstanceID, c.Consumer.Group.InstanceId = "a", "b" },
		"start from sarama.NewConfig": func(_ *processor.Config, c *sarama.Config) { *c = sarama.Config{} },
		"has no Dialer":               func(_ *processor.Config, c *sarama.Config) { c.Net.Proxy.Enable = true },
		"Transaction.ID is refused":   func(_ *processor.Config, c *sarama.Config) { c.Producer.Transaction.ID = "t" },
		"Producer.Interceptors": func(_ *processor.Config, c *sarama.Config) {
			c.Producer.Interceptors = []sarama.ProducerInterceptor{interceptor{}}
		},
		"Consumer.Interceptors": func(_ *processor.Config, c *sarama.Config) {
			c.Consumer.Interceptors = []sarama.ConsumerInterceptor{interceptor{}}
		},
		"not a codec":               func(_ *processor.Config, c *sarama.Config) { c.Producer.Compression = 7 },
		"Net.SASL.User must not be": func(_ *processor.Config, c *sarama.Config) { c.Net.SASL.Enable = true },
		"Heartbeat.Interval must be": func(_ *processor.Config, c *sarama.Config) {
			c.Consumer.Group.Session.Timeout = c.Consumer.Group.Heartbeat.Interval
		},
	} {
		if err := check(change); err == nil || !strings.Contains(err.Error(), says) || strings.Count(err.Error(), "\n") != 1 {
			t.Errorf("want one mistake that says %q, got %v", says, err)
		}
	}
}

func TestWhatIsNoMistakeIsAccepted(t *testing.T) {
	for name, change := range map[string]func(*processor.Config, *sarama.Config){
		"nil":                  func(app *processor.Config, _ *sarama.Config) { app.Client = saramaclient.New(nil) },
		"the same instance id": func(app *processor.Config, c *sarama.Config) { app.InstanceID, c.Consumer.Group.InstanceId = "a", "a" },
		"TLS from one and SASL from the other": func(app *processor.Config, c *sarama.Config) {
			app.SASL, c.Net.TLS.Enable = &processor.SASL{Mechanism: "SCRAM-SHA-512", Username: "a", Password: "b"}, true
		},
		"parking turned off": func(app *processor.Config, _ *sarama.Config) {
			app.Policy.Parking = &handlers.Parking{}
			app.Streams = map[string]processor.StreamConfig{"orders": {Policy: handlers.Policy{Parking: &handlers.Parking{MaxBytes: -1}}}}
		},
		"a change after New": func(app *processor.Config, c *sarama.Config) {
			app.Client = saramaclient.New(c)
			c.Producer.Transaction.ID = "for another producer"
		},
	} {
		if err := check(change); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
