package store_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

func create(t *testing.T, s *store.Store, action store.Action, rule string, ids ...letter.ID) (store.Job, error) {
	var items []store.Item
	for _, id := range ids {
		items = append(items, store.Item{Letter: id})
	}
	plan := store.Plan{AsOf: mt.Must(s.LastChange(t.Context()))(t), Items: items}
	return s.CreateJob(t.Context(), store.JobSpec{Work: store.Work{Action: action}, Reason: "because"}, "oncall", rule, plan)
}

func begin(t *testing.T, s *store.Store, action store.Action, ids ...letter.ID) (*store.Lease, []store.Outcome) {
	t.Helper()
	lease := mt.Must(s.Claim(t.Context(), mt.Must(create(t, s, action, "", ids...))(t).ID, time.Hour))(t)
	var outcomes []store.Outcome
	for _, item := range mt.Must(lease.Pending(t.Context(), len(ids)))(t) {
		outcomes = append(outcomes, store.Outcome{Item: item})
	}
	return lease, outcomes
}

func finish(t *testing.T, s *store.Store, action store.Action, ids ...letter.ID) {
	t.Helper()
	lease, outcomes := begin(t, s, action, ids...)
	mt.Check(t, lease.Settle(t.Context(), outcomes, 0))
	mt.Check(t, lease.Finish(t.Context(), store.Done, ""))
}

// resend takes one letter through a resend that lands at an offset of the topic retry. meanwhile runs before its acknowledgement.
func resend(t *testing.T, s *store.Store, id letter.ID, offset int64, meanwhile func()) {
	t.Helper()
	l := mt.Must(s.Get(t.Context(), id))(t)
	send := store.Send{Letter: id, Topic: "retry", Content: letter.ContentMark(l.Original())}
	if l.RedriveTopic != "" {
		send.Place = letter.RedriveMark(l.Group, l.Origin, l.Resends+1)
	}
	lease, outcomes := begin(t, s, store.Resend, id)
	since := mt.Must(lease.Announce(t.Context(), []store.Send{send}))(t)
	if meanwhile != nil {
		meanwhile()
	}
	outcomes[0].Landed = letter.Place{Topic: "retry", Offset: offset}
	mt.Check(t, lease.Settle(t.Context(), outcomes, since))
	mt.Check(t, lease.Finish(t.Context(), store.Done, ""))
}

func orders(t *testing.T, s *store.Store, n int) []letter.ID {
	var records []record.Record
	for i := range n {
		records = append(records, mt.Streams(mt.Order(i, "k"), "e"))
	}
	return mt.Add(t, s, records...)
}

func states(t *testing.T, s *store.Store, ids ...letter.ID) (all []letter.State) {
	for _, l := range mt.Must(s.Load(t.Context(), ids))(t) {
		all = append(all, l.State)
	}
	return all
}

func oneRunner(t *testing.T, open mt.Opener) {
	a, b, ctx := open(), open(), t.Context()
	job := mt.Must(create(t, a, store.Dismiss, "", orders(t, a, 2)...))(t)
	stale := mt.Must(a.Claim(ctx, job.ID, time.Millisecond))(t)
	var lease *store.Lease
	kafkatest.Eventually(t, "the lease lapses", func() bool {
		lease = mt.Must(b.Claim(ctx, job.ID, time.Hour))(t)
		return lease != nil
	})
	if mt.Must(a.Claim(ctx, job.ID, time.Hour))(t) != nil {
		t.Error("a job was claimed while it was held")
	}
	first := []store.Outcome{{Item: mt.Must(lease.Pending(ctx, 1))(t)[0]}}
	wantError(t, store.ErrLeaseLost, stale.Renew(ctx))
	wantError(t, store.ErrLeaseLost, stale.Settle(ctx, first, 0))
	wantError(t, store.ErrLeaseLost, stale.Finish(ctx, store.Done, ""))
	for range 2 { // A commit whose answer was lost is made again.
		mt.Check(t, lease.Settle(ctx, first, 0))
	}
	mt.Check(t, lease.Renew(ctx))
	mt.Check(t, lease.Release(ctx))
	next := mt.Must(a.Claim(ctx, job.ID, time.Hour))(t)
	equal(t, "done", 1, next.Job.Done)
	equal(t, "pending", []letter.ID{2}, store.LetterIDs(mt.Must(next.Pending(ctx, 9))(t)))
}

