package processor_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/kafka/sasl"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/saramaclient"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

// These are about sarama alone. What it shares with the default client is in the conformance list.

// copartitioning stands for goka's assignor, which no other client has.
type copartitioning struct{ sarama.BalanceStrategy }

func (copartitioning) Name() string { return "copartition" }

// likeGoka has what goka's default config changes.
func likeGoka() *sarama.Config {
	config := sarama.NewConfig()
	config.Version, config.ClientID = sarama.V2_0_0_0, "goka"
	config.Consumer.Return.Errors, config.Consumer.MaxProcessingTime = true, time.Second
	config.Consumer.Group.Rebalance.Strategy = copartitioning{sarama.NewBalanceStrategyRange()} // goka sets this field.
	config.Producer.Compression, config.Producer.Return.Successes = sarama.CompressionSnappy, true
	config.Producer.Flush.Frequency, config.Producer.Flush.Bytes, config.Producer.Retry.Max = time.Second, 1<<20, 20
	return config
}

func TestUsualSaramaConfigsWorkAndAreNotChanged(t *testing.T) {
	t.Parallel()
	reckless := sarama.NewConfig()
	reckless.Version, reckless.ApiVersionsRequest = sarama.V0_10_2_0, false
	reckless.Producer.RequiredAcks, reckless.Producer.MaxMessageBytes, reckless.Consumer.Fetch.Max = sarama.NoResponse, 1, 1
	for name, config := range map[string]*sarama.Config{"defaults": sarama.NewConfig(), "goka": likeGoka(), "reckless": reckless} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			before := fmt.Sprintf("%+v", *config)
			expectWorks(t, kafkatest.Start(t), processor.Config{Client: saramaclient.New(config), InstanceID: "pod-0"})
			if after := fmt.Sprintf("%+v", *config); after != before {
				t.Errorf("the config changed from\n%s\nto\n%s", before, after)
			}
			if config.MetricRegistry.Get("record-send-rate") == nil {
				t.Error("sarama's metrics are not in its registry")
			}
		})
	}
}

// countingProxy is a proxy's dialer that takes no context.
type countingProxy struct{ atomic.Int64 }

func (p *countingProxy) Dial(network, address string) (net.Conn, error) {
	p.Add(1)
	return net.Dial(network, address)
}

func TestSaramasOwnConnectionSettingsApply(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(http.NotFoundHandler()) // for its certificate
	t.Cleanup(web.Close)
	trusting := &tls.Config{RootCAs: web.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	c := kafkatest.Embedded(t, kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.EnableSASL(), kfake.Superuser("PLAIN", "app", "secret"))
	c.Connect(kgo.DialTLSConfig(trusting), kgo.SASL(sasl.Password("PLAIN", "app", "secret", "")))
	var proxy countingProxy
	config := quickSarama()
	config.ClientID, config.Consumer.Group.InstanceId = "mine", "pod-7"
	config.Net.TLS.Enable, config.Net.TLS.Config = true, trusting
	config.Net.SASL.Enable, config.Net.SASL.User, config.Net.SASL.Password = true, "app", "secret"
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, &proxy
	expectWorks(t, c, processor.Config{Client: saramaclient.New(config)})
	if left := members(t, c); len(left) != 1 || *left[0].InstanceID != "pod-7" || left[0].ClientID != "mine" || proxy.Load() == 0 || config.Net.SASL.Mechanism != "" {
		t.Errorf("the group has %+v, after %d connections through the proxy", left, proxy.Load())
	}
}

func TestSaramaWritesAndReadsEachCompression(t *testing.T) {
	t.Parallel()
	for _, codec := range []sarama.CompressionCodec{sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD} {
		t.Run(codec.String(), func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Start(t)
			// Only a compressed batch fits in the middle topic.
			in, middle, out := c.Topic("in", 1), c.Topic("middle", 1, "max.message.bytes=2000"), c.Topic("out", 1)
			input := records(in, 0, small1, large, small2)
			input[1].Headers = record.NewHeaders(record.Text("", "no name"), record.Header{Key: "null"})
			c.Write(input...)
			config := quickSarama()
			config.Producer.Compression = codec
			start(t, c, pipe(t, in, middle, nil), processor.Config{Client: saramaclient.New(config)})
			start(t, c, pipe(t, middle, out, nil), processor.Config{Client: saramaclient.New(quickSarama()), Streams: map[string]processor.StreamConfig{"main": {Group: c.Name("second")}}})
			got := c.Await(out, 3)
			if expectValues(t, got, small1, large, small2); !got[1].Headers.Equal(input[1].Headers) {
				t.Errorf("the headers are %v", got[1].Headers.All())
			}
		})
	}
}

