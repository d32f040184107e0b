package processor_test

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
)

// takingOver starts at the end, as the old application may have. The group's offsets must win.
func takingOver(group string) processor.Config {
	return processor.Config{StartAt: processor.Latest, Streams: map[string]processor.StreamConfig{"main": {Group: group}}}
}

// oldApp is a sarama consumer group's handler, which finishes only the records that say "done".
type oldApp struct{}

func (oldApp) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (oldApp) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (oldApp) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if string(message.Value) == "done" {
			session.MarkMessage(message, "from sarama")
			session.Commit()
		}
	}
	return nil
}

func TestASaramaGroupCanBeTakenOverOnceItsMembersAreGone(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, group := c.Topic("in", 2), c.Topic("out", 1), c.Name("old")
	c.Write(append(records(in, 0, "done", "a"), records(in, 1, "done", "done", "b")...)...)
	config := quickSarama()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	old, err := sarama.NewConsumerGroup(c.Brokers, group, config)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	consumed := make(chan error, 1)
	go func() { consumed <- old.Consume(ctx, []string{in}, oldApp{}) }()
	stopOld := sync.OnceValue(func() error { cancel(); return errors.Join(<-consumed, old.Close()) })
	t.Cleanup(func() { _ = stopOld() })
	c.AwaitCommit(group, in, 0, 1)
	c.AwaitCommit(group, in, 1, 2)

	early := start(t, c, pipe(t, in, out, nil), takingOver(group))
	if err := early.wait(); !errors.Is(err, kerr.InconsistentGroupProtocol) || early.main().Cause.Class != handlers.ClassFatal || !strings.Contains(err.Error(), group) {
		t.Errorf("Run returned %v", err)
	}
	if len(consumed) > 0 || len(c.Read(out)) > 0 || c.Committed(group, in, 0) != 1 {
		t.Fatal("the attempt disturbed the old application")
	}

	must(t, stopOld())
	start(t, c, pipe(t, in, out, nil), takingOver(group))
	c.AwaitCommit(group, in, 0, 2)
	c.AwaitCommit(group, in, 1, 3)
	if got := slices.Sorted(slices.Values(values(c.Read(out)))); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("the output is %q", got)
	}
}

func TestFNV1aPutsKeysWhereGokasProducerDoes(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 7), c.Topic("out", 7)
	config := sarama.NewConfig()
	config.Producer.Partitioner, config.Producer.Return.Successes = sarama.NewCustomHashPartitioner(fnv.New32a), true
	producer, err := sarama.NewSyncProducer(c.Brokers, config)
	must(t, err)
	var messages []*sarama.ProducerMessage
	for i := range 200 {
		key := strings.Repeat(fmt.Sprint("é", i), i%4) // Every fourth is empty.
		messages = append(messages, &sarama.ProducerMessage{Topic: in, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(fmt.Sprint(i))})
	}
	must(t, errors.Join(producer.SendMessages(messages), producer.Close()))

	start(t, c, pipe(t, in, out, nil), processor.Config{Partitioner: processor.FNV1a})
	sources, outputs := c.Read(in), c.Await(out, len(messages))
	for i, want := range sources {
		if got := outputs[i]; got.Partition != want.Partition || string(got.Value) != string(want.Value) {
			t.Fatalf("sarama put the key %q in partition %d, and in its place is %q in %d", want.Key, want.Partition, got.Key, got.Partition)
		}
	}
}
