package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// revokeTimeout is how long a rebalance waits for writes in progress. It waits for no retry.
const revokeTimeout = 5 * time.Second

// Joined implements kafka.Member.
func (x *session) Joined() {
	x.stream.Plan.Core.Tally.Rebalances.Add(1)
	x.with(func() { x.joined, x.troubles[joining] = true, nil })
}

// Revoked implements kafka.Member.
func (x *session) Revoked(partitions []kafka.Partition) {
	if len(partitions) == 0 {
		return
	}
	select {
	case x.handing <- struct{}{}:
		now := time.Now()
		unconfirmed, err := x.handOver(x.ctx, handover{partitions: partitions, drainBy: now.Add(revokeTimeout), commitBy: now.Add(revokeTimeout + requestTimeout)})
		interrupted := x.ctx.Err() != nil
		<-x.handing
		if interrupted {
			break
		}
		if unconfirmed > 0 {
			x.stream.Plan.Core.Env.Logger.Warn("partitions were handed over with work in progress, which their next owner will repeat", "unconfirmed", unconfirmed)
		}
		x.trouble(committing, err)
		// A commit that began before the drop has the partitions in it, and must not outlive this call.
		x.settleCommits()
		return
	case <-x.ctx.Done():
	}
	<-x.held.Done() // The session is ending, and commits these with the rest.
}

// Lost implements kafka.Member.
func (x *session) Lost(partitions []kafka.Partition) {
	x.with(func() {
		x.core.Drop(partitions)
		x.joined, x.troubles[committing] = false, nil
	})
	x.settleCommits()
}

// Failed implements kafka.Member.
func (x *session) Failed(err error) { x.trouble(joining, err) }

// settleCommits cancels the commit in progress, if any, and waits for it to end.
func (x *session) settleCommits() {
	x.with(func() {
		if x.cancelCommit != nil {
			x.cancelCommit()
		}
	})
	select {
	case x.committing <- struct{}{}:
		<-x.committing
	case <-x.held.Done():
	}
}

// Starting implements kafka.Member.
func (x *session) Starting(rebalance context.Context, committed map[kafka.Partition]int64) (map[kafka.Partition]int64, error) {
	ctx, cancel := context.WithCancel(rebalance)
	defer cancel()
	defer context.AfterFunc(x.ctx, cancel)()

	var assignments []engine.Assignment
	waiting := func(f *handlers.Failure) { x.with(func() { x.troubles[restoring] = f }) }
	err := x.stream.persist(ctx, waiting, func(int) (err error) {
		assignments, err = x.locate(ctx, committed)
		return err
	})
	waiting(nil)
	if err != nil {
		if !errors.Is(err, kafka.ErrRejoin) {
			err = handlers.Fatal(err)
		}
		if ctx.Err() == nil {
			x.trouble(restoring, err)
		}
		return nil, rebalance.Err()
	}
	starts := map[kafka.Partition]int64{}
	x.with(func() {
		for i := 0; x.ctx.Err() == nil && i < len(assignments); i++ {
			x.core.Assign(assignments[i])
			starts[assignments[i].Partition] = assignments[i].Position
		}
	})
	return starts, nil
}

