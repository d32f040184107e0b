package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/kafka"
)

const (
	sizeSetting = "max.message.bytes"
	// kafkaLimit is Kafka's default for sizeSetting.
	kafkaLimit = 1048588
	// ownTopicLimit is the least sizeSetting of a topic that Spillway creates. It is well above
	// Kafka's default because a record that its producer compressed is larger when written again.
	ownTopicLimit = 8 << 20
	// diagnosticRoom is what such a topic allows beyond the source's limit.
	diagnosticRoom = 1 << 20
	// maxEnvelope keeps a parked record within a request, which brokers and clients limit to 100 MiB.
	maxEnvelope = 64 << 20
)

// layout is what the cluster says about the topics that a session reads.
type layout struct {
	source, redrive, parking kafka.Topic
	parkingLimit             int
}

// topics returns those that are in use.
func (l *layout) topics() []kafka.Topic {
	return slices.DeleteFunc([]kafka.Topic{l.source, l.redrive, l.parking}, func(t kafka.Topic) bool { return t.Name == "" })
}

// persist calls try until it succeeds, fails with an error that is no outage, or ctx ends.
// waiting is told of each outage.
func (s *Stream) persist(ctx context.Context, waiting func(*handlers.Failure), try func(tries int) error) error {
	for tries := 1; ; tries++ {
		err := try(tries)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if handlers.ClassOf(err) != handlers.ClassOutage {
			return err
		}
		f, delay := s.Incident(handlers.ClassOutage, err), backoff(100*time.Millisecond, 5*time.Second, tries)
		f.Attempt = tries
		s.Monitor.Report(f, handlers.Retry(delay))
		waiting(f)
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// survey checks the topics that the stream needs, and creates those of its own that are missing.
func (s *Stream) survey(ctx context.Context, admin kafka.Admin) (l layout, err error) {
	cfg := &s.Plan.Core
	if l.source, err = s.findUserTopics(ctx, admin); err != nil {
		return l, err
	}
	sourceLimit, err := sizeLimit(ctx, admin, l.source.Name)
	if err != nil {
		return l, err
	}
	for _, spec := range s.Plan.Topics {
		topic, err := s.ensure(ctx, admin, spec, l.source.Partitions, sourceLimit)
		if err != nil {
			return l, err
		}
		if cfg.Policy.Redrive != nil && spec.Name == cfg.Policy.Redrive.Topic {
			l.redrive = topic
		} else if cfg.Policy.Parking != nil && spec.Name == cfg.Policy.Parking.Topic {
			l.parking = topic
		}
	}
	if l.redrive.Partitions > l.source.Partitions {
		return l, fmt.Errorf("redrive topic %s has %d partitions and the source %d, so some would never be read; create it again with at most %[3]d",
			l.redrive.Name, l.redrive.Partitions, l.source.Partitions)
	}
	if l.parking.Name == "" {
		// Parking may have been switched off with records still parked. Those must run all the same.
		if left := admin.Topics(ctx, s.parkingTopic())[0]; left.Err == nil {
			l.parking = left
		} else if handlers.ClassOf(left.Err) == handlers.ClassOutage {
			return l, left.Err
		}
	} else if l.parking.Partitions < l.source.Partitions {
		cfg.Env.Logger.Warn("the parking topic has fewer partitions than the source; on the others, retries block until you add them",
			"topic", l.parking.Name, "partitions", l.parking.Partitions, "wanted", l.source.Partitions)
	}
	if l.parking.Name != "" {
		if l.parkingLimit, err = sizeLimit(ctx, admin, l.parking.Name); err != nil {
			return l, err
		}
		l.parkingLimit = min(l.parkingLimit, maxEnvelope)
	}
	if s.Plan.StartAtEnd {
		err = admin.StartAtEnd(ctx, cfg.Env.Group, l.source.Name)
	}
	return l, err
}

// parkingTopic returns where the stream's parked records are, if it has any.
func (s *Stream) parkingTopic() string {
	if parking := s.Plan.Core.Policy.Parking; parking != nil {
		return parking.Topic
	}
	return s.Plan.Core.Env.Group + ".parked"
}

// findUserTopics returns the source, or an error that names every topic that the user must create.
func (s *Stream) findUserTopics(ctx context.Context, admin kafka.Admin) (kafka.Topic, error) {
	wanted := []string{s.Plan.Core.Graph.Topic()}
	for _, node := range s.Plan.Core.Graph.Nodes(graph.To) {
		if !slices.Contains(wanted, node.Topic) {
			wanted = append(wanted, node.Topic)
		}
	}
	topics := lookUp(ctx, admin, wanted...)
	var missing []error
	for i, topic := range topics {
		switch {
		case topic.Err == nil:
		case !errors.Is(topic.Err, handlers.ErrUnknownTopic):
			return kafka.Topic{}, topic.Err
		case i == 0:
			missing = append(missing, fmt.Errorf("source %w; create it, or correct its name", topic.Err))
		default:
			missing = append(missing, fmt.Errorf("destination %w; create it, since Spillway creates only its own topics", topic.Err))
		}
	}
	return topics[0], errors.Join(missing...)
}

// lookUp gives topics that were just created a moment to reach every broker's metadata.
func lookUp(ctx context.Context, admin kafka.Admin, names ...string) []kafka.Topic {
	const tries, interval = 6, 200 * time.Millisecond
	for try := 1; ; try++ {
		topics := admin.Topics(ctx, names...)
		if try == tries || !slices.ContainsFunc(topics, func(t kafka.Topic) bool { return errors.Is(t.Err, handlers.ErrUnknownTopic) }) {
			return topics
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
		}
	}
}

// settings returns none if the stream may not read them.
func settings(ctx context.Context, admin kafka.Admin, topic string) (map[string]string, error) {
	found, err := admin.Settings(ctx, topic)
	if handlers.ClassOf(err) == handlers.ClassOutage {
		return nil, err
	}
	return found, nil
}

func sizeLimit(ctx context.Context, admin kafka.Admin, topic string) (int, error) {
	found, err := settings(ctx, admin, topic)
	if limit, parseErr := strconv.Atoi(found[sizeSetting]); parseErr == nil {
		return limit, nil
	}
	return kafkaLimit, err
}

// ensure creates one of Spillway's own topics, or warns if the one that exists could lose records.
func (s *Stream) ensure(ctx context.Context, admin kafka.Admin, spec handlers.TopicSpec, partitions int32, sourceLimit int) (kafka.Topic, error) {
	topic := admin.Topics(ctx, spec.Name)[0]
	if topic.Err == nil {
		return topic, s.warnIfRisky(ctx, admin, spec, sourceLimit)
	}
	if !errors.Is(topic.Err, handlers.ErrUnknownTopic) {
		return topic, topic.Err
	}
	if spec.Partitions == 0 {
		spec.Partitions = partitions
	}
	given := spec.Settings
	spec.Settings = map[string]string{sizeSetting: strconv.Itoa(min(max(sourceLimit+diagnosticRoom, ownTopicLimit), 1<<31-1))}
	maps.Copy(spec.Settings, given)
	if err := admin.Create(ctx, spec); handlers.ClassOf(err) == handlers.ClassOutage {
		return topic, err
	} else if err != nil {
		return topic, errinfo.Plain(fmt.Errorf("%w; create it by hand, with %d partitions and the settings %v", err, spec.Partitions, spec.Settings))
	}
	s.Plan.Core.Env.Logger.Info("topic created", "topic", spec.Name, "partitions", spec.Partitions)
	topic = lookUp(ctx, admin, spec.Name)[0]
	return topic, handlers.Outage(topic.Err)
}

func (s *Stream) warnIfRisky(ctx context.Context, admin kafka.Admin, spec handlers.TopicSpec, sourceLimit int) error {
	actual, err := settings(ctx, admin, spec.Name)
	warn := func(setting, wanted, risk string) {
		s.Plan.Core.Env.Logger.Warn("a topic has a risky setting", "topic", spec.Name, "setting", setting, "value", actual[setting], "wanted", wanted, "risk", risk)
	}
	for _, setting := range []string{"cleanup.policy", "retention.ms", "retention.bytes"} {
		if wanted, has := spec.Settings[setting], actual[setting]; wanted != "" && has != "" && wanted != has {
			warn(setting, wanted, "Kafka may delete records that nobody has dealt with")
		}
	}
	if limit, parseErr := strconv.Atoi(actual[sizeSetting]); parseErr == nil && limit <= sourceLimit && spec.Settings[sizeSetting] == "" {
		warn(sizeSetting, strconv.Itoa(sourceLimit+diagnosticRoom), "the source's largest records will not fit")
	}
	return err
}
