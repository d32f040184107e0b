package connect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/record"
)

// sink is a dead-letter topic whose letters can carry Connect's headers after Spillway's own.
type sink struct {
	config config
	topic  handlers.Sink
}

func newSink(c config) sink {
	return sink{config: c, topic: deadletter.Topic(deadletter.TopicConfig{Name: c.topic, Partitions: 1, Replicas: c.replicas})}
}

func (s sink) Topics(env handlers.SinkEnv) []handlers.TopicSpec {
	owner, _ := s.topic.(handlers.TopicOwner)
	return owner.Topics(env)
}

func (s sink) Open(ctx context.Context, env handlers.SinkEnv) (handlers.SinkWriter, error) {
	if env.Topic == s.config.topic {
		return nil, handlers.Fatal(fmt.Errorf("%s is %q, which this stream reads; each letter would come round again", keyTopic, env.Topic))
	}
	if s.config.headers && env.Producer != nil {
		env.Producer = contextAdder{next: env.Producer, connector: cmp.Or(s.config.connector, env.App)}
	}
	return s.topic.Open(ctx, env)
}

// contextAdder makes Connect's headers from a letter's own, at the last step, so that they are
// trimmed whenever those are.
type contextAdder struct {
	next      handlers.Producer
	connector string
}

func (a contextAdder) Produce(ctx context.Context, letters []record.Record) error {
	letters = slices.Clone(letters)
	for i, letter := range letters {
		own := func(name string) string {
			text, _ := letter.Headers.Get("spillway." + name)
			return text
		}
		all := letter.Headers.All()
		for _, header := range [...][2]string{
			{"topic", own("topic")},
			{"partition", own("partition")},
			{"offset", own("offset")},
			{"connector.name", a.connector},
			{"task.id", own("partition")}, // A task here owns the partition of its number.
			{"stage", stageName(handlers.Stage(own("stage")), handlers.Part(own("part")))},
			{"class.name", own("node")},
			{"exception.class.name", own("error.type")},
			{"exception.message", own("error.message")},
			{"exception.stacktrace", cmp.Or(own("error.stack"), causes(own("error.chain")))},
		} {
			all = append(all, record.Text("__connect.errors."+header[0], header[1]))
		}
		letters[i].Headers = record.NewHeaders(all...)
	}
	return a.next.Produce(ctx, letters)
}

// causes stands in for the stack trace that most Go errors lack.
func causes(chain string) string {
	var lines []string
	_ = json.Unmarshal([]byte(chain), &lines) // A trimmed letter has no chain.
	return strings.Join(lines, "\nCaused by: ")
}
