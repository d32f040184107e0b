package stored_test

import (
	"slices"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

// fillBlock adds enough letters for the search index to take those before them.
func fillBlock(t *testing.T, s *store.Store) {
	mt.Add(t, s, slices.Repeat([]record.Record{{Value: []byte("-"), Timestamp: failedAt}}, 64)...)
	mt.Check(t, s.SearchIndex().Update(t.Context()))
}

func found(t *testing.T, s *store.Store, text string) (ids []letter.ID) {
	for _, l := range mt.Must(s.List(t.Context(), store.Filter{Search: text}, "", 10))(t).Letters {
		ids = append(ids, l.ID)
	}
	slices.Sort(ids)
	return ids
}

// checkMigrated uses what version 3 added on the letters and the edit of version 1.
func checkMigrated(t *testing.T, s *store.Store) {
	fillBlock(t, s)
	equal(t, "searches", [][]letter.ID{{3}, {2}}, [][]letter.ID{found(t, s, "GATEWAY is"), found(t, s, "mended")})
	mt.Check(t, s.Versions().SetEdit(t.Context(), 2, nil, nil, oncall))
	equal(t, "the discarded edit", edit, mt.Must(s.Versions().Edit(t.Context(), 2, 1))(t))
}

func resendSpec(token string) store.JobSpec {
	return store.JobSpec{Work: store.Work{Action: store.Resend}, All: true, UpTo: new(letter.ID(4)), Reason: oncall.Reason, DryRun: token}
}

// fillManagerV3 leaves a row in each table that versions 2 and 3 added.
func fillManagerV3(t *testing.T, s *store.Store) {
	ctx := t.Context()
	s.Now = func() time.Time { return triagedAt }
	ingest(t, s)
	mt.Check(t, s.Versions().SetEdit(ctx, 2, &edit, nil, oncall))
	fillBlock(t, s)
	plan := store.Plan{AsOf: mt.Must(s.LastChange(ctx))(t), Items: []store.Item{{Letter: 1, Topic: "retry"}, {Letter: 68, Topic: "retry"}, {Letter: 3, Failure: "no target"}}}
	for _, name := range []string{"open", "confirmed"} {
		mt.Check(t, s.SetSetting(ctx, name, mt.Must(s.DryRuns().Save(ctx, resendSpec(""), plan))(t)))
	}
	for _, value := range []string{"first", "second"} {
		mt.Check(t, s.Versions().SetEdit(ctx, 68, &record.Record{Value: []byte(value), Timestamp: failedAt}, nil, oncall))
	}
	mt.Must(s.CreateJob(ctx, resendSpec(mt.Must(s.Setting(ctx, "confirmed"))(t)), oncall.Actor, "", plan))(t)
	mt.Check(t, s.SignOuts().Add(ctx, "session", triagedAt.Add(time.Hour)))
}

// checkManagerV3 needs the stored terms and hashes to be those that this release computes.
func checkManagerV3(t *testing.T, s *store.Store) {
	ctx := t.Context()
	s.Now = func() time.Time { return triagedAt }
	for text, want := range map[string][]letter.ID{"GATEWAY is": {3}, "gate": {3}, `"É"`: {1}, "mended": {2}, "second": {68}} {
		equal(t, "the search for "+text, want, found(t, s, text))
	}
	equal(t, "letters with the key", 1, mt.Must(s.Summarise(ctx, store.Filter{Key: "bare"}, 0))(t).Total)
	plan, job, err := s.DryRuns().Load(ctx, resendSpec(mt.Must(s.Setting(ctx, "open"))(t)))
	mt.Check(t, err)
	equal(t, "the open dry run", []any{int64(0), int64(1), []letter.ID{1, 68, 3}, "retry", "no target"},
		[]any{job, plan.AsOf, store.LetterIDs(plan.Items), plan.Items[1].Topic, plan.Items[2].Failure})
	_, job, err = s.DryRuns().Load(ctx, resendSpec(mt.Must(s.Setting(ctx, "confirmed"))(t)))
	mt.Check(t, err)
	equal(t, "what its job left out", []letter.ID{68}, mt.Must(s.LeftOut(ctx, job, 0, 10))(t))
	equal(t, "the job's target", "retry", mt.Must(mt.Must(s.Claim(ctx, job, time.Hour))(t).Pending(ctx, 1))(t)[0].Topic)
	equal(t, "the earlier edit", "first", string(mt.Must(s.Versions().Edit(ctx, 68, 1))(t).Value))
	equal(t, "the sign-out", true, mt.Must(s.SignOuts().Has(ctx, "session"))(t))
}