func oneJob(t *testing.T, open mt.Opener) {
	s := open()
	ids := orders(t, s, 4)
	mt.Check(t, s.SyncFile(t.Context(), nil, map[string]store.RuleSpec{"r": {Work: store.Work{Action: store.Resend}}}))
	for rule, choose := range map[string]func(int) []letter.ID{
		"":  func(int) []letter.ID { return ids[:1] },
		"r": func(replica int) []letter.ID { return ids[1+replica:][:1] },
	} {
		var created atomic.Int64
		var replicas sync.WaitGroup
		for i, replica := range []*store.Store{s, open(), open()} {
			replicas.Go(func() {
				if _, err := create(t, replica, store.Resend, rule, choose(i)...); err == nil {
					created.Add(1)
				} else if !errors.Is(err, store.ErrConflict) {
					t.Error(err)
				}
			})
		}
		replicas.Wait()
		equal(t, "jobs created for the rule "+rule, 1, created.Load())
	}
}

func givesBack(t *testing.T, open mt.Opener) {
	s, ctx := open(), t.Context()
	ids := orders(t, s, 3)
	finish(t, s, store.Dismiss, ids[0], ids[1])
	finish(t, s, store.Handle, ids[2])
	lease, outcomes := begin(t, s, store.Reopen, ids...)
	wantError(t, store.ErrConflict, s.Versions().SetEdit(ctx, ids[0], &record.Record{}, nil, store.Cause{}))
	mt.Check(t, lease.Settle(ctx, outcomes[1:2], 0))
	mt.Check(t, s.CancelJob(ctx, lease.Job.ID, store.Cause{Actor: "support"}))
	mt.Check(t, lease.Finish(ctx, store.Cancelled, ""))
	wantError(t, store.ErrConflict, s.CancelJob(ctx, lease.Job.ID, store.Cause{}))
	equal(t, "states", []letter.State{letter.Dismissed, letter.New, letter.Handled}, states(t, s, ids...))
	var history []string
	for _, e := range mt.Must(s.History(ctx, ids[0]))(t) {
		history = append(history, e.Actor+", "+e.Action+", "+e.Reason)
	}
	equal(t, "history", []string{
		"oncall, scheduled, because", "oncall, dismissed, because", "oncall, scheduled, because", "manager, dismissed, the job was cancelled",
	}, history)
}

func at(r record.Record, topic string, offset int64) record.Record {
	r.Topic, r.Offset = topic, offset
	return r
}

func links(t *testing.T, open mt.Opener) {
	s := open()
	bare := mt.Order(3, "k")
	for i, test := range []struct {
		name          string
		first, second record.Record
		linked        bool
	}{
		{"a redrive", mt.Spillway(mt.Order(0, "k"), "e", 0), mt.Spillway(mt.Order(0, "k"), "e", 1), true},
		{"where it landed", mt.Streams(mt.Order(1, "k"), "e"), mt.Streams(at(mt.Order(99, "re-encoded"), "retry", 1), "e"), true},
		{"passed on to another topic", mt.Streams(mt.Order(2, "k"), "e"), mt.Streams(at(mt.Order(2, "k"), "later", 50), "e"), true},
		{"no headers at all", bare, bare, true},
		{"a new record with the same bytes", mt.Streams(mt.Order(4, "k"), "e"), mt.Streams(at(mt.Order(4, "k"), "orders", 50), "e"), false},
		{"the same bytes elsewhere in the target", mt.Streams(mt.Order(5, "k"), "e"), mt.Streams(at(mt.Order(5, "k"), "retry", 50), "e"), false},
	} {
		id := mt.Add(t, s, test.first)[0]
		resend(t, s, id, int64(i), nil)
		child := mt.Must(s.Get(t.Context(), mt.Add(t, s, test.second)[0]))(t)
		parent := mt.Must(s.Get(t.Context(), id))(t)
		want := []any{letter.Resent, letter.ID(0), letter.ID(0), 0, child.Origin}
		if test.linked {
			want = []any{letter.FailedAgain, child.ID, id, 1, parent.Origin}
		}
		equal(t, test.name, want, []any{parent.State, parent.Next, child.Previous, child.Resends, child.Source()})
	}

	twins := mt.Add(t, s, mt.Order(10, "k"), mt.Order(10, "k"))
	resend(t, s, twins[0], 10, nil)
	resend(t, s, twins[1], 11, nil)
	var previous []letter.ID
	for _, l := range mt.Must(s.Load(t.Context(), mt.Add(t, s, mt.Order(10, "k"), mt.Order(10, "k"), mt.Order(10, "k"))))(t) {
		previous = append(previous, l.Previous)
	}
	equal(t, "three letters with the bytes of two resends", append(twins, 0), previous)

	id := mt.Add(t, s, mt.Streams(mt.Order(20, "k"), "e"))[0]
	resend(t, s, id, 20, nil)
	other := mt.Must(s.Get(t.Context(), mt.Add(t, s, mt.Spillway(at(mt.Order(20, "k"), "retry", 20), "e", 0))[0]))(t)
	equal(t, "another group's failure", []any{1, letter.Resent}, []any{other.Resends, states(t, s, id)[0]})
}