// locate finds where each partition starts, and what is parked on it.
func (x *session) locate(ctx context.Context, committed map[kafka.Partition]int64) ([]engine.Assignment, error) {
	listing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := x.checkParkingTopic(listing); err != nil {
		return nil, err
	}
	stored, err := x.client.Committed(listing, x.stream.Plan.Core.Env.Group, slices.Collect(maps.Keys(committed)))
	if err != nil {
		return nil, err
	}
	spans, spanErr := x.client.OffsetRanges(listing, x.sources()...)
	var assignments []engine.Assignment
	for partition, offset := range committed {
		a := engine.Assignment{Partition: partition, Position: offset, Committed: offset}
		span, known := spans[partition]
		parks := partition.Topic == x.layout.source.Name && partition.Number < x.layout.parking.Partitions
		metadata, err := engine.DecodeOffsetMetadata(stored[partition].Metadata)
		switch {
		case err != nil:
			err = errinfo.Plain(fmt.Errorf("%s[%d]: %w", partition.Topic, partition.Number, err))
		case known:
			a.Position, err = x.position(partition, offset, span)
			a.End = span.Stable
			if offset > span.End {
				metadata.TopicID = "" // It was committed for another log.
			}
		case parks: // Which envelopes count depends on the position.
			err = handlers.Outage(errinfo.Plain(fmt.Errorf("the offsets of %s[%d] are not known: %w", partition.Topic, partition.Number, spanErr)))
		default: // One partition without a leader must not hold up the rest. Its first fetch checks the offset.
		}
		a.TopicID = metadata.TopicID
		if err == nil && parks {
			a.Parked, err = x.readParked(ctx, partition.Number)
		}
		if err == nil {
			err = metadata.Parked.Check(partition, offset, x.layout.parking, len(a.Parked))
		}
		if err != nil {
			return nil, err
		}
		assignments = append(assignments, a)
	}
	return assignments, nil
}

// checkParkingTopic notices a parking topic, or partitions of it, that another member has used since
// this session began, as in a rolling deploy that turns parking on.
func (x *session) checkParkingTopic(ctx context.Context) error {
	now := x.client.Topics(ctx, x.stream.parkingTopic())[0]
	if now.Err == nil && now.Partitions > x.layout.parking.Partitions {
		return errinfo.Plain(fmt.Errorf("%w: topic %s has new partitions", kafka.ErrRejoin, now.Name))
	} else if handlers.ClassOf(now.Err) == handlers.ClassOutage {
		return now.Err
	}
	return nil
}

func (x *session) position(partition kafka.Partition, committed int64, span kafka.OffsetRange) (int64, error) {
	if committed < 0 {
		return span.Start, nil
	}
	if span.Start <= committed && committed <= span.End {
		return committed, nil
	}
	s := x.stream
	err := fmt.Errorf("%w: group %s is at offset %d of %s[%d], which runs from %d to %d",
		handlers.ErrOffsetOutOfRange, s.Plan.Core.Env.Group, committed, partition.Topic, partition.Number, span.Start, span.End)
	position := span.Start
	switch s.Plan.Reset {
	case NoReset:
		return 0, errinfo.Plain(fmt.Errorf("%w; move the group's offset, or set OutOfRange to accept the gap", err))
	case ResetToEnd:
		position = span.Stable
	case ResetToStart:
	}
	err = errinfo.Plain(fmt.Errorf("%w; going on from %d, which passes over %d offsets", err, position, max(position-committed, 0)))
	s.Monitor.Report(s.Incident(handlers.ClassUnknown, err), handlers.Continue())
	return position, nil
}

func (x *session) readParked(ctx context.Context, number int32) ([]envelope.Envelope, error) {
	from := kafka.Partition{Topic: x.layout.parking.Name, Number: number}
	live, unreadable := map[string]envelope.Envelope{}, map[string]error{}
	err := x.client.ReadAll(ctx, from, func(r record.Record) {
		key := string(r.Key)
		delete(live, key)
		delete(unreadable, key)
		if r.Value == nil {
			return
		}
		if stored, err := envelope.Decode(r.Value); err != nil {
			unreadable[key] = fmt.Errorf("%s: %w; run the version of Spillway that wrote it, or delete it with a tombstone", r.Origin(), err)
		} else {
			live[key] = stored
		}
	})
	if err != nil {
		return nil, err
	}
	for _, err := range unreadable {
		return nil, errinfo.Plain(err)
	}
	ordered := slices.ContainsFunc(x.stream.Plan.Core.Graph.Nodes(graph.ToSink), func(n *graph.Node) bool { return n.Sink.InOffsetOrder })
	if ordered && len(live) > 0 {
		return nil, errinfo.Plain(fmt.Errorf("topic %s still holds %d parked records, and a sink of this stream needs offset order; let the topology that parked them finish them first", from.Topic, len(live)))
	}
	return slices.Collect(maps.Values(live)), nil
}
