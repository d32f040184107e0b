package kafka_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/record"
)

const (
	millis = 1_798_000_000_123
	micros = millis*1000 + 456
	nanos  = micros*1000 + 789
)

// writeStamped writes one batch with a record for each timestamp. It is built here, since neither client can write them all.
func writeStamped(t *testing.T, c *kafkatest.Cluster, topic string, stamps ...int64) {
	batch := kmsg.RecordBatch{Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, PartitionLeaderEpoch: -1, FirstTimestamp: stamps[0]}
	for i, stamp := range stamps {
		r := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: stamp - stamps[0]}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		batch.Records, batch.MaxTimestamp = r.AppendTo(batch.Records), max(batch.MaxTimestamp, stamp)
	}
	batch.NumRecords, batch.LastOffsetDelta, batch.Length = int32(len(stamps)), int32(len(stamps)-1), int32(49+len(batch.Records))
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))

	writer, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers...))
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	topics, err := c.Admin.ListTopics(t.Context(), topic)
	if err != nil {
		t.Fatal(err)
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
	}}
	if response, err := request.RequestWith(t.Context(), writer); err != nil || response.Topics[0].Partitions[0].ErrorCode != 0 {
		t.Fatalf("got %+v, and %v", response, err)
	}
}

func expectStampsInLetters(t *testing.T, dial dialFunc, stamps ...int64) {
	c := kafkatest.Start(t)
	var settings []string
	if c.Fake == nil {
		settings = []string{"message.timestamp.after.max.ms=9223372036854775807"}
	}
	in := c.Topic("in", 1, settings...)
	writeStamped(t, c, in, stamps...)
	ctx, client := join(t, c, dial, in)
	for read := 0; read < len(stamps); {
		err := client.Poll(ctx, func(batches []kafka.Batch) {
			for _, r := range batches[0].Records {
				letter, err := deadletter.FromRecord(deadletter.ToRecord(handlers.Letter{ID: "id", Record: r}))
				if got := letter.Record.Timestamp.UnixMilli(); err != nil || got != stamps[read] {
					t.Errorf("the timestamp %d became %d, with %v", stamps[read], got, err)
				}
				read++
			}
		})
		if err := errors.Join(err, ctx.Err()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestMicrosecondsGivenAsMillisecondsReachALetterUnchanged(t *testing.T) {
	t.Parallel()
	onBothClients(t, func(t *testing.T, dial dialFunc) {
		expectStampsInLetters(t, dial, millis, micros, -1, 0, 1<<57-1, 9_223_372_036_855)
		expectStampsInLetters(t, dial, -1, micros, millis)
	})
}

func TestSaramaAlsoReadsABatchOfNanoseconds(t *testing.T) {
	t.Parallel()
	expectStampsInLetters(t, dialSarama(), nanos, nanos+1_000_000)
}

func TestAnOutputThatWouldGetAnotherTimeIsRefused(t *testing.T) {
	t.Parallel()
	onBothClients(t, func(t *testing.T, dial dialFunc) {
		c := kafkatest.Embedded(t)
		out, client := c.Topic("out", 1), dial(t, c.Brokers)
		send := func(stamp time.Time) error {
			result := make(chan error, 1)
			client.Send(kafka.Partition{Topic: out}, []*record.Record{{Timestamp: stamp}}, func(r kafka.SendResult) { result <- r.Err })
			return <-result
		}
		for _, stamp := range []time.Time{time.UnixMilli(micros), time.UnixMilli(-micros), time.Date(2263, 1, 1, 0, 0, 0, 0, time.UTC)} {
			if err := send(stamp); !errors.Is(err, handlers.ErrInvalidTimestamp) || handlers.ClassOf(err) != handlers.ClassBadRecord {
				t.Errorf("%v gave %v", stamp, err)
			}
		}
		last := time.Date(2261, 12, 31, 0, 0, 0, 0, time.UTC)
		if err := errors.Join(send(last), send(time.Time{})); err != nil {
			t.Fatal(err)
		}
		if got := c.Read(out); len(got) != 2 || !got[0].Timestamp.Equal(last) {
			t.Errorf("the topic holds %v", got)
		}
	})
}
