package check

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// patience is how long reading may get nowhere. It covers an election, and the time-out of an open transaction.
const patience = 90 * time.Second

// Judge reads the topics of a run whose writers have stopped. An error means that there is no verdict.
func Judge(ctx context.Context, brokers []string, run Run) (*Report, error) {
	l := newLedger(run)
	if err := read(ctx, brokers, l.source, run.Source); err != nil {
		return nil, err
	}
	err := read(ctx, brokers, func(r *kgo.Record) error {
		if r.Topic == run.Letters {
			l.letter(r)
		} else {
			l.output(r)
		}
		return nil
	}, append([]string{run.Letters}, run.Outputs...)...)
	if err != nil {
		return nil, err
	}
	return l.close()
}

// Live counts the keys of a compacted topic whose last committed record is no tombstone.
func Live(ctx context.Context, brokers []string, topic string) (int, error) {
	live := map[seriesID]bool{}
	err := read(ctx, brokers, func(r *kgo.Record) error {
		if id := (seriesID{string(r.Key), r.Partition}); r.Value == nil {
			delete(live, id)
		} else {
			live[id] = true
		}
		return nil
	}, topic)
	return len(live), err
}

type place struct {
	topic     string
	partition int32
}

// read visits the committed records of topics. It reads to the high watermarks, and so waits for
// open transactions, behind which committed records can hide.
func read(ctx context.Context, brokers []string, visit func(*kgo.Record) error, topics ...string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topics...), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.DisableClientMetrics(), kgo.AlwaysRetryEOF(),
		kgo.FetchMaxWait(100*time.Millisecond), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	unread, err := ends(ctx, kadm.NewClient(client), topics)
	for err == nil && len(unread) > 0 {
		polling, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(polling)
		cancel()
		err = fetches.Err()
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				if err := visit(r); err != nil {
					return err
				}
			}
			if at := (place{r.Topic, r.Partition}); r.Offset+1 >= unread[at] {
				delete(unread, at)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("reading %v, with the ends %v still to reach: %w", topics, unread, err)
	}
	return nil
}

// ends returns the high watermark of each partition that has records.
func ends(ctx context.Context, admin *kadm.Client, topics []string) (map[place]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		listed, err := admin.ListEndOffsets(ctx, topics...)
		if err = errors.Join(err, listed.Error()); err == nil {
			found := map[place]int64{}
			listed.Each(func(o kadm.ListedOffset) {
				if o.Offset > 0 {
					found[place{o.Topic, o.Partition}] = o.Offset
				}
			})
			return found, nil
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(200 * time.Millisecond):
		}
	}
}
