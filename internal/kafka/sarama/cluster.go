package sarama

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// cluster is the latest that the brokers have said about themselves.
type cluster struct {
	mu         sync.Mutex
	brokers    []string
	controller string
	// favourite is the broker to ask first. It changes when it fails, so a silent one holds up only one request.
	favourite    string
	topics       map[string]*topic
	coordinators map[string]string
}

// topic is one answer about a topic. It never changes.
type topic struct {
	id      string
	leaders []leader
	err     error
}

// leader has no address while its partition has no leader.
type leader struct {
	address string
	epoch   int32
}

// anyBroker tries brokers in turn until one answers.
func (c *client) anyBroker(ctx context.Context, try func(address string) error) (err error) {
	k := &c.cluster
	k.mu.Lock()
	addresses := slices.Compact(slices.Sorted(slices.Values(slices.Concat(k.brokers, c.seeds))))
	first := max(slices.Index(addresses, k.favourite), 0)
	k.mu.Unlock()
	for i := range addresses {
		address := addresses[(first+i)%len(addresses)]
		err = try(address)
		if errors.Is(ctx.Err(), context.Canceled) {
			break
		}
		if err != nil {
			address = addresses[(first+i+1)%len(addresses)]
		}
		k.mu.Lock()
		k.favourite = address
		k.mu.Unlock()
		if err == nil || ctx.Err() != nil || handlers.ClassOf(c.explain(err, "")) == handlers.ClassFatal {
			break
		}
	}
	return err
}

// lookUp asks about topics. The answer has each of the names.
func (c *client) lookUp(ctx context.Context, names ...string) (topics map[string]*topic, err error) {
	if len(names) == 0 {
		return nil, nil // To sarama, no topics means all.
	}
	err = c.anyBroker(ctx, func(address string) (err error) {
		topics, err = c.lookUpAt(ctx, address, names)
		return err
	})
	return topics, err
}

func (c *client) lookUpAt(ctx context.Context, address string, names []string) (map[string]*topic, error) {
	response, err := ask(ctx, c.pool, address, 0, (*sarama.Broker).GetMetadata, sarama.NewMetadataRequest(c.config.Version, names))
	if err != nil {
		return nil, err
	}
	brokers, topics := map[int32]string{}, map[string]*topic{}
	for _, broker := range response.Brokers {
		brokers[broker.ID()] = broker.Addr()
	}
	for _, answer := range response.Topics {
		t := &topic{id: kafka.TopicID(answer.Uuid), leaders: make([]leader, len(answer.Partitions)), err: codeOf(answer.Err)}
		for _, p := range answer.Partitions {
			if p.ID >= 0 && int(p.ID) < len(t.leaders) {
				t.leaders[p.ID] = leader{brokers[p.Leader], p.LeaderEpoch}
			}
		}
		topics[answer.Name] = t
	}
	k := &c.cluster
	k.mu.Lock()
	defer k.mu.Unlock()
	k.brokers, k.controller = slices.Collect(maps.Values(brokers)), brokers[response.ControllerID]
	for _, name := range names {
		if t := topics[name]; t == nil || (t.err == nil && len(t.leaders) == 0) {
			topics[name] = &topic{err: codeOf(sarama.ErrLeaderNotAvailable)}
		}
		// Names can come from records, so those of no topic are not kept.
		k.topics[name] = topics[name]
		if topics[name].err != nil {
			delete(k.topics, name)
		}
	}
	return topics, nil
}

// known returns the last good answer about a topic, or nil.
func (k *cluster) known(name string) *topic {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.topics[name]
}

func (t *topic) leaderOf(number int32) (leader, error) {
	switch {
	case t == nil:
		return leader{}, codeOf(sarama.ErrLeaderNotAvailable)
	case t.err != nil:
		return leader{}, t.err
	case int(number) >= len(t.leaders):
		return leader{}, codeOf(sarama.ErrUnknownTopicOrPartition)
	case t.leaders[number].address == "":
		return leader{}, codeOf(sarama.ErrLeaderNotAvailable)
	}
	return t.leaders[number], nil
}

// leaderOf answers from memory if it can, unless fresh is set.
func (c *client) leaderOf(ctx context.Context, p kafka.Partition, fresh bool) (leader, error) {
	if found, err := c.cluster.known(p.Topic).leaderOf(p.Number); err == nil && !fresh {
		return found, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	topics, err := c.lookUp(ctx, p.Topic)
	if err != nil {
		return leader{}, err
	}
	return topics[p.Topic].leaderOf(p.Number)
}

// lookUpTimeout is for look-ups whose caller has no deadline, and will try again.
const lookUpTimeout = 5 * time.Second

// atCoordinator runs a request at a group's coordinator, and follows it if it has moved.
func (c *client) atCoordinator(ctx context.Context, group string, try func(address string) error) error {
	k := &c.cluster
	for tries := 1; ; tries++ {
		address, err := c.coordinator(ctx, group)
		if err == nil {
			err = try(address)
		}
		_, answered := errors.AsType[*codeError](err)
		moved := isAny(err, sarama.ErrNotCoordinatorForConsumer, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrOffsetsLoadInProgress)
		if err == nil || (answered && !moved) || errors.Is(ctx.Err(), context.Canceled) {
			return err
		}
		k.mu.Lock()
		delete(k.coordinators, group)
		k.mu.Unlock()
		if !moved || tries == 5 || !pause(ctx, tries) {
			return err
		}
	}
}

func (c *client) coordinator(ctx context.Context, group string) (string, error) {
	k := &c.cluster
	k.mu.Lock()
	address := k.coordinators[group]
	k.mu.Unlock()
	if address != "" {
		return address, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	var response *sarama.FindCoordinatorResponse
	err := c.anyBroker(ctx, func(address string) (err error) {
		request := &sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: group, CoordinatorType: sarama.CoordinatorGroup}
		response, err = ask(ctx, c.pool, address, 0, (*sarama.Broker).FindCoordinator, request)
		return err
	})
	if err != nil {
		return "", err
	}
	if response.Err != sarama.ErrNoError || response.Coordinator == nil {
		return "", firstError(codeOf(response.Err), codeOf(sarama.ErrConsumerCoordinatorNotAvailable))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.coordinators[group] = response.Coordinator.Addr()
	return response.Coordinator.Addr(), nil
}
