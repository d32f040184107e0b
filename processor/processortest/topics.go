package processortest

import (
	"fmt"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// topic exists as soon as it is named, with one partition, until a test says otherwise.
type topic struct {
	deleted bool
	// logs has each partition's records, and all has them in the order of their arrival.
	logs [][]record.Record
	all  []record.Record
}

func (d *Driver) topic(name string) *topic {
	if d.topics[name] == nil {
		d.topics[name] = &topic{logs: make([][]record.Record, 1)}
	}
	return d.topics[name]
}

func (t *topic) grow(partitions int32) {
	for len(t.logs) < int(partitions) {
		t.logs = append(t.logs, nil)
	}
}

// CreateTopic makes a topic exist, with at least so many partitions. Call it before the topic is written to.
func (d *Driver) CreateTopic(name string, partitions int32) {
	t := d.topic(name)
	t.deleted = false
	t.grow(partitions)
}

// DeleteTopic makes a destination missing. Its outputs reach the production handler once the clock
// has passed the second that the runtime waits for a topic to appear.
func (d *Driver) DeleteTopic(name string) {
	d.t.Helper()
	if d.isRead(name) {
		d.t.Fatalf("processortest: a stream reads topic %q; only destinations can be deleted", name)
	}
	d.topics[name] = &topic{deleted: true, logs: make([][]record.Record, 1)}
}

// Output returns the records of a topic, in the order in which they were written.
func (d *Driver) Output(topic string) []record.Record {
	var records []record.Record
	for _, r := range d.topic(topic).all {
		records = append(records, r.Clone())
	}
	return records
}

func (d *Driver) append(r record.Record) {
	t := d.topic(r.Topic)
	t.grow(r.Partition + 1)
	r = r.Clone()
	if r.Offset = int64(len(t.logs[r.Partition])); r.Timestamp.IsZero() {
		r.Timestamp = d.Now()
	}
	r.Timestamp = r.Timestamp.Truncate(time.Millisecond) // Kafka keeps milliseconds.
	t.logs[r.Partition], t.all = append(t.logs[r.Partition], r), append(t.all, r)
}

func (d *Driver) isRead(topic string) bool {
	return slices.ContainsFunc(d.streams, func(s *stream) bool { return slices.Contains(s.inputs, topic) })
}

func (d *Driver) lookUp(name string) kafka.Topic {
	if d.topic(name).deleted {
		return kafka.Topic{Name: name, Err: errinfo.Plain(fmt.Errorf("%w: %s", handlers.ErrUnknownTopic, name))}
	}
	return kafka.Topic{Name: name, Partitions: int32(len(d.topic(name).logs))}
}
