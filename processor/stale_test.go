package processor_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/topology"
)

// These are about a member whose view of the group or the topics is out of date.

// heartbeats counts those that have been answered.
type heartbeats struct{ atomic.Int64 }

func (h *heartbeats) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if key == kmsg.Heartbeat.Int16() {
		h.Add(1)
	}
}

// startDeaf starts a member that will not learn that it has been removed, until it commits.
func startDeaf(t *testing.T, c *kafkatest.Cluster, topo *topology.Topology, policy handlers.Policy) *running {
	t.Helper()
	var answered heartbeats
	app := start(t, c, topo, processor.Config{Policy: policy, FranzOptions: []kgo.Opt{
		kgo.HeartbeatInterval(3 * time.Minute), kgo.SessionTimeout(4 * time.Minute), kgo.RebalanceTimeout(4 * time.Minute), kgo.WithHooks(&answered),
	}})
	eventually(t, "the one early heartbeat after a join is over", func() bool { return answered.Load() > 0 })
	return app
}

var parkingQuickly = handlers.Policy{Inner: handlers.Retry(50 * time.Millisecond), Parking: &handlers.Parking{}}

// expel removes the group's only member, as its session time-out would, once it knows of its commit.
func expel(t *testing.T, c *kafkatest.Cluster, member *running, committed int64) {
	t.Helper()
	eventually(t, "the member knows of its commit", func() bool {
		p := member.main().Partitions
		return len(p) == 1 && p[0].Committed == committed
	})
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers...))
	must(t, err)
	defer client.Close()
	remove := kmsg.NewPtrLeaveGroupRequest()
	remove.Group, remove.Members = groupOf(c), []kmsg.LeaveGroupRequestMember{{MemberID: members(t, c)[0].MemberID}}
	_, err = remove.RequestWith(t.Context(), client)
	must(t, err)
}

func TestAnExpelledMemberStartsOverFromWhatOthersCommitted(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, down := c.Topic("in", 1), c.Topic("out", 1), set()
	topo := pipe(t, in, out, failWhile(down, "A1"))
	frozen := startDeaf(t, c, topo, parkingQuickly)
	c.Write(keyed(in, "A0")...)
	expel(t, c, frozen, 1)
	must(t, frozen.Pause("main"))

	meanwhile := start(t, c, topo, processor.Config{Policy: parkingQuickly})
	c.Write(keyed(in, "A1")...)
	c.AwaitCommit(groupOf(c), in, 0, 2)
	meanwhile.stopCleanly()
	down.Store(false)
	c.Write(keyed(in, "A2")...)
	must(t, frozen.Resume("main"))
	c.AwaitCommit(groupOf(c), in, 0, 3)
	eventually(t, "nothing is parked", func() bool { return len(storedEnvelopes(c)) == 0 })
	if got := values(c.Read(out)); !slices.Equal(lastOfEach(got), []string{"A0", "A1", "A2"}) {
		t.Errorf("the output is %v", got)
	}
}

func TestAnOldReplicaRestoresWhatANewOneParked(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, down := c.Topic("in", 2), c.Topic("out", 1), set()
	topo := pipe(t, in, out, failWhile(down, "A1"))
	old := start(t, c, topo, processor.Config{})
	old.awaitPartitions(2)
	deployed := start(t, c, topo, processor.Config{Policy: parkingQuickly})
	moved := deployed.awaitPartitions(1)[0].Partition
	c.Write(records(in, moved, "A0", "A1")...)
	c.AwaitCommit(groupOf(c), in, moved, 2)
	deployed.stopCleanly()

	// With parking off and A1 still failing, the old replica stops at A1, and does not run A2 first.
	c.Write(records(in, moved, "A2")...)
	if err := old.wait(); !errors.Is(err, errBad) {
		t.Errorf("Run returned %v", err)
	}
	expectValues(t, c.Read(out), "A0")
}

func TestParkedRecordsCommitNoOffsetToARecreatedSource(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(keyed(in, "bad", "o1", "o2")...)
	// The parked record's attempts make every commit a transaction that repeats the offset.
	start(t, c, pipe(t, in, out, nil), processor.Config{Policy: parkingQuickly, OnFail: processor.RestartStream, CommitInterval: 300 * time.Millisecond})
	c.AwaitCommit(groupOf(c), in, 0, 3)
	_, err := c.Admin.DeleteTopic(t.Context(), in)
	must(t, err)
	c.Topic("in", 1)
	c.Write(keyed(in, "n0", "n1", "n2", "n3", "n4")...)
	c.AwaitCommit(groupOf(c), in, 0, 5)
	expectValues(t, c.Read(out), "o1", "o2", "n0", "n1", "n2", "n3", "n4")
}