func linksEarly(t *testing.T, open mt.Opener) {
	s := open()
	for i, second := range []record.Record{mt.Order(0, "k"), {}} { // The second has no payload to know it by.
		id := mt.Add(t, s, mt.Streams(mt.Order(i, "k"), "e"))[0]
		resend(t, s, id, int64(i), func() {
			mt.Add(t, s, mt.Streams(at(second, "retry", int64(i)), "e"))
			equal(t, "before the acknowledgement", []letter.State{letter.Scheduled}, states(t, s, id))
		})
		equal(t, "after it", []letter.State{letter.FailedAgain, letter.New}, states(t, s, id, id+1))
		equal(t, "resends", 1, mt.Must(s.Get(t.Context(), id+1))(t).Resends)
	}
}

func retains(t *testing.T, open mt.Opener) {
	s, ctx := open(), t.Context()
	ids := orders(t, s, 6)
	mt.Check(t, s.SetTraits(ctx, map[letter.ID]map[string]string{ids[2]: {"t": "v"}}))
	begin(t, s, store.Resend, ids[1])
	finish(t, s, store.Dismiss, ids[2])
	resend(t, s, ids[3], 3, nil)
	resend(t, s, ids[4], 4, nil)
	child := mt.Add(t, s, mt.Streams(at(mt.Order(4, "k"), "retry", 4), "e"))[0]
	equal(t, "removed while young", 0, mt.Must(s.Expire(ctx, "shop", time.Hour))(t))

	s.Now = func() time.Time { return time.Now().Add(2 * time.Hour) }
	finish(t, s, store.Handle, ids[5])
	equal(t, "removed from another workflow", 0, mt.Must(s.Expire(ctx, "web", time.Hour))(t))
	equal(t, "removed", 2, mt.Must(s.Expire(ctx, "shop", time.Hour))(t))
	equal(t, "left", []letter.State{letter.New, letter.Scheduled, letter.FailedAgain, letter.Handled, letter.New}, states(t, s, append(ids, child)...))
	equal(t, "history", 0, len(mt.Must(s.History(ctx, ids[2]))(t)))
	equal(t, "counted", 5, mt.Must(s.Summarise(ctx, store.Filter{}, 1))(t).Total)

	finish(t, s, store.Dismiss, child)
	s.Now = func() time.Time { return time.Now().Add(4 * time.Hour) }
	equal(t, "removed once the chain has ended", 3, mt.Must(s.Expire(ctx, "shop", time.Hour))(t))
	later := orders(t, s, 2)
	equal(t, "the next ids", []letter.ID{child + 1, child + 2}, later)
	equal(t, "the bytes of the last", `{"n":1}`, string(mt.Must(s.Get(ctx, child+2))(t).Original().Value))
}

func TestARuleStartsNoJobThatWasPlannedBeforeItsFilterChanged(t *testing.T) {
	ctx, oncall := t.Context(), store.Cause{Actor: "oncall"}
	s := mt.Must(store.OpenSQLite(ctx, t.TempDir()))(t)
	defer func() { mt.Check(t, s.Close()) }()
	ids := mt.Add(t, s, mt.Streams(mt.Order(0, "k"), "e"))
	work := store.Work{Action: store.Dismiss}
	mt.Check(t, s.SaveFilter(ctx, "noise", store.Filter{}, oncall))
	mt.Check(t, s.SaveRule(ctx, "quiet", store.RuleSpec{Filter: "noise", Work: work}, oncall))
	plan := store.Plan{AsOf: mt.Must(s.LastChange(ctx))(t), Items: []store.Item{{Letter: ids[0]}}}
	mt.Check(t, s.SaveFilter(ctx, "noise", store.Filter{Error: "timeout"}, oncall))
	if job, err := s.CreateJob(ctx, store.JobSpec{Work: work}, "rule quiet", "quiet", plan); !errors.Is(err, store.ErrConflict) {
		t.Errorf("got %+v, and %v", job, err)
	}
}
