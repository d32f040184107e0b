package check

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOnlyCommittedRecordsCount(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "parked"))
	must(err)
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.TransactionalID("test"), kgo.DefaultProduceTopic("parked"))
	must(err)
	defer client.Close()
	transact := func(end kgo.TransactionEndTry, records ...*kgo.Record) {
		must(client.BeginTransaction())
		must(client.ProduceSync(t.Context(), records...).FirstErr())
		must(client.EndTransaction(t.Context(), end))
	}
	transact(kgo.TryCommit, kgo.KeyStringRecord("kept", "v"), kgo.KeyStringRecord("removed", "v"), &kgo.Record{Key: []byte("removed")})
	transact(kgo.TryAbort, kgo.KeyStringRecord("aborted", "v"))

	if live, err := Live(t.Context(), cluster.ListenAddrs(), "parked"); live != 1 || err != nil {
		t.Errorf("%d keys are live (%v), want 1", live, err)
	}
}
