package sarama

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
)

func (c *client) StartAtEnd(ctx context.Context, group, topic string) error {
	doing := "starting group " + group + " at the end"
	spans, err := c.OffsetRanges(ctx, topic)
	if err != nil {
		// A partition without a leader matters only if the group is new.
		known := c.cluster.known(topic)
		for number := 0; known != nil && number < len(known.leaders); number++ {
			spans[kafka.Partition{Topic: topic, Number: int32(number)}] = kafka.OffsetRange{}
		}
	}
	if len(spans) == 0 {
		return err
	}
	committed, fetchErr := c.Committed(ctx, group, slices.Collect(maps.Keys(spans)))
	for p, offset := range committed {
		if offset.At >= 0 {
			return nil
		}
		committed[p] = kafka.Offset{At: spans[p].Stable}
	}
	if err = firstError(err, fetchErr); err != nil {
		return c.explain(err, doing)
	}
	// A group with members refuses this. One of them has done it, then.
	if err = c.explain(c.store(ctx, sarama.NewOffsetCommitRequest(c.config, group), committed), doing); errors.Is(err, kafka.ErrRebalancing) {
		return nil
	}
	return err
}

func (c *client) Committed(ctx context.Context, group string, partitions []kafka.Partition) (map[kafka.Partition]kafka.Offset, error) {
	offsets, err := c.committed(ctx, group, partitions)
	return offsets, c.explain(err, "fetching the offsets of group "+group)
}

func (c *client) committed(ctx context.Context, group string, partitions []kafka.Partition) (map[kafka.Partition]kafka.Offset, error) {
	offsets := map[kafka.Partition]kafka.Offset{}
	err := c.atCoordinator(ctx, group, func(address string) error {
		request := sarama.NewOffsetFetchRequest(c.config.Version, group, byTopic(partitions))
		request.RequireStable = true // The last owner may have committed in a transaction that has yet to end.
		response, err := ask(ctx, c.pool, address, 0, (*sarama.Broker).FetchOffset, request)
		if err != nil {
			return err
		}
		isNew := response.GroupError() == sarama.ErrGroupIDNotFound
		if err := codeOf(response.GroupError()); err != nil && !isNew {
			return err
		}
		for _, p := range partitions {
			switch block := response.GetBlock(p.Topic, p.Number); {
			case isNew:
				offsets[p] = kafka.Offset{At: -1}
			case block == nil:
				return sarama.ErrIncompleteResponse
			case block.Err != sarama.ErrNoError:
				return codeOf(block.Err)
			default:
				offsets[p] = kafka.Offset{At: max(block.Offset, -1), Metadata: block.Metadata}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return offsets, nil
}

// store adds offsets to a request, and sends it.
func (c *client) store(ctx context.Context, request *sarama.OffsetCommitRequest, offsets map[kafka.Partition]kafka.Offset) error {
	for p, offset := range offsets {
		request.AddBlockWithLeaderEpoch(p.Topic, p.Number, offset.At, -1, 0, offset.Metadata)
	}
	return c.atCoordinator(ctx, request.ConsumerGroup, func(address string) error {
		response, err := ask(ctx, c.pool, address, 0, (*sarama.Broker).CommitOffset, request)
		if err != nil {
			return err
		}
		for p := range offsets {
			code, answered := response.Errors[p.Topic][p.Number]
			if !answered {
				return sarama.ErrIncompleteResponse
			}
			err = firstError(err, codeOf(code))
		}
		return err
	})
}

func (c *client) Commit(ctx context.Context, commit kafka.Commit) error {
	if len(commit.Records) > 0 {
		return handlers.Fatal(errinfo.Plain(errors.New("parked records need the default client")))
	}
	if err := c.group.CheckInputs(ctx, c, commit.Offsets); err != nil {
		return err
	}
	return c.explain(c.group.commit(ctx, commit.Offsets), "committing offsets")
}

// commit tries again if its generation was overtaken by a rebalance that left it the partitions.
func (g *group) commit(ctx context.Context, offsets map[kafka.Partition]kafka.Offset) error {
	for {
		was := g.standing()
		for p := range offsets {
			if !slices.Contains(was.owned, p) {
				return codeOf(sarama.ErrIllegalGeneration)
			}
		}
		request := sarama.NewOffsetCommitRequest(g.client.config, g.Group)
		request.ConsumerID, request.ConsumerGroupGeneration, request.GroupInstanceId = was.id, was.generation, g.instance
		err := g.client.store(ctx, request, offsets)
		if !isAny(err, sarama.ErrRebalanceInProgress, sarama.ErrIllegalGeneration, sarama.ErrUnknownMemberId) {
			return err
		}
		signal(g.doubted)
		select {
		case <-g.standing().settled:
		case <-ctx.Done():
			return err
		}
		if now := g.standing(); now.id != was.id || now.generation == was.generation {
			return err
		}
	}
}

func byTopic(partitions []kafka.Partition) map[string][]int32 {
	grouped := map[string][]int32{}
	for _, p := range partitions {
		grouped[p.Topic] = append(grouped[p.Topic], p.Number)
	}
	return grouped
}
