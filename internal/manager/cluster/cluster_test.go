package cluster_test

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/manager/cluster"
	"github.com/spillway-streams/spillway/record"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, config cluster.Config, options ...kfake.Opt) (*kfake.Cluster, *cluster.Client) {
	t.Helper()
	broker, err := kfake.NewCluster(append(options, kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))...)
	must(t, err)
	t.Cleanup(broker.Close)
	config.Brokers = broker.ListenAddrs()
	client, err := config.Connect()
	must(t, err)
	t.Cleanup(client.Close)
	return broker, client
}

func TestOnlyTheBrokersWordMakesATopicMissing(t *testing.T) {
	broker, client := connect(t, cluster.Config{})
	if _, err := client.Partitions(t.Context(), "missing"); handlers.ClassOf(err) != handlers.ClassBadRecord {
		t.Errorf("a missing topic: %v (%s)", err, handlers.ClassOf(err))
	}
	for _, code := range []int16{0, kerr.RebootstrapRequired.Code} {
		broker.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			empty := request.ResponseKind().(*kmsg.MetadataResponse)
			empty.ErrorCode = code
			return empty, nil, true
		})
		if _, err := client.Partitions(t.Context(), "orders"); handlers.ClassOf(err) != handlers.ClassOutage {
			t.Errorf("an empty answer with code %d: %v (%s)", code, err, handlers.ClassOf(err))
		}
	}
}

func TestAPartitionAddedMeanwhileIsSoonWritten(t *testing.T) {
	broker, client := connect(t, cluster.Config{})
	must(t, client.Produce(t.Context(), []record.Record{{Topic: "orders"}})[0].Err)
	other, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...))
	must(t, err)
	defer other.Close()
	_, err = kadm.NewClient(other).UpdatePartitions(t.Context(), 2, "orders")
	must(t, err)

	// Left to itself, the client would look again after five minutes.
	giveUp := time.After(30 * time.Second)
	for again := time.Tick(10 * time.Millisecond); ; {
		err := client.Produce(t.Context(), []record.Record{{Topic: "orders", Partition: 1}})[0].Err
		if handlers.ClassOf(err) != handlers.ClassOutage {
			must(t, err)
			return
		}
		select {
		case <-again:
		case <-giveUp:
			t.Fatal(err)
		}
	}
}

func TestABrokerThatWantsACertificateIsNoOutage(t *testing.T) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	trusting := &tls.Config{RootCAs: lender.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	_, client := connect(t, cluster.Config{TLS: trusting},
		kfake.TLS(&tls.Config{Certificates: lender.TLS.Certificates, ClientAuth: tls.RequireAnyClientCert}))
	if _, err := client.Topics(t.Context()); handlers.ClassOf(err) != handlers.ClassFatal {
		t.Errorf("got %v (%s)", err, handlers.ClassOf(err))
	}
}

// micros is a time in microseconds, as a producer may give it for milliseconds.
const micros = 1_798_000_000_123_456

func TestARecordThatWouldGetAnotherTimeIsRefused(t *testing.T) {
	_, client := connect(t, cluster.Config{})
	results := client.Produce(t.Context(), []record.Record{{Topic: "orders", Timestamp: time.UnixMilli(micros)}, {Topic: "orders"}})
	if err := results[0].Err; !errors.Is(err, handlers.ErrInvalidTimestamp) || handlers.ClassOf(err) != handlers.ClassBadRecord {
		t.Errorf("got %v (%s)", err, handlers.ClassOf(err))
	}
	if results[1] != (cluster.Result{Offset: 0}) {
		t.Errorf("its neighbour got %+v", results[1])
	}
}

func TestAFetchedRecordKeepsAFarTime(t *testing.T) {
	broker, _ := connect(t, cluster.Config{})
	// The batch is built here, since franz-go cannot write its time.
	r := kmsg.Record{}
	r.Length = int32(len(r.AppendTo(nil)) - 1)
	batch := kmsg.RecordBatch{
		Length: 50 + r.Length, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, PartitionLeaderEpoch: -1,
		FirstTimestamp: micros, MaxTimestamp: micros, NumRecords: 1, Records: r.AppendTo(nil),
	}
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	writer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...))
	must(t, err)
	defer writer.Close()
	topics, err := kadm.NewClient(writer).ListTopics(t.Context(), "orders")
	must(t, err)
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "orders", TopicID: topics["orders"].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
	}}
	_, err = request.RequestWith(t.Context(), writer)
	must(t, err)

	fetched, err := cluster.Config{Brokers: broker.ListenAddrs()}.Fetch(t.Context(), record.Origin{Topic: "orders"})
	must(t, err)
	if got := fetched.Timestamp.UnixMilli(); got != micros {
		t.Errorf("the timestamp %d became %d", micros, got)
	}
}
