package triage_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

// Each of these tests has two replicas on one database.
func TestWhatIsConfirmedIsWhatWasShown(t *testing.T) {
	mt.OnEachDatabase(t, map[string]func(*testing.T, mt.Opener){
		"letters that are freed meanwhile stay":  freedLettersStay,
		"letters that change meanwhile stay":     changedLettersStay,
		"confirming twice gives one job":         confirmsOnce,
		"also for a client of an older release":  confirmsOnceWithoutToken,
		"the target is that of the dry run":      keepsTarget,
		"an edit cannot undo another":            editsConflict,
		"a rule takes a space literally":         ruleTakesSpacesLiterally,
		"a rule's job stops with the rule":       ruleJobStops,
		"a rule says what it leaves out and why": ruleExplains,
	})
}

func replicas(t *testing.T, open mt.Opener) (a, b *rig) {
	kafka := kafkatest.Embedded(t)
	kafka.Topic("retry", 1)
	return newRig(t, kafka, open(), "resend: {to: retry}"), newRig(t, kafka, open(), "resend: {to: retry}")
}

func (r *rig) dryRun(spec store.JobSpec) *triage.Preview {
	r.t.Helper()
	return mt.Must(r.DryRun(r.t.Context(), spec))(r.t)
}

// hold puts letters in a job that deals with the first, and then takes minutes. The function cancels it.
func (r *rig) hold(ids ...string) (cancel func()) {
	id := r.start(store.JobSpec{Work: store.Work{Action: store.Handle, Rate: 0.01}, Filter: store.Filter{ID: ids}, Reason: "slowly"})
	r.await(id, "begins", func(job store.Job) bool { return job.Done == 1 })
	return func() {
		mt.Check(r.t, r.Cancel(r.t.Context(), id, store.Cause{Actor: "support"}))
		r.end(id)
	}
}

func (r *rig) edit(id letter.ID, text string, revision *int64) error {
	return r.Edit(r.t.Context(), id, triage.Edit{Value: &triage.Content{Text: &text}, Reason: "mended", Revision: revision}, "support")
}

var dismissAll = store.JobSpec{Work: store.Work{Action: store.Dismiss}, All: true, Reason: "noise"}

func freedLettersStay(t *testing.T, open mt.Opener) {
	a, b := replicas(t, open)
	a.addOrders(9)
	cancel := b.hold("1", "2", "3", "4", "5")
	resend := resendAll(store.Target{})
	resend.All, resend.Filter.ID = false, []string{"2", "3", "6"}
	resends, nothing, dismissals := a.dryRun(resend), dismissAll, a.dryRun(dismissAll)
	nothing.Filter.ID = []string{"4"}
	ofNothing := a.dryRun(nothing)
	cancel()

	_, err := b.Start(t.Context(), ofNothing.Confirm, "oncall")
	wantRefusal(t, err, "no matching letter is new")
	equal(t, "resent", 1, b.end(b.start(resends.Confirm)).Done)
	dismissals.Confirm.DryRun = "" // A client of an earlier release does not know the field.
	job := b.end(b.start(dismissals.Confirm))
	equal(t, "shown, dismissed and left out", []int64{4, 3, 1}, []int64{int64(dismissals.Count), job.Done, job.LeftOut})
	equal(t, "still new", 4, a.states()[letter.New])
}

func changedLettersStay(t *testing.T, open mt.Opener) {
	a, b := replicas(t, open)
	a.addOrders(4)
	preview := a.dryRun(resendAll(store.Target{}))
	mt.Check(t, b.edit(1, "unseen", nil))
	b.hold("2", "3")()
	job := a.end(a.start(preview.Confirm))
	equal(t, "left out", []letter.ID{1, 2, 3}, mt.Must(b.Store.LeftOut(t.Context(), job.ID, 0, 10))(t))
	equal(t, "sent", []string{`{"n":3}`}, values(a.kafka.Read("retry")))

	preview = a.dryRun(store.JobSpec{Work: store.Work{Action: store.Dismiss}, Filter: store.Filter{ID: []string{"1"}}, Reason: "noise"})
	mt.Check(t, b.edit(1, "again", nil))
	_, err := a.Start(t.Context(), preview.Confirm, "oncall")
	wantRefusal(t, err, "every letter has been changed")
}

