package processor_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
)

// These are about a cluster that changes under a running stream.

func TestLeadersAndCoordinatorsThatMoveRepeatNothing(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t, kfake.NumBrokers(3))
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters})
	input := numbers(600)
	for round := range 6 {
		c.Write(records(in, 0, input[round*100:][:100]...)...)
		must(t, c.Fake.MoveTopicPartition(out, 0, int32(round%3)))
		c.Await(out, round*100+100)
		must(t, c.Fake.MoveTopicPartition(in, 0, int32((round+1)%3)))
		c.Fake.RehashCoordinators()
	}
	c.AwaitCommit(groupOf(c), in, 0, 600)
	expectValues(t, c.Read(out), input...)
	app.stopCleanly()
}

// forgetful is a broker's listener that hangs up in place of its next answer to a request that holds marker.
type forgetful struct {
	net.Listener
	marker []byte
	armed  atomic.Bool
}

type forgetfulConn struct {
	net.Conn
	of     *forgetful
	doomed atomic.Bool
}

func (f *forgetful) Accept() (net.Conn, error) {
	conn, err := f.Listener.Accept()
	return &forgetfulConn{Conn: conn, of: f}, err
}

func (c *forgetfulConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], c.of.marker) && c.of.armed.CompareAndSwap(true, false) {
		c.doomed.Store(true)
	}
	return n, err
}

func (c *forgetfulConn) Write(p []byte) (int, error) {
	if c.doomed.Load() {
		_ = c.Close()
	}
	return c.Conn.Write(p)
}

func TestAWriteWhoseAnswerIsLostAppearsOnce(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	broker := &forgetful{Listener: listener, marker: []byte("unanswered")}
	c := kafkatest.Embedded(t, kfake.ListenFn(func(string, string) (net.Listener, error) { return broker, nil }))
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "0", "unanswered")...)
	broker.armed.Store(true)
	start(t, c, pipe(t, in, out, nil), processor.Config{})
	c.AwaitCommit(groupOf(c), in, 0, 2)
	c.Write(records(in, 0, "2", "3")...)
	c.AwaitCommit(groupOf(c), in, 0, 4)
	if expectValues(t, c.Read(out), "0", "unanswered", "2", "3"); broker.armed.Load() {
		t.Error("no answer was lost")
	}
}

func TestABrokerThatHasLostTheProducersStateLosesNoRecord(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{})
	for i, code := range []*kerr.Error{kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch} {
		c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: out, Err: code})
		c.Write(records(in, 0, fmt.Sprint(i))...)
		c.AwaitCommit(groupOf(c), in, 0, int64(i+1))
	}
	expectValues(t, c.Read(out), numbers(3)...)
	app.stopCleanly()
}

func TestPartitionsAddedToTheSourceAreRead(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	grow := func(count int) {
		_, err := c.Admin.UpdatePartitions(t.Context(), count, in)
		must(t, err)
		eventually(t, "the new partition has a leader", func() bool {
			ends, err := c.Admin.ListEndOffsets(t.Context(), in)
			return err == nil && ends.Error() == nil && len(ends[in]) == count
		})
		c.Write(records(in, int32(count-1), fmt.Sprint(count))...)
	}
	config := processor.Config{InstanceID: "pod-0", FranzOptions: []kgo.Opt{kgo.MetadataMaxAge(time.Second)}}
	first := start(t, c, pipe(t, in, out, nil), config)
	first.awaitPartitions(1)
	grow(2)
	c.AwaitCommit(groupOf(c), in, 1, 1)

	// A static member that returns is given its old partitions, and must see that they are not all.
	first.stopCleanly()
	grow(3)
	start(t, c, pipe(t, in, out, nil), config)
	expectValues(t, c.Await(out, 2), "2", "3")
}

func TestBatchesThatCompactionHasEmptiedArePassed(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "gone", "gone", "gone")...)
	c.Write(records(in, 0, "kept")...)
	empty := (&kmsg.RecordBatch{Length: 49, Magic: 2, LastOffsetDelta: 2, ProducerID: -1}).AppendTo(nil)
	binary.BigEndian.PutUint32(empty[17:], crc32.Checksum(empty[21:], crc32.MakeTable(crc32.Castagnoli)))
	id := c.Fake.TopicInfo(in).TopicID
	c.Fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		if !slices.ContainsFunc(request.(*kmsg.FetchRequest).Topics, func(t kmsg.FetchRequestTopic) bool {
			return (t.Topic == in || t.TopicID == id) && t.Partitions[0].FetchOffset < 3
		}) {
			return nil, nil, false
		}
		partition, response := kmsg.NewFetchResponseTopicPartition(), request.ResponseKind().(*kmsg.FetchResponse)
		partition.HighWatermark, partition.LastStableOffset, partition.RecordBatches = 4, 4, empty
		response.Topics = []kmsg.FetchResponseTopic{{Topic: in, TopicID: id, Partitions: []kmsg.FetchResponseTopicPartition{partition}}}
		return response, nil, true
	})
	start(t, c, pipe(t, in, out, nil), processor.Config{})
	c.AwaitCommit(groupOf(c), in, 0, 4)
	expectValues(t, c.Read(out), "kept")
}

func TestAnExpelledMemberGoesOnFromTheGroupsCommit(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	app := start(t, c, pipe(t, in, out, nil), processor.Config{})
	c.Write(records(in, 0, "0")...)
	expel(t, c, app, 1)
	c.Write(records(in, 0, "1", "2")...)
	c.AwaitCommit(groupOf(c), in, 0, 3)
	if got := values(c.Read(out)); !slices.Equal(lastOfEach(got), numbers(3)) || slices.Contains(got[1:], "0") {
		t.Errorf("the output is %v", got)
	}
	app.await("main", processor.Running)
}