func TestTheTwoClientsShareAGroupWhicheverLeadsIt(t *testing.T) {
	t.Parallel()
	for _, saramaLeads := range []bool{false, true} {
		t.Run(fmt.Sprint("sarama leads=", saramaLeads), func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Start(t)
			in, out := c.Topic("in", 4), c.Topic("out", 1)
			replica := func(useSarama bool) *running {
				config := processor.Config{Policy: handlers.Policy{Redrive: &handlers.Redrive{}}}
				if useSarama {
					config.Client = saramaclient.New(quickSarama())
				}
				return start(t, c, pipe(t, in, out, nil), config)
			}
			feed := func(round int64) {
				for partition := range int32(4) {
					c.Write(records(in, partition, fmt.Sprint(round*4+int64(partition)))...)
					c.AwaitCommit(groupOf(c), in, partition, round+1)
				}
			}
			first := replica(saramaLeads)
			feed(0)
			second := replica(!saramaLeads)
			second.awaitPartitions(4) // two of each topic
			first.awaitPartitions(4)
			feed(1)
			first.stopCleanly()
			feed(2)
			expectValues(t, c.Read(out), numbers(12)...)
		})
	}
}

func TestSaramaRunsOnlyOnceParkedRecordsAreFinished(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, down := c.Topic("in", 1), c.Topic("out", 1), set()
	topo, onSarama := pipe(t, in, out, failWhile(down, "A0")), processor.Config{Client: saramaclient.New(quickSarama())}
	c.Write(keyed(in, "A0")...)
	parking := start(t, c, topo, processor.Config{Policy: parkingQuickly})
	c.AwaitCommit(groupOf(c), in, 0, 1)
	parking.stopCleanly()

	down.Store(false)
	c.Write(keyed(in, "A1")...)
	if err := start(t, c, topo, onSarama).wait(); err == nil || !strings.Contains(err.Error(), "still holds 1 parked records") || len(c.Read(out)) > 0 {
		t.Fatalf("Run returned %v", err)
	}
	finishing := start(t, c, topo, processor.Config{})
	c.AwaitCommit(groupOf(c), in, 0, 2)
	eventually(t, "nothing is parked", func() bool { return len(storedEnvelopes(c)) == 0 })
	finishing.stopCleanly()

	c.Write(keyed(in, "A2")...)
	start(t, c, topo, onSarama)
	c.AwaitCommit(groupOf(c), in, 0, 3)
	expectValues(t, c.Read(out), "A0", "A1", "A2")
}

func TestATimestampThatSaramaWouldGarbleIsItsRecordsFault(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0", "far", "none", "3")...)
	stamps := map[string]time.Time{"far": time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC), "none": time.UnixMilli(-1)}
	var asked list[handlers.Failure]
	start(t, c, build(t, func(b *topology.Builder) {
		topology.Map(checked(b, "main", in, nil), "stamp", func(_ context.Context, r textRecord) (textRecord, error) {
			r.Timestamp = cmp.Or(stamps[r.Value], r.Timestamp)
			return r, nil
		}).To("copy", out, text, text)
	}), processor.Config{Client: saramaclient.New(quickSarama()), Policy: handlers.Policy{Production: asking(&asked, handlers.Continue())}})
	c.AwaitCommit(groupOf(c), in, 0, 4)
	got := c.Read(out)
	expectValues(t, got, "0", "none", "3")
	if all := asked.all(); len(all) != 1 || !errors.Is(all[0].Err, handlers.ErrInvalidTimestamp) || got[1].Timestamp.UnixMilli() != -1 {
		t.Errorf("the handler was asked %v, and no timestamp became %v", all, got[1].Timestamp)
	}
}
