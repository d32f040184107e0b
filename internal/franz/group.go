package franz

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/port"
)

// fetching sizes a fetch as a small part of the stream's buffer, since records grow when they are parsed.
func (c *client) fetching() []kgo.Opt {
	size := int32(min(max(c.cfg.BufferBytes/16, 64<<10), 16<<20))
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(size),
		kgo.FetchMaxPartitionBytes(size / 4),
		// A partition that is resumed waits for the fetch in progress.
		kgo.FetchMaxWait(250 * time.Millisecond),
	}
}

func (c *client) Join(subscription port.Subscription, member port.Member) (err error) {
	c.subscription = subscription
	required := []kgo.Opt{
		kgo.ConsumerGroup(subscription.Group),
		kgo.ConsumeTopics(subscription.Topic),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.KeepControlRecords(), // so that the commit passes a transaction marker at the end
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { member.Joined() }),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { member.Revoked(flattened(lost)) }),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { member.Lost(flattened(lost)) }),
		kgo.AdjustFetchOffsetsFn(func(ctx context.Context, offsets offsets) (offsets, error) { return adjust(ctx, offsets, member) }),
	}
	if subscription.Follower != "" {
		balancers, _ := c.requests.OptValue(kgo.Balancers).([]kgo.GroupBalancer)
		balancers = slices.Clone(balancers)
		for i, balancer := range balancers {
			balancers[i] = following{balancer, subscription}
		}
		required = append(required, kgo.ConsumeTopics(subscription.Topic, subscription.Follower), kgo.Balancers(balancers...))
	}
	if c.cfg.InstanceID != "" {
		required = append(required, kgo.InstanceID(c.cfg.InstanceID))
	}
	c.consumer, err = c.open(c.ctx, c.fetching(), required)
	return err
}

type offsets = map[string]map[int32]kgo.Offset

func adjust(ctx context.Context, fetched offsets, member port.Member) (offsets, error) {
	committed := map[port.Partition]int64{}
	for topic, partitions := range fetched {
		for number, offset := range partitions {
			committed[port.Partition{Topic: topic, Number: number}] = max(offset.EpochOffset().Offset, -1)
		}
	}
	starts, err := member.Starting(ctx, committed)
	for p, was := range committed {
		if start, read := starts[p]; !read {
			delete(fetched[p.Topic], p.Number)
		} else if start != was {
			fetched[p.Topic][p.Number] = kgo.NewOffset().At(start).WithEpoch(-1)
		}
	}
	return fetched, err
}

// following shows the group only the source topic, and adds the follower's partitions to what the
// group assigns. Were both subscribed, one member could get all of the work, and another all of the
// idle follower.
type following struct {
	kgo.GroupBalancer
	port.Subscription
}

func (f following) JoinGroupMetadata(_ []string, assigned map[string][]int32, generation int32) []byte {
	assigned = maps.Clone(assigned)
	delete(assigned, f.Follower)
	return f.GroupBalancer.JoinGroupMetadata([]string{f.Topic}, assigned, generation)
}

func (f following) ParseSyncAssignment(data []byte) (map[string][]int32, error) {
	assigned, err := f.GroupBalancer.ParseSyncAssignment(data)
	for _, number := range assigned[f.Topic] {
		if number < f.FollowerPartitions {
			assigned[f.Follower] = append(assigned[f.Follower], number)
		}
	}
	return assigned, err
}

func (c *client) Pause(partitions []port.Partition) {
	c.consumer.PauseFetchPartitions(byTopic(partitions))
}

func (c *client) Resume(partitions []port.Partition) {
	c.consumer.ResumeFetchPartitions(byTopic(partitions))
}

func (c *client) Commit(ctx context.Context, commit port.Commit) error {
	if len(commit.Parked) > 0 {
		return c.explain(c.commitParked(ctx, commit), "committing offsets with parked records")
	}
	wanted := map[string]map[int32]kgo.EpochOffset{}
	for p, offset := range commit.Offsets {
		if wanted[p.Topic] == nil {
			wanted[p.Topic] = map[int32]kgo.EpochOffset{}
		}
		wanted[p.Topic][p.Number] = kgo.EpochOffset{Epoch: -1, Offset: offset}
	}
	var failed error
	c.consumer.CommitOffsetsSync(ctx, wanted, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if failed = err; err != nil {
			return
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				failed = firstError(failed, kerr.ErrorForCode(partition.ErrorCode))
			}
		}
	})
	return c.explain(failed, "committing offsets")
}

// leave is best effort. A member that cannot say goodbye is removed at its session time-out.
func (c *client) leave(ctx context.Context, vacate bool) {
	member, _ := c.consumer.GroupMetadata()
	_ = c.consumer.LeaveGroupContext(ctx)
	if !vacate || c.cfg.InstanceID == "" || member == "" {
		return
	}
	// The member id keeps this from removing another process that has taken over the instance id.
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group = c.subscription.Group
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: member, InstanceID: &c.cfg.InstanceID}}
	_, _ = request.RequestWith(ctx, c.requests)
}
