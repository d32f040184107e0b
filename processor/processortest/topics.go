package processortest

import (
	"slices"

	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// CreateTopic makes a topic exist, with at least so many partitions. Call it before the topic is written to.
func (d *Driver) CreateTopic(name string, partitions int32) {
	d.broker.CreateTopic(name, partitions)
}

// DeleteTopic makes a destination missing. Its outputs reach the production handler once the clock
// has passed the second that the runtime waits for a topic to appear.
func (d *Driver) DeleteTopic(name string) {
	d.t.Helper()
	if d.isRead(name) {
		d.t.Fatalf("processortest: a stream reads topic %q; only destinations can be deleted", name)
	}
	d.broker.DeleteTopic(name)
}

// Output returns the records of a topic, in the order in which they were written.
func (d *Driver) Output(topic string) []record.Record {
	var records []record.Record
	for _, r := range d.broker.Records(topic) {
		records = append(records, r.Clone())
	}
	return records
}

func (d *Driver) isRead(topic string) bool {
	return slices.ContainsFunc(d.streams, func(s *stream) bool { return slices.Contains(kafka.Names(s.Plan.Engine.Inputs), topic) })
}
