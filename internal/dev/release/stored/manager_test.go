package stored_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

func TestManagerSQLiteV1(t *testing.T) {
	s := openSQLite(t, "manager-sqlite-v1.zip", fillManager)
	checkManager(t, s)
	checkMigrated(t, s)
}

func TestManagerSQLiteV3(t *testing.T) {
	checkManagerV3(t, openSQLite(t, "manager-sqlite-v3.zip", fillManagerV3))
}

func openSQLite(t *testing.T, name string, fill func(*testing.T, *store.Store)) *store.Store {
	enter(t, name, func() {
		s := mt.Must(store.OpenSQLite(t.Context(), "."))(t)
		fill(t, s)
		mt.Check(t, s.Close())
	})
	s := mt.Must(store.OpenSQLite(t.Context(), "."))(t)
	t.Cleanup(func() { mt.Check(t, s.Close()) })
	return s
}

var (
	triagedAt = failedAt.Add(48 * time.Hour)
	oncall    = store.Cause{Actor: "oncall", Reason: "the gateway is back"}
	edit      = record.Record{Key: []byte("k"), Value: []byte("mended"), Headers: record.NewHeaders(record.Header{Key: "null"}), Timestamp: failedAt}
	outages   = store.Filter{State: []string{"new"}, Error: "gateway"}
	retry     = store.RuleSpec{Filter: "outages", Work: store.Work{Action: "resend", Target: store.Target{To: "{topic}.retry"}, Rate: 10}, Delay: "5m", MaxResends: 2}
)

// deadLetters returns a dead-letter topic: Spillway's letters, and a record with no headers.
func deadLetters() (all []record.Record) {
	for _, l := range letters() {
		all = append(all, deadletter.ToRecord(l))
	}
	return append(all, record.Record{Key: []byte("bare"), Value: []byte("\x00"), Timestamp: failedAt})
}

func incoming(r record.Record, offset int) store.Incoming {
	return store.Prepare(mt.Parsed(r, int64(offset)), "6d1f0c2a")
}

func ingest(t *testing.T, s *store.Store) (added int) {
	var batch []store.Incoming
	for offset, r := range deadLetters() {
		batch = append(batch, incoming(r, offset))
	}
	return mt.Must(s.Add(t.Context(), batch))(t)
}

// fillManager leaves a row in every table: a resend with one failure, a dismissal, and a job that is still queued.
func fillManager(t *testing.T, s *store.Store) {
	ctx := t.Context()
	s.Now = func() time.Time { return triagedAt }
	ingest(t, s)
	mt.Check(t, s.SetTraits(ctx, map[letter.ID]map[string]string{1: {"tenant": "acme"}}))
	mt.Check(t, s.Versions().SetEdit(ctx, 2, &edit, nil, oncall))
	mt.Check(t, s.SaveFilter(ctx, "outages", outages, oncall))
	mt.Check(t, s.SaveRule(ctx, "retry", retry, oncall))
	mt.Check(t, s.PauseRule(ctx, "retry", true, oncall))
	mt.Check(t, s.SetSetting(ctx, "cursor", "v1:table:7"))
	create := func(action store.Action, items ...store.Item) int64 {
		plan := store.Plan{AsOf: mt.Must(s.LastChange(ctx))(t), Items: items}
		return mt.Must(s.CreateJob(ctx, store.JobSpec{Work: store.Work{Action: action}, All: true, Reason: oncall.Reason}, oncall.Actor, "", plan))(t).ID
	}

	lease := mt.Must(s.Claim(ctx, create(store.Resend, store.Item{Letter: 1}, store.Item{Letter: 2}), time.Hour))(t)
	items, first := mt.Must(lease.Pending(ctx, 2))(t), mt.Must(s.Get(ctx, 1))(t)
	since := mt.Must(lease.Announce(ctx, []store.Send{{
		Letter: 1, Topic: first.RedriveTopic, Content: letter.ContentMark(first.Original()), Place: letter.RedriveMark(first.Group, first.Origin, first.Resends+1),
	}}))(t)
	items[1].Failure = "it has no target"
	mt.Check(t, lease.Settle(ctx, []store.Outcome{{Item: items[0], Landed: letter.Place{Topic: first.RedriveTopic}}, {Item: items[1]}}, since))
	mt.Check(t, lease.Finish(ctx, store.Done, ""))

	runJob(t, s, create(store.Dismiss, store.Item{Letter: 3}))
	create(store.Handle, store.Item{Letter: 4})
}

// runJob finishes a job of one letter.
func runJob(t *testing.T, s *store.Store, id int64) {
	lease := mt.Must(s.Claim(t.Context(), id, time.Hour))(t)
	mt.Check(t, lease.Settle(t.Context(), []store.Outcome{{Item: mt.Must(lease.Pending(t.Context(), 1))(t)[0]}}, 0))
	mt.Check(t, lease.Finish(t.Context(), store.Done, ""))
}

func checkManager(t *testing.T, s *store.Store) {
	s.Now = func() time.Time { return triagedAt }
	checkManagerLetters(t, s)
	checkManagerWork(t, s)
	checkManagerGoesOn(t, s)
}