func confirmsOnce(t *testing.T, open mt.Opener) {
	a, b := replicas(t, open)
	a.addOrders(50)
	preview := a.dryRun(resendAll(store.Target{}))
	var clicks sync.WaitGroup
	for _, r := range []*rig{a, b, a, b} {
		clicks.Go(func() {
			if job, err := r.Start(t.Context(), preview.Confirm, "oncall"); job.ID != 1 || err != nil {
				t.Errorf("got job %d, %v", job.ID, err)
			}
		})
	}
	clicks.Wait()
	equal(t, "done and sent", []int{50, 50}, []int{int(a.end(1).Done), len(a.kafka.Read("retry"))})
}

func confirmsOnceWithoutToken(t *testing.T, open mt.Opener) {
	a, b := replicas(t, open)
	a.addOrders(5)
	cancel := b.hold("1", "2", "3")
	confirm := a.dryRun(dismissAll).Confirm
	confirm.DryRun = ""
	first := a.end(a.start(confirm))
	cancel()
	equal(t, "the job", first.ID, b.end(b.start(confirm)).ID)
	equal(t, "still new", 2, a.states()[letter.New])

	confirm = a.dryRun(dismissAll).Confirm
	confirm.DryRun = ""
	equal(t, "dismissed after a new dry run", 2, a.end(a.start(confirm)).Done)
}

func TestADryRunRefusesATimeThatCannotBeKept(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Embedded(t), nil, "resend: {keep_timestamp: true}")
	target := store.Target{To: r.kafka.Topic("retry", 1)}
	far := mt.Order(0, "a")
	far.Timestamp = time.UnixMilli(far.Timestamp.UnixMicro())
	mt.Add(t, r.Store, mt.Spillway(far, "e", 0), mt.Spillway(mt.Order(1, "b"), "e", 0))
	preview := r.dryRun(resendAll(target))
	if preview.Count != 1 || preview.Refused != 1 || !strings.Contains(preview.Refusals[0].Reason, "1678 to 2261") {
		t.Fatalf("got %+v", preview)
	}
	r.end(r.start(preview.Confirm))
	equal(t, "sent", []string{`{"n":1}`}, values(r.kafka.Read(target.To)))
}

func keepsTarget(t *testing.T, open mt.Opener) {
	kafka := kafkatest.Embedded(t)
	kafka.Topic("other", 1)
	a := newRig(t, kafka, open(), "resend: {to: retry}")
	a.addOrders(2)
	ofMissingTopic := a.dryRun(resendAll(store.Target{}))
	kafka.Topic("retry", 1)
	_, err := a.Start(t.Context(), ofMissingTopic.Confirm, "oncall")
	wantRefusal(t, err, "does not exist")

	preview := a.dryRun(resendAll(store.Target{}))
	elsewhere := preview.Confirm
	elsewhere.To = "other"
	_, err = a.Start(t.Context(), elsewhere, "oncall")
	wantRefusal(t, err, "not that of the dry run")

	a.stop()
	b := newRig(t, kafka, open(), "resend: {to: other}")
	job := b.end(b.start(preview.Confirm))
	equal(t, "the failure", "its target has changed from retry to other since the job was confirmed", mt.Must(b.Store.Failures(t.Context(), job.ID, 0, 1))(t)[0].Failure)
	equal(t, "sent", 0, len(kafka.Read("retry"))+len(kafka.Read("other")))
}

func editsConflict(t *testing.T, open mt.Opener) {
	a, b := replicas(t, open)
	a.addOrders(1)
	read := mt.Must(a.Detail(t.Context(), 1))(t).Revision
	mt.Check(t, a.edit(1, "first", &read))
	wantRefusal(t, b.edit(1, "second", &read), "has changed since you read it (edited, by support)")
	a.end(a.start(resendAll(store.Target{})))
	a.end(a.start(store.JobSpec{Work: store.Work{Action: store.Reopen}, All: true, Reason: "again"}))
	mt.Check(t, b.edit(1, "later", nil))

	var numbered []string
	for _, e := range mt.Must(b.Detail(t.Context(), 1))(t).History {
		if e.Edit != 0 {
			numbered = append(numbered, e.Action+" "+string(mt.Must(b.EarlierEdit(t.Context(), 1, e.Edit))(t).Record.Value))
		}
	}
	equal(t, "the history", []string{"edited first", "resent first", "edited later"}, numbered)
}

func (r *rig) saveRule(rule store.RuleSpec) {
	mt.Check(r.t, r.Store.SaveFilter(r.t.Context(), "all", store.Filter{}, store.Cause{}))
	mt.Check(r.t, r.Store.SaveRule(r.t.Context(), "again", rule, store.Cause{}))
}

