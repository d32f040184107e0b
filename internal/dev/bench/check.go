package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/record"
)

// checker judges one stream's outputs and letters, given in the order of each partition.
type checker struct {
	in          input
	job         job
	exactlyOnce bool
	source      string
	// prefix is what precedes the destination in a topic's name.
	prefix    string
	timestamp func(in input, n int) int64
	// partitions is how many each destination has.
	partitions int
	// fanOut is how many outputs each record has in the fan-out job, and parts how many of them were seen in order.
	fanOut int
	parts  []int

	seen    []bool
	repeats int
	// newest has, for each destination and key, one more than the highest record number so far.
	newest map[string][]int
	// murmur2 is franz-go's, so that Spillway's own is not its own judge.
	murmur2        kgo.TopicPartitioner
	value, scratch []byte
}

func (a *arena) newChecker(t trial, s stream) *checker {
	c := &checker{
		in: t.in, job: t.Job, exactlyOnce: t.ExactlyOnce, source: s.Source, prefix: s.Group + ".", timestamp: a.timestamp,
		partitions: t.destinationPartitions(), fanOut: t.FanOut, parts: make([]int, t.in.records),
		seen: make([]bool, t.in.records), newest: map[string][]int{}, murmur2: kgo.StickyKeyPartitioner(nil).ForTopic(""),
	}
	for _, destination := range t.destinations() {
		c.newest[destination] = make([]int, t.in.keys)
	}
	return c
}

func (c *checker) add(r *kgo.Record) error {
	if err := c.judge(r); err != nil {
		return fmt.Errorf("wrong output at %s[%d]@%d: %w", r.Topic, r.Partition, r.Offset, err)
	}
	return nil
}

func (c *checker) judge(r *kgo.Record) error {
	n, ok := c.in.number(r.Value)
	if !ok {
		return errors.New("it comes from no record of the input")
	}
	destination := strings.TrimPrefix(r.Topic, c.prefix)
	if want := c.in.destination(c.job, n); destination != want {
		return fmt.Errorf("record %d belongs in %q", n, want)
	}
	if destination == letters {
		original, err := c.openLetter(r)
		if err != nil {
			return err
		}
		r = original
	}
	c.value = c.in.appendValue(c.value[:0], n)
	want := c.value
	if destination == invoices {
		c.scratch = c.in.appendInvoice(c.scratch[:0], n, c.value)
		want = c.scratch
	}
	if c.job == fanOutJob {
		want = appendPart(c.scratch[:0], n, c.parts[n])
		c.parts[n]++
	}
	if !bytes.Equal(r.Value, want) {
		return fmt.Errorf("its value is %q, not %q", r.Value, want)
	}
	c.scratch = c.in.appendKey(c.scratch[:0], n)
	switch newest := &c.newest[destination][n%c.in.keys]; {
	case !bytes.Equal(r.Key, c.scratch):
		return fmt.Errorf("its key is %q, not %q", r.Key, c.scratch)
	case len(r.Headers) != 1 || r.Headers[0].Key != typeHeader || string(r.Headers[0].Value) != c.in.messageType(n):
		return fmt.Errorf("its headers are %q, and not the source's", r.Headers)
	case r.Timestamp.UnixMilli() != c.timestamp(c.in, n):
		return errors.New("its timestamp is not the source's")
	case int(r.Partition) != c.murmur2.Partition(r, c.partitions):
		return errors.New("its key belongs in another partition")
	case c.parts[n] < c.fanOut: // The record counts as seen once its last output is.
	case c.seen[n] && c.exactlyOnce:
		return fmt.Errorf("record %d is repeated under exactly-once", n)
	case c.seen[n]:
		c.repeats++
	case *newest > n:
		return fmt.Errorf("record %d is out of order: it follows %d of the same key", n, *newest-1)
	default:
		c.seen[n], *newest = true, n+1
	}
	return nil
}

// sameTerms checks what a stored record shows of its producer's settings.
func (c *checker) sameTerms(r *kgo.Record) error {
	if r.ProducerID < 0 || r.Attrs.CompressionType() != 0 || r.Attrs.IsTransactional() != c.exactlyOnce {
		return fmt.Errorf("%s was not written on the trial's terms: idempotent, uncompressed, and in transactions just under exactly-once", r.Topic)
	}
	return nil
}

// openLetter returns the source record in a letter.
func (c *checker) openLetter(r *kgo.Record) (*kgo.Record, error) {
	headers := make([]record.Header, len(r.Headers))
	for i, h := range r.Headers {
		headers[i] = record.Header(h)
	}
	letter, err := deadletter.FromRecord(record.Record{Key: r.Key, Value: r.Value, Headers: record.NewHeaders(headers...)})
	if err != nil {
		return nil, err
	}
	if letter.Record.Topic != c.source || letter.ErrorMessage == "" {
		return nil, errors.New("the letter lacks its source or its error")
	}
	original := &kgo.Record{Partition: letter.Record.Partition, Key: letter.Record.Key, Value: letter.Record.Value, Timestamp: letter.Record.Timestamp}
	for _, h := range letter.Record.Headers.All() {
		original.Headers = append(original.Headers, kgo.RecordHeader(h))
	}
	return original, nil
}

func (c *checker) complete() error {
	missing, first := 0, 0
	for n := len(c.seen) - 1; n >= 0; n-- {
		if !c.seen[n] && c.in.destination(c.job, n) != "" {
			missing, first = missing+1, n
		}
	}
	if missing > 0 {
		return fmt.Errorf("%d outputs are missing, the first that of record %d", missing, first)
	}
	return nil
}

// check reads all that a stream has committed, once its process has ended, and returns the number of repeats.
func (a *arena) check(ctx context.Context, t trial, s stream) (int, error) {
	c := a.newChecker(t, s)
	err := a.readAll(ctx, t.topics(s), kgo.ReadCommitted(), func(r *kgo.Record) error { return errors.Join(c.add(r), c.sameTerms(r)) })
	if err != nil {
		return 0, err
	}
	return c.repeats, c.complete()
}

// readAll visits the records of topics that nothing writes to any more.
func (a *arena) readAll(ctx context.Context, topics []string, isolation kgo.IsolationLevel, visit func(*kgo.Record) error) error {
	// The broker ends a transaction in each of its partitions some time after it has answered the producer.
	var ends kadm.ListedOffsets
	err := await(ctx, "stable offsets", func() (stable int64, done bool, err error) {
		written, endErr := a.written(ctx, topics...)
		ends, err = a.admin.ListCommittedOffsets(ctx, topics...)
		ends.Each(func(end kadm.ListedOffset) { stable += end.Offset })
		return stable, stable == written, errors.Join(endErr, err, ends.Error())
	})
	if err != nil {
		return err
	}
	reader, err := a.connect(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords(), kgo.FetchMaxBytes(8<<20))
	if err != nil {
		return err
	}
	defer reader.Close()
	unread := 0
	ends.Each(func(end kadm.ListedOffset) { unread += int(min(end.Offset, 1)) })
	for unread > 0 && err == nil {
		fetches := reader.PollFetches(ctx)
		err = fetches.Err()
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			for _, r := range p.Records {
				if err == nil && !r.Attrs.IsControl() {
					err = visit(r)
				}
			}
			if end := ends[p.Topic][p.Partition].Offset; len(p.Records) > 0 && p.Records[len(p.Records)-1].Offset+1 >= end && end > 0 {
				delete(ends[p.Topic], p.Partition)
				unread--
			}
		})
	}
	return err
}
