package triage

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine/produce"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/manager/cluster"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

// waveBytes keeps what is sent together under the usual limit of a topic.
const waveBytes = 512 << 10

// flight is an item that is ready to go.
type flight struct {
	resend
	item store.Item
	key  int64
}

func (f flight) failed(err error) store.Outcome {
	f.item.Failure = err.Error()
	return store.Outcome{Item: f.item, KeyMark: f.key}
}

// outlast returns a context that ends some time after ctx does.
func outlast(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { pause(later, by); cancel() })
	return later, func() { stop(); cancel() }
}

// resend sends a batch and stores its outcomes. After an error, the items that have none stay pending.
func (r *runner) resend(ctx context.Context, items []store.Item) error {
	letters, taken, err := r.Store.LoadFirst(ctx, store.LetterIDs(items))
	if err != nil {
		return err
	}
	if len(letters) != taken {
		return handlers.Fatal(errors.New("a scheduled letter is missing from the database"))
	}
	var outcomes []store.Outcome
	var flights []flight
	var sends []store.Send
	for i, l := range letters {
		out, err := r.plan(ctx, l, items[i].Topic)
		if f := (flight{out, items[i], keyMark(l)}); err == nil {
			flights, sends = append(flights, f), append(sends, out.Send)
		} else if !isRefusal(err) {
			return err
		} else if f.key != 0 && slices.ContainsFunc(flights, func(earlier flight) bool { return earlier.key == f.key }) {
			// Its key's earlier letters go first, so that only later ones are ever held back.
			delete(r.stuck, f.key)
			break
		} else {
			outcomes = append(outcomes, f.failed(err))
		}
	}
	since, err := r.lease.Announce(ctx, sends)
	if err != nil {
		return err
	}
	for len(flights) > 0 && err == nil {
		var wave []flight
		var results []store.Outcome
		wave, flights = nextWave(flights)
		if err = ctx.Err(); err == nil {
			results, err = r.sendWave(ctx, wave)
			outcomes = append(outcomes, results...)
		}
	}
	return errors.Join(err, r.settle(ctx, outcomes, since))
}

// nextWave takes the leading flights that may be in the air together: no two with one key, so that a
// refusal cannot let a later record overtake.
func nextWave(flights []flight) (wave, rest []flight) {
	taken, size := map[int64]bool{}, 0
	for i, f := range flights {
		size += f.record.Size()
		if i > 0 && (size > waveBytes || f.key != 0 && taken[f.key]) {
			return flights[:i], flights[i:]
		}
		taken[f.key] = true
	}
	return flights, nil
}

func (r *runner) sendWave(ctx context.Context, all []flight) (outcomes []store.Outcome, err error) {
	var wave []flight
	var records []record.Record
	for _, f := range all {
		if r.stuck[f.key] {
			outcomes = append(outcomes, f.failed(errHeldBack))
		} else {
			wave, records = append(wave, f), append(records, f.record)
		}
	}
	if len(wave) == 0 {
		return outcomes, nil
	}
	results := r.produce(ctx, records)
	if len(wave) > 1 {
		r.findRefused(ctx, records, results)
	}
	for i, result := range results {
		f := wave[i]
		switch {
		case result.Err == nil:
			outcomes = append(outcomes, store.Outcome{Item: f.item, Landed: letter.Place{Topic: f.Topic, Partition: f.record.Partition, Offset: result.Offset}})
		case isRefusal(result.Err):
			outcomes = append(outcomes, f.failed(result.Err))
			if f.key != 0 {
				r.stuck[f.key] = true
			}
		case err == nil:
			err = result.Err
		}
	}
	r.unconfirmed = handlers.ClassOf(err) == handlers.ClassOutage
	return outcomes, err
}

// findRefused sends the records again that were refused together, since brokers refuse whole batches.
// Afterwards, a result is a refusal only if that is its record's own fault.
func (r *runner) findRefused(ctx context.Context, records []record.Record, results []cluster.Result) {
	byPartition := map[kafka.Partition][]int{}
	for i, result := range results {
		if to := (kafka.Partition{Topic: records[i].Topic, Number: records[i].Partition}); isRefusal(result.Err) {
			byPartition[to] = append(byPartition[to], i)
		}
	}
	for _, indexes := range byPartition {
		own := make([]*record.Record, len(indexes))
		for i, index := range indexes {
			own[i] = &records[index]
		}
		send := func(from, to int) (int, error) { return r.sendMissing(ctx, records, results, indexes[from:to]) }
		done, err := produce.SendAll(own, send, isRefusal, func(int, error) {}) // sendMissing has noted the refusal.
		for _, index := range indexes[done:] {
			if results[index].Err != nil {
				results[index].Err = err
			}
		}
	}
}

// sendMissing sends those of the chosen records that have not landed, and notes their results. It returns
// how many of the first have landed, and the next one's error.
func (r *runner) sendMissing(ctx context.Context, records []record.Record, results []cluster.Result, chosen []int) (int, error) {
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	missing := slices.DeleteFunc(slices.Clone(chosen), func(index int) bool { return results[index].Err == nil })
	again := make([]record.Record, len(missing))
	for i, index := range missing {
		again[i] = records[index]
	}
	for i, result := range r.produce(ctx, again) {
		results[missing[i]] = result
	}
	for landed, index := range chosen {
		if err := results[index].Err; err != nil {
			return landed, err
		}
	}
	return len(chosen), nil
}

// produce tells the job's watchers if Kafka is slow to answer.
func (r *runner) produce(ctx context.Context, records []record.Record) []cluster.Result {
	sendCtx, cancel := outlast(ctx, grace)
	defer cancel()
	done := make(chan []cluster.Result, 1)
	go func() { done <- r.client.Produce(sendCtx, records) }()
	slow := time.NewTimer(3 * r.Tick)
	defer slow.Stop()
	select {
	case results := <-done:
		return results
	case <-slow.C:
		r.say(ctx, "waiting: Kafka has not yet acknowledged a write to "+records[0].Topic)
		return <-done
	}
}

// settle stores outcomes even if the job is stopping: what was acknowledged must not be sent again.
func (r *runner) settle(ctx context.Context, outcomes []store.Outcome, since letter.ID) error {
	ctx, cancel := outlast(ctx, grace)
	defer cancel()
	for {
		err := r.lease.Settle(ctx, outcomes, since)
		if err == nil {
			break
		}
		if errors.Is(err, store.ErrLeaseLost) || !pause(ctx, r.Tick) {
			return err
		}
		r.Logger.Warn("will try again", "task", "store outcomes", "job", r.job.ID, "error", err)
	}
	failed := 0
	for _, o := range outcomes {
		if o.Failure != "" {
			failed++
		}
	}
	r.count(ctx, r.work.Action, len(outcomes)-failed, failed)
	return nil
}