func checkManagerLetters(t *testing.T, s *store.Store) {
	ctx := t.Context()
	all := mt.Must(s.Load(ctx, []letter.ID{1, 2, 3, 4}))(t)
	var lines []string
	for _, l := range all {
		lines = append(lines, fmt.Sprintf("%s %s %s %s from %s, %s/%s/%s %q, %d resends, job %d, %v",
			l.ID, l.State, l.Workflow, l.Format, l.ReadAt, l.Group, l.Stage, l.ErrorType, l.ErrorMessage, l.Resends, l.Job, l.Traits))
		equal(t, "the time of ingestion", triagedAt, l.IngestedAt)
	}
	equal(t, "the letters", []string{
		`1 resent shop spillway from dlq[0]@0, shop.orders/serialize/malformed "encoding: \"é\"\nis cut short", 2 resends, job 1, map[tenant:acme]`,
		`2 new shop spillway from dlq[0]@1, shop.orders/deserialize/error "no key", 0 resends, job 1, map[]`,
		`3 dismissed shop spillway from dlq[0]@2, shop.orders/process/error "the gateway is down", 0 resends, job 2, map[]`,
		`4 scheduled shop unknown from dlq[0]@3, // "", 0 resends, job 3, map[]`,
	}, lines)
	for i, want := range letters() {
		equal(t, "the whole letter", want, mt.Must(deadletter.FromRecord(all[i].Parsed.Raw))(t))
		equal(t, "the origin", want.Record.Origin().String(), all[i].Origin.String())
		equal(t, "the time of failure", want.FailedAt, all[i].FailedAt)
	}
	equal(t, "the bare record", []byte("\x00"), all[3].Original().Value)
	equal(t, "the edit", &edit, all[1].EditedRecord)

	found := mt.Must(s.List(ctx, store.Filter{Trait: []string{"tenant=acme"}}, "", 10))(t).Letters
	if len(found) != 1 || found[0].ID != 1 {
		t.Errorf("the trait finds %+v", found)
	}
	totals := map[letter.State]int64{}
	for _, total := range mt.Must(s.Totals(ctx))(t) {
		if total.Count != 0 {
			totals[total.State] += total.Count
		}
	}
	equal(t, "the totals", map[letter.State]int64{"new": 1, "scheduled": 1, "resent": 1, "dismissed": 1}, totals)
	var charted int64
	for _, steps := range mt.Must(s.Timeline(ctx, nil, 7*24*time.Hour))(t).Causes {
		for _, n := range steps {
			charted += n
		}
	}
	equal(t, "the letters in the timeline", 4, charted)
}

func checkManagerWork(t *testing.T, s *store.Store) {
	ctx := t.Context()
	var jobs []string
	for _, j := range mt.Must(s.Jobs(ctx, 0, 10))(t) {
		jobs = append(jobs, fmt.Sprintf("%d %s %s by %s, %s: %d done and %d failed of %d", j.ID, j.Action, j.State, j.Actor, j.Reason, j.Done, j.Failed, j.Total))
	}
	equal(t, "the jobs", []string{
		"3 mark_handled queued by oncall, the gateway is back: 0 done and 0 failed of 1",
		"2 dismiss done by oncall, the gateway is back: 1 done and 0 failed of 1",
		"1 resend done by oncall, the gateway is back: 1 done and 1 failed of 2",
	}, jobs)
	failures := mt.Must(s.Failures(ctx, 1, 0, 10))(t)
	if len(failures) != 1 || failures[0].Letter != 2 || failures[0].Failure != "it has no target" {
		t.Errorf("the failures are %+v", failures)
	}
	events := func(all []store.Event, err error) (lines []string) {
		for _, e := range mt.Must(all, err)(t) {
			lines = append(lines, e.Actor+" "+e.Action)
			equal(t, "an event's time", triagedAt, e.At)
		}
		return lines
	}
	equal(t, "the history", []string{"oncall scheduled", "oncall resent"}, events(s.History(ctx, 1)))
	equal(t, "the audit", []string{
		"oncall job confirmed", "manager job ended", "oncall job confirmed", "manager job ended", "oncall job confirmed",
		"oncall rule paused", "oncall rule saved", "oncall filter saved", "oncall edited",
	}, events(s.Audit(ctx, store.AuditFilter{}, 0, 20)))
	equal(t, "the filters", []store.SavedFilter{{Name: "outages", Filter: outages}}, mt.Must(s.Filters(ctx))(t))
	equal(t, "the rules", []store.Rule{{Name: "retry", RuleSpec: retry, Paused: true}}, mt.Must(s.Rules(ctx))(t))
	equal(t, "the setting", "v1:table:7", mt.Must(s.Setting(ctx, "cursor"))(t))
}

// checkManagerGoesOn needs the stored hashes to be those that this release computes.
func checkManagerGoesOn(t *testing.T, s *store.Store) {
	ctx := t.Context()
	equal(t, "letters added by reading the topic again", 0, ingest(t, s))

	again := letters()[0]
	again.ID, again.Redrives = "00000000000000000000000000000004", again.Redrives+1
	mt.Must(s.Add(ctx, []store.Incoming{incoming(deadletter.ToRecord(again), 4)}))(t)
	runJob(t, s, 3)
	all := mt.Must(s.Load(ctx, []letter.ID{1, 4, 5}))(t)
	equal(t, "the resend's link and cause, and the queued job's result",
		[]any{letter.FailedAgain, letter.ID(1), all[0].Fingerprint, letter.Handled},
		[]any{all[0].State, all[2].Previous, all[2].Fingerprint, all[1].State})
}
