package processor_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

func Example() {
	b := topology.New()
	topology.Source(b, "orders", serde.Bytes(), serde.Bytes()).To("copy", "orders.copy", serde.Bytes(), serde.Bytes())
	topo, err := b.Build()
	if err != nil {
		panic(err)
	}
	app, err := processor.New(topo, processor.Config{
		AppID:   "mirror",
		Brokers: []string{"localhost:9092"},
		Policy:  handlers.Recommended(deadletter.Topic(deadletter.TopicConfig{})),
	})
	if err != nil {
		panic(err)
	}
	// app.Run(ctx) would now run until ctx ends.
	fmt.Println(app.Status().Stream("orders").Group, app.Topics()[0].Name)
	// Output: mirror.orders mirror.orders.dlq
}

type orderedSink struct{}

func (orderedSink) Open(context.Context, topology.SinkEnv) (topology.SinkWriter[string, string], error) {
	return nil, errBad
}

func TestNewListsEveryMistake(t *testing.T) {
	topo := build(t, func(b *topology.Builder) {
		checked(b, "a", "in", nil).ToSink("table", orderedSink{}, topology.SinkConfig{InOffsetOrder: true})
		checked(b, "b", "in", nil).To("copy", "out", text, text)
		checked(b, "c", "in", nil).To("copy", "out", text, text)
	})
	_, err := processor.New(topo, processor.Config{
		AppID: "my app", Brokers: []string{"one:9092,two:9092", "kafka://three:9092", " fine:9092"}, SASL: &processor.SASL{Mechanism: "GSSAPI"},
		ShutdownTimeout: 25, OnFail: "halt", StopOnFailure: true,
		Policy: handlers.Policy{Inner: handlers.Backoff{Factor: 0.5, Then: &handlers.Backoff{Then: handlers.DeadLetter()}}, Parking: &handlers.Parking{Topic: "shared"}},
		Streams: map[string]processor.StreamConfig{
			"typo": {},
			"b":    {Group: "g", BufferBytes: 32, OnFail: processor.RestartStream, Policy: handlers.Policy{DeadLetters: deadletter.Topic(deadletter.TopicConfig{Name: "in"})}},
			"c":    {Group: "g", Policy: handlers.Policy{DeadLetters: deadletter.Route(nil, deadletter.Case{Sink: toDLQ}), Parking: &handlers.Parking{}}},
		},
	})
	want := `invalid configuration:
  - AppID "my app" must be fit for topic names: only a-z, A-Z, 0-9, '.', '_' and '-' are allowed
  - ShutdownTimeout is 25ns; it must be at least 100ms
  - OnFail is "halt"; use one of ["stop-stream" "halt-partition" "restart-stream"]
  - Policy.Inner has a Factor of 0.5; it must be at least 1
  - broker "one:9092,two:9092" is not of the form host:port, with one address to an entry
  - broker "kafka://three:9092" is not of the form host:port, with one address to an entry
  - SASL.Mechanism is "GSSAPI"; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER
  - Streams["b"].BufferBytes is 32; it must be at least 65536
  - Streams["c"].Policy.DeadLetters: deadletter.Route needs a default sink
  - Streams["c"].Policy.DeadLetters: case 1 of deadletter.Route has no When
  - Streams["typo"] matches no stream; the topology has ["a" "b" "c"]
  - stream "a": Policy.Inner dead-letters, but Policy.DeadLetters is not set
  - stream "a": Policy.Parking reorders records, and the sink of node "table" needs them in offset order
  - stream "b": OnFail is RestartStream, which StopOnFailure contradicts
  - stream "b" reads "in", so it cannot also keep letters, parked or redriven records there
  - streams "b" and "c" both have the group "g"
  - stream "a": parking topic "shared" has another use; each stream needs its own
  - stream "b": parking topic "shared" has another use; each stream needs its own`
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
	if _, err := processor.New(nil, processor.Config{}); err == nil || strings.Count(err.Error(), "\n") != 3 {
		t.Errorf("with nothing given, got %v", err)
	}
}

func TestClientOptionsThatBreakAGuaranteeAreRefused(t *testing.T) {
	topo := pipe(t, "in", "out", nil)
	check := func(options ...kgo.Opt) error {
		_, err := processor.New(topo, processor.Config{AppID: "app", Brokers: []string{"unused.invalid:9092"}, FranzOptions: options})
		return err
	}
	harmless := []kgo.Opt{
		kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.Rack("a"), kgo.SessionTimeout(2 * time.Second), kgo.HeartbeatInterval(time.Second),
		kgo.Balancers(kgo.RangeBalancer()), kgo.FetchIsolationLevel(kgo.ReadUncommitted()), kgo.ClientID("mine"), kgo.FetchMaxBytes(1 << 20),
	}
	if err := check(harmless...); err != nil {
		t.Fatal(err)
	}
	for i, option := range []kgo.Opt{
		nil, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(), kgo.TransactionalID("t"), kgo.RecordDeliveryTimeout(time.Minute),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.RecordRetries(1), kgo.ManualFlushing(), kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchMaxBytesFn(func(string) int32 { return 2000 }), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.AutoCommitMarks(),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) {}),
		kgo.InstanceID("i"), kgo.WithContext(t.Context()), kgo.SeedBrokers("other.invalid:9092"), kgo.ServerSideBalancer(), kgo.DisableFetchCRCValidation(),
	} {
		if err := check(append(harmless, option)...); err == nil || strings.Count(err.Error(), "FranzOptions: ") > 2 {
			t.Errorf("option %d gave %v", i, err)
		}
	}
	if err := check(kgo.RequiredAcks(kgo.NoAck()), kgo.AllowAutoTopicCreation()); err == nil || !strings.Contains(err.Error(), "option 1 is refused") || !strings.Contains(err.Error(), "kgo.AllowAutoTopicCreation is refused") {
		t.Errorf("two options gave %v", err)
	}
}

func TestAPlainAppLinksNothingHeavy(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".", "../topology", "../serde", "../handlers", "../handlers/deadletter").Output()
	if err != nil || !strings.Contains(string(output), "franz-go/pkg/kgo") {
		t.Fatalf("go list: %v", err)
	}
	for name := range strings.Lines(string(output)) {
		for _, heavy := range []string{"iceberg", "arrow", "sql", "grpc", "sarama", "kfake", "otel/sdk", "prometheus", "avro", "protobuf"} {
			if strings.Contains(name, heavy) {
				t.Errorf("it links %s", name)
			}
		}
	}
}
