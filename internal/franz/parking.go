package franz

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/spillway-streams/spillway/internal/port"
	"github.com/spillway-streams/spillway/record"
)

// transactionTimeout is how long a crashed member's open transaction keeps its partitions from the next.
const transactionTimeout = 15 * time.Second

// parkingProducer writes envelopes in transactions.
type parkingProducer struct {
	mu     sync.Mutex
	id     string
	client *kgo.Client
}

func (p *parkingProducer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.client != nil {
		p.client.Close()
		p.client = nil
	}
}

func (c *client) openParking() (err error) {
	p := &c.parking
	if p.id == "" {
		// The group's generation fences other members, so the id only has to be unique.
		// A static member's is stable, so that its next run ends at once what a crash left open.
		if p.id = c.subscription.Group + ".parking." + c.cfg.InstanceID; c.cfg.InstanceID == "" {
			p.id += rand.Text()
		}
	}
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4) // the last to name topics and need AddOffsetsToTxn
	p.client, err = c.open(c.ctx, []kgo.Opt{kgo.TransactionTimeout(transactionTimeout)},
		append(producing(int32(min(c.subscription.ParkingLimit, int(c.maxRequest())))), kgo.TransactionalID(p.id), kgo.MaxVersions(versions)))
	return err
}

// commitParked commits envelopes and offsets in one transaction.
func (c *client) commitParked(ctx context.Context, commit port.Commit) error {
	// Read first: the offsets are this generation's, and must be refused if it ends meanwhile.
	member, generation := c.consumer.GroupMetadata()
	p := &c.parking
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.client == nil {
		if err := c.openParking(); err != nil {
			return err
		}
	}
	// Closing the client is the only way to end a write that has no answer.
	producer := p.client
	closeIt := sync.OnceFunc(producer.Close)
	stop := context.AfterFunc(ctx, closeIt)
	err := c.transact(ctx, producer, commit, member, generation)
	if err != nil && ctx.Err() == nil {
		_ = producer.EndTransaction(ctx, kgo.TryAbort) // If this fails, the next client or the time-out aborts it.
	}
	if !stop() || err != nil {
		closeIt()
		p.client = nil
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (c *client) transact(ctx context.Context, producer *kgo.Client, commit port.Commit, member string, generation int32) error {
	if member == "" || generation < 0 {
		return kerr.UnknownMemberID // The broker would take the offsets unchecked.
	}
	if err := c.checkHolder(member); err != nil {
		return err
	}
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	records := make([]*kgo.Record, len(commit.Parked))
	for i := range commit.Parked {
		records[i] = new(kgo.Record)
		export(records[i], &commit.Parked[i], port.Partition{Topic: c.subscription.Parking, Number: commit.Parked[i].Partition})
	}
	if err := producer.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	id, epoch, err := producer.ProducerID(ctx)
	if err != nil {
		return err
	}

	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = c.parking.id, id, epoch, c.subscription.Group
	added, err := add.RequestWith(ctx, producer)
	if err == nil {
		err = kerr.ErrorForCode(added.ErrorCode)
	}
	if err != nil {
		return err
	}

	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = c.parking.id, id, epoch
	request.Group, request.MemberID, request.Generation = c.subscription.Group, member, generation
	if c.cfg.InstanceID != "" {
		request.InstanceID = &c.cfg.InstanceID
	}
	topics := map[string][]kmsg.TxnOffsetCommitRequestTopicPartition{}
	for p, offset := range commit.Offsets {
		topics[p.Topic] = append(topics[p.Topic], kmsg.TxnOffsetCommitRequestTopicPartition{Partition: p.Number, Offset: offset, LeaderEpoch: -1})
	}
	for topic, partitions := range topics {
		request.Topics = append(request.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: topic, Partitions: partitions})
	}
	response, err := request.RequestWith(ctx, producer)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return err
			}
		}
	}
	// Last, since a deletion from here on takes the pending offsets with it.
	if err := c.checkSource(ctx); err != nil {
		return err
	}
	return producer.EndTransaction(ctx, kgo.TryCommit)
}

func (c *client) ReadAll(ctx context.Context, from port.Partition, visit func(record.Record)) error {
	const patience = 2 * transactionTimeout
	doing := "reading topic " + from.Topic
	listing, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	spans, err := c.Spans(listing, from.Topic)
	span, known := spans[from]
	if !known {
		return firstError(err, c.explain(kerr.LeaderNotAvailable, doing))
	}
	reader, err := c.open(ctx, c.fetching(), []kgo.Opt{
		kgo.ConsumePartitions(offsets{from.Topic: {from.Number: kgo.NewOffset().AtStart()}}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	// End, not Stable: a transaction that is still open may be the one that the offsets came from.
	for next := span.Start; next < span.End; {
		polling, cancel := context.WithTimeout(ctx, patience)
		fetches := reader.PollFetches(polling)
		cancel()
		if err := fetches.Err(); errors.Is(err, context.DeadlineExceeded) {
			return c.explain(kerr.RequestTimedOut, doing)
		} else if err != nil {
			return c.explain(err, doing)
		}
		for r := range fetches.RecordsAll() {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				visit(imported(r))
			}
		}
	}
	return nil
}
