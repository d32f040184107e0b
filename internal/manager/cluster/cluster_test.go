package cluster_test

import (
	"crypto/tls"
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