func ruleTakesSpacesLiterally(t *testing.T, open mt.Opener) {
	a, _ := replicas(t, open)
	mt.Add(t, a.Store, mt.Streams(mt.Order(0, "order 42 is late"), "e"), mt.Streams(mt.Order(1, "order 42.5"), "e"))
	filter := store.Filter{Search: "order 42 "}
	mt.Check(t, a.Store.SaveFilter(t.Context(), "one", filter, store.Cause{}))
	equal(t, "what a search finds", 2, len(mt.Must(a.Store.Select(t.Context(), store.Selection{Filter: filter}))(t)))
	preview := mt.Must(a.DryRunRule(t.Context(), store.RuleSpec{Filter: "one", Work: store.Work{Action: store.Resend}}))(t)
	equal(t, "what a rule takes", 1, preview.Count)
}

func ruleJobStops(t *testing.T, open mt.Opener) {
	a, b := replicas(t, open)
	ctx, oncall := t.Context(), store.Cause{Actor: "oncall"}
	a.addOrders(10)
	slowly := store.RuleSpec{Filter: "all", Work: store.Work{Action: store.Resend, Rate: 0.01}}
	a.saveRule(slowly)
	for i, step := range []struct {
		note         string
		stop, resume func()
	}{
		{"its rule was paused", func() { mt.Check(t, b.Store.PauseRule(ctx, "again", true, oncall)) }, func() { mt.Check(t, b.Store.PauseRule(ctx, "again", false, oncall)) }},
		{"its rule was deleted", func() { mt.Check(t, b.Store.DeleteRule(ctx, "again", oncall)) }, func() { b.saveRule(slowly) }},
		{"its rule was changed", func() { b.saveRule(store.RuleSpec{Filter: "all", Work: store.Work{Action: store.Resend}}) }, func() {}},
	} {
		kafkatest.Eventually(t, "the rule has sent one more", func() bool { return a.states()[letter.Resent] == int64(i+1) })
		step.stop()
		job := a.end(int64(i + 1))
		equal(t, "the job", []any{store.Cancelled, step.note, int64(1)}, []any{job.State, job.Note, job.Done})
		step.resume()
	}
	kafkatest.Eventually(t, "the rule takes what its jobs gave back", func() bool { return a.states()[letter.Resent] == 10 })
	equal(t, "sent", 10, len(a.kafka.Read("retry")))
}

func ruleExplains(t *testing.T, open mt.Opener) {
	a, b := replicas(t, open)
	a.addOrders(4)
	mt.Add(t, a.Store, mt.Spillway(mt.Order(9, "k"), "e", 3))
	a.hold("1", "2", "3")()
	rule := store.RuleSpec{Filter: "all", Work: store.Work{Action: store.Resend}, Delay: "1h"}
	mt.Check(t, a.Store.SaveFilter(t.Context(), "all", store.Filter{}, store.Cause{}))
	equal(t, "omissions", []store.Omission{
		{Reason: store.ResendLimit, Count: 1, Example: 5}, {Reason: store.EarlierJob, Count: 2, Example: 2}, {Reason: store.Delay, Count: 1, Example: 4},
	}, mt.Must(b.DryRunRule(t.Context(), rule))(t).Omissions)
	a.saveRule(rule)
	kafkatest.Eventually(t, "the rule has a note", func() bool {
		note := mt.Must(b.Store.Rules(t.Context()))(t)[0].Note
		return strings.Contains(note, "1 left alone, such as letter 5: already resent") && strings.Contains(note, "2 left alone, such as letter 2: given back")
	})
}

func TestAJobWhoseTargetIsDeletedWaitsAndThenFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), nil, "")
	target := r.kafka.Topic("retry", 1)
	r.addOrders(1000)
	spec := resendAll(store.Target{To: target})
	spec.Rate = 50
	id := r.start(spec)
	r.await(id, "begins", func(job store.Job) bool { return job.Done > 0 })
	client := mt.Must(kgo.NewClient(kgo.SeedBrokers(r.kafka.Brokers...)))(t)
	defer client.Close()
	mt.Must(kadm.NewClient(client).DeleteTopic(t.Context(), target))(t)

	r.await(id, "says that it waits", func(job store.Job) bool { return job.Note == "waiting: the topic "+target+" no longer exists" })
	job := r.end(id)
	equal(t, "the job", []any{store.Failed, int64(0), true}, []any{job.State, job.Failed, strings.Contains(job.Note, "no longer exists; create it")})
	equal(t, "states", map[letter.State]int64{letter.Resent: job.Done, letter.New: 1000 - job.Done}, r.states())
}
