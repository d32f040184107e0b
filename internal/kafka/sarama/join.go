package sarama

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/internal/kafka"
)

const protocolType = "consumer"

// join takes part in one rebalance, and returns the partitions that the member is to read.
func (g *group) join(ctx context.Context) (assigned []kafka.Partition, err error) {
	settled := make(chan struct{})
	defer close(settled)
	g.change(func(s *standing) { s.settled = settled })
	if source := g.client.cluster.known(g.source); source != nil {
		g.partitions = len(source.leaders)
	}
	returning := g.instance != nil && g.standing().id == ""

	err = g.client.atCoordinator(ctx, g.Group, func(address string) error {
		joined, err := g.enter(ctx, address)
		if err != nil {
			return err
		}
		numbers, err := g.sync(ctx, address, joined)
		if err != nil {
			return err
		}
		assigned = kafka.Copartitioned(g.Topics, numbers)
		// A static member that returns is given its old partitions, with no rebalance.
		if returning && joined.LeaderId != joined.MemberId {
			g.partitions = min(g.partitions, g.countAssigned(ctx, address))
		}
		return nil
	})
	return assigned, err
}

// await makes a request that the coordinator holds until the other members are ready.
func await[Request, Response any](ctx context.Context, c *client, address string, send func(*sarama.Broker, Request) (Response, error), request Request) (Response, error) {
	return ask(ctx, c.pool, address, c.config.Consumer.Group.Rebalance.Timeout, send, request)
}

func (g *group) enter(ctx context.Context, address string) (*sarama.JoinGroupResponse, error) {
	settings := &g.client.config.Consumer.Group
	for {
		g.client.lease.Joining(settings.Session.Timeout)
		me := g.standing()
		subscription := &sarama.ConsumerGroupMemberMetadata{
			Version: 2, Topics: []string{g.source}, GenerationID: me.generation,
			UserData: binary.BigEndian.AppendUint32(nil, uint32(me.generation)), // where older assignors look for it
		}
		if owned := byTopic(me.owned)[g.source]; len(owned) > 0 {
			subscription.OwnedPartitions = []*sarama.OwnedPartition{{Topic: g.source, Partitions: owned}}
		}
		request := sarama.NewJoinGroupRequest(g.client.config.Version)
		request.GroupId, request.MemberId, request.GroupInstanceId, request.ProtocolType = g.Group, me.id, g.instance, protocolType
		request.SessionTimeout, request.RebalanceTimeout = millis(settings.Session.Timeout), millis(settings.Rebalance.Timeout)
		if err := request.AddGroupProtocolMetadata(sarama.CooperativeStickyBalanceStrategyName, subscription); err != nil {
			return nil, err
		}
		sent := time.Now()
		response, err := await(ctx, g.client, address, (*sarama.Broker).JoinGroup, request)
		if err != nil {
			return nil, err
		}
		switch {
		case response.Err == sarama.ErrMemberIdRequired && me.id == "":
			g.change(func(s *standing) { s.id = response.MemberId })
		case response.Err != sarama.ErrNoError:
			return nil, codeOf(response.Err)
		case response.MemberId != me.id && len(me.owned) > 0:
			return nil, codeOf(sarama.ErrUnknownMemberId)
		case g.instance != nil && len(me.owned) > 0 && response.GenerationId > me.generation+1:
			// A static member stays in the group through rebalances that it misses, and so may not
			// know what its partitions have been through.
			return nil, codeOf(sarama.ErrIllegalGeneration)
		default:
			g.noteAnswer(sent)
			g.change(func(s *standing) { s.id, s.generation = response.MemberId, response.GenerationId })
			return response, nil
		}
	}
}

func (g *group) sync(ctx context.Context, address string, joined *sarama.JoinGroupResponse) ([]int32, error) {
	request := &sarama.SyncGroupRequest{
		Version: 5, GroupId: g.Group, GenerationId: joined.GenerationId, MemberId: joined.MemberId, GroupInstanceId: g.instance,
		ProtocolType: new(protocolType), ProtocolName: &joined.GroupProtocol,
	}
	if joined.LeaderId == joined.MemberId {
		if err := g.plan(ctx, joined, request); err != nil {
			return nil, err
		}
	}
	sent := time.Now()
	response, err := await(ctx, g.client, address, (*sarama.Broker).SyncGroup, request)
	if err != nil {
		return nil, err
	}
	if response.Err != sarama.ErrNoError {
		return nil, codeOf(response.Err)
	}
	g.noteAnswer(sent)
	if len(response.MemberAssignment) == 0 {
		return nil, nil
	}
	assignment, err := response.GetMemberAssignment()
	if err != nil {
		return nil, fmt.Errorf("reading the assignment: %w", err)
	}
	return slices.Sorted(slices.Values(assignment.Topics[g.source])), nil
}

// plan is the leader's work: it adds each member's assignment to the request.
func (g *group) plan(ctx context.Context, joined *sarama.JoinGroupResponse, request *sarama.SyncGroupRequest) error {
	members, err := joined.GetMembers()
	if err != nil {
		return fmt.Errorf("reading the members' subscriptions: %w", err)
	}
	var names []string
	for id, member := range members {
		names = append(names, member.Topics...)
		if member.Version >= 2 {
			member.UserData = nil // Each client has its own form, and the subscription says it all.
			members[id] = member
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	topics, err := g.client.lookUp(ctx, slices.Compact(slices.Sorted(slices.Values(names)))...)
	if err != nil {
		return err
	}
	partitions := map[string][]int32{}
	for name, t := range topics {
		if name == g.source && t.err != nil && !errors.Is(t.err, sarama.ErrUnknownTopicOrPartition) {
			return t.err
		}
		for number := range int32(len(t.leaders)) {
			partitions[name] = append(partitions[name], number)
		}
	}
	g.partitions = len(partitions[g.source])
	plan, err := sarama.NewBalanceStrategyCooperativeSticky().Plan(members, partitions)
	if err != nil {
		return fmt.Errorf("assigning partitions: %w", err)
	}
	for id := range members {
		if err := request.AddGroupAssignmentMember(id, &sarama.ConsumerGroupMemberAssignment{Topics: plan[id]}); err != nil {
			return err
		}
	}
	return nil
}

// countAssigned returns how many partitions of the source have an owner, or 0 if it cannot tell.
// Too few cause a rebalance, which is all that the answer is for.
func (g *group) countAssigned(ctx context.Context, address string) (count int) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	response, err := ask(ctx, g.client.pool, address, 0, (*sarama.Broker).DescribeGroups, &sarama.DescribeGroupsRequest{Version: 4, Groups: []string{g.Group}})
	if err != nil || len(response.Groups) == 0 {
		return 0
	}
	for _, member := range response.Groups[0].Members {
		if assignment, err := member.GetMemberAssignment(); err == nil && assignment != nil {
			count += len(assignment.Topics[g.source])
		}
	}
	return count
}
