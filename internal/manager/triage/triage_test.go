package triage_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager/cluster"
	"github.com/spillway-streams/spillway/internal/manager/config"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/record"
)

// rig is a running service for the workflow shop.
type rig struct {
	*triage.Service
	t     *testing.T
	kafka *kafkatest.Cluster
	stop  func()
}

// newRig takes more settings of the workflow, as the inside of a YAML flow mapping.
func newRig(t *testing.T, kafka *kafkatest.Cluster, s *store.Store, settings string) *rig {
	t.Helper()
	if s == nil {
		s = mt.Must(store.OpenSQLite(t.Context(), t.TempDir()))(t)
		t.Cleanup(func() { mt.Check(t, s.Close()) })
	}
	file := filepath.Join(t.TempDir(), "config.yaml")
	mt.Check(t, os.WriteFile(file, []byte("workflows: {name: shop, topics: dlq, "+settings+"}"), 0o600))
	c := mt.Must(config.Load(file, os.Getenv))(t)
	mt.Check(t, s.SyncFile(t.Context(), c.Filters, c.Rules))
	service := mt.Must(triage.New(triage.Config{
		Store: s, Kafka: cluster.Config{Brokers: kafka.Brokers}, Workflows: c.Workflows,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), Meter: noop.Meter{}, Tick: 20 * time.Millisecond, LeaseTerm: kafkatest.Patience,
	}))(t)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { service.Run(ctx) })
	r := &rig{service, t, kafka, func() { cancel(); running.Wait() }}
	t.Cleanup(r.stop)
	return r
}

func resendAll(to store.Target) store.JobSpec {
	return store.JobSpec{Work: store.Work{Action: store.Resend, Target: to}, All: true, Reason: "fixed"}
}

func (r *rig) start(spec store.JobSpec) int64 {
	r.t.Helper()
	return mt.Must(r.Start(r.t.Context(), spec, "oncall"))(r.t).ID
}

func (r *rig) await(id int64, what string, condition func(store.Job) bool) (job store.Job) {
	r.t.Helper()
	kafkatest.Eventually(r.t, "the job "+what, func() bool {
		job = mt.Must(r.Store.Job(r.t.Context(), id))(r.t)
		return condition(job)
	})
	return job
}

func (r *rig) end(id int64) store.Job {
	r.t.Helper()
	return r.await(id, "ends", func(job store.Job) bool { return !job.Active() })
}

func (r *rig) states() map[letter.State]int64 {
	return mt.Must(r.Store.Summarise(r.t.Context(), store.Filter{}, 0))(r.t).States
}

func (r *rig) addOrders(n int) {
	var records []record.Record
	for i := range n {
		records = append(records, mt.Streams(mt.Order(i, fmt.Sprint("k", i)), "e"))
	}
	mt.Add(r.t, r.Store, records...)
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantRefusal(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want a refusal with %q", err, text)
	}
}

func values(records []record.Record) (all []string) {
	for _, r := range records {
		all = append(all, string(r.Value))
	}
	return all
}

func TestResendIsTheOriginalInOriginOrderPerKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), nil, "")
	target := r.kafka.Topic("retry", 3)
	var sources, letters []record.Record
	for i := range 250 {
		source := mt.Order(i, fmt.Sprint("k", i%7))
		source.Headers = record.NewHeaders(record.Header{Key: "h"}, record.Text("h", "\xff"), record.Text("h", ""))
		if i%50 == 0 {
			source.Value = nil
		}
		sources, letters = append(sources, source), append(letters, mt.Streams(source, "e"))
	}
	slices.Reverse(letters)
	mt.Add(t, r.Store, letters...)
	equal(t, "done", 250, r.end(r.start(resendAll(store.Target{To: target}))).Done)

	want, got := map[string][]any{}, map[string][]any{}
	for _, s := range sources {
		want[string(s.Key)] = append(want[string(s.Key)], int32(kafka.Hash(s.Key))%3, s.Value, s.Headers)
	}
	for _, s := range r.kafka.Read(target) {
		got[string(s.Key)] = append(got[string(s.Key)], s.Partition, s.Value, s.Headers)
	}
	equal(t, "records by key", want, got)
}

func TestRedriveTopicComesFirstAndTheSourceOnlyByName(t *testing.T) {
	t.Parallel()
	kafka := kafkatest.Embedded(t)
	for _, topic := range []string{"orders", "billing.redrive", "orders.retry", "dlq"} {
		kafka.Topic(topic, 4)
	}
	source := mt.Order(5, "k")
	source.Partition = 3
	withRedrive := func(topic string) record.Record {
		l := mt.Letter(source, "e", 0)
		l.RedriveTopic = topic
		return deadletter.ToRecord(l)
	}
	const retry = `resend: {to: "{topic}.retry"}`
	for name, test := range map[string]struct {
		settings      string
		letter        record.Record
		chosen        store.Target
		want, refusal string
	}{
		"redrive topic":               {settings: retry, letter: withRedrive("billing.redrive"), want: "billing.redrive redrive"},
		"workflow's target":           {settings: retry, letter: withRedrive(""), want: "orders.retry topic"},
		"chosen topic":                {letter: withRedrive("billing.redrive"), chosen: store.Target{To: "orders"}, want: "orders source"},
		"source in the workflow":      {settings: "resend: {to_source: true}", letter: mt.Streams(source, "e"), want: "orders source"},
		"no target":                   {letter: mt.Streams(source, "e"), refusal: "name a topic"},
		"header that names a source":  {letter: withRedrive("orders"), refusal: "name a topic"},
		"header with a placeholder":   {letter: withRedrive("{topic}"), refusal: "illegal"},
		"header that names Kafka's":   {letter: withRedrive("__consumer_offsets"), refusal: "reserved"},
		"unknown source":              {settings: retry, letter: source, refusal: "which topic it came from"},
		"the dead-letter topic":       {letter: source, chosen: store.Target{To: "dlq"}, refusal: "come straight back"},
		"a topic that does not exist": {letter: source, chosen: store.Target{To: "typo"}, refusal: "typo does not exist"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, kafka, nil, test.settings)
			mt.Add(t, r.Store, test.letter)
			if test.refusal != "" {
				_, err := r.Start(t.Context(), resendAll(test.chosen), "oncall")
				wantRefusal(t, err, test.refusal)
				return
			}
			target := mt.Must(r.DryRun(t.Context(), resendAll(test.chosen)))(t).Targets[0]
			equal(t, "target", test.want, target.Topic+" "+string(target.Route))
			r.end(r.start(resendAll(test.chosen)))
		})
	}
	redriven := kafka.Read("billing.redrive")[0]
	equal(t, "the redriven record", source, mt.Must(deadletter.FromRecord(redriven))(t).Record)
	back := kafka.Read("orders")
	equal(t, "partitions", []int32{3, 3, 3}, []int32{redriven.Partition, back[0].Partition, back[1].Partition})
	equal(t, "headers outside a redrive topic", []record.Headers{source.Headers, source.Headers}, []record.Headers{back[0].Headers, back[1].Headers})
}

func TestRefusedRecordHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), nil, "")
	target := r.kafka.Topic("small", 1, "max.message.bytes=2000")
	sources := []record.Record{mt.Order(0, "a"), mt.Order(1, "b"), mt.Order(2, "a"), mt.Order(3, "c"), mt.Order(4, "b"), mt.Order(5, "a")}
	sources[2].Value = make([]byte, 5000)
	mt.Must(rand.Read(sources[2].Value))(t)
	for _, source := range sources {
		mt.Add(t, r.Store, mt.Streams(source, "e"))
	}
	job := r.end(r.start(resendAll(store.Target{To: target})))
	equal(t, "sent", []string{`{"n":0}`, `{"n":1}`, `{"n":3}`, `{"n":4}`}, slices.Sorted(slices.Values(values(r.kafka.Read(target)))))
	equal(t, "states", map[letter.State]int64{letter.Resent: 4, letter.New: 2}, r.states())
	failures := mt.Must(r.Store.Failures(t.Context(), job.ID, 0, 9))(t)
	if job.Failed != 2 || !strings.Contains(failures[0].Failure, "TOO_LARGE") || !strings.Contains(failures[1].Failure, "overtake") {
		t.Errorf("%d failed: %+v", job.Failed, failures)
	}
}

// refuseWrites has the broker answer each write with the code, until that is set to 0.
func refuseWrites(kafka *kafkatest.Cluster, err *kerr.Error) *atomic.Int32 {
	code := new(atomic.Int32)
	code.Store(int32(err.Code))
	kafka.Fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		kafka.Fake.KeepControl()
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		for _, topic := range request.(*kmsg.ProduceRequest).Topics {
			answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
			for _, p := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: int16(code.Load())})
			}
			response.Topics = append(response.Topics, answer)
		}
		return response, nil, response.Topics[0].Partitions[0].ErrorCode != 0
	})
	return code
}

func TestOutageIsWaitedOutAndNothingIsResentMeanwhile(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Embedded(t), nil, "resend: {to: retry}")
	r.kafka.Topic("retry", 1)
	r.addOrders(5)
	code := refuseWrites(r.kafka, kerr.NotEnoughReplicas)
	id := r.start(resendAll(store.Target{}))
	r.await(id, "says that it waits", func(job store.Job) bool { return strings.HasPrefix(job.Note, "waiting") })
	equal(t, "states", map[letter.State]int64{letter.Scheduled: 5}, r.states())
	code.Store(0)
	job := r.end(id)
	equal(t, "the job", []any{store.Done, int64(5), "", 5}, []any{job.State, job.Done, job.Note, len(r.kafka.Read("retry"))})
}

func TestCancelWorksDuringAnOutage(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Embedded(t), nil, "resend: {to: retry}")
	r.kafka.Topic("retry", 1)
	r.addOrders(5)
	refuseWrites(r.kafka, kerr.NotEnoughReplicas)
	id := r.start(resendAll(store.Target{}))
	r.await(id, "says that it waits", func(job store.Job) bool { return strings.Contains(job.Note, "acknowledged") })
	mt.Check(t, r.Cancel(t.Context(), id, store.Cause{Actor: "support"}))
	if job := r.end(id); job.State != store.Cancelled || !strings.Contains(job.Note, "may have been written") {
		t.Errorf("got %+v", job)
	}
	equal(t, "states", map[letter.State]int64{letter.New: 5}, r.states())
}

func TestMissingPermissionFailsTheJobAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Embedded(t), nil, "resend: {to: retry}")
	r.kafka.Topic("retry", 1)
	r.addOrders(150)
	refuseWrites(r.kafka, kerr.TopicAuthorizationFailed)
	if job := r.end(r.start(resendAll(store.Target{}))); job.State != store.Failed || !strings.Contains(job.Note, "AUTHORIZATION") {
		t.Errorf("got %+v", job)
	}
	equal(t, "states", map[letter.State]int64{letter.New: 150}, r.states())
}

func TestRateLimitedJobCanBeCancelled(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Embedded(t), nil, "resend: {to: retry}")
	r.kafka.Topic("retry", 1)
	r.addOrders(20)
	spec := resendAll(store.Target{})
	spec.Rate = 0.01
	id := r.start(spec)
	r.await(id, "sends one", func(job store.Job) bool { return job.Done > 0 })
	mt.Check(t, r.Cancel(t.Context(), id, store.Cause{Actor: "support"}))
	equal(t, "the job", store.Cancelled, r.end(id).State)
	equal(t, "states", map[letter.State]int64{letter.New: 19, letter.Resent: 1}, r.states())
	equal(t, "sent", 1, len(r.kafka.Read("retry")))
}

func TestJobTakesOnlyWhatWasPreviewed(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Embedded(t), nil, "")
	spec := store.JobSpec{Work: store.Work{Action: store.Dismiss}, Reason: "test data"}
	_, err := r.Start(t.Context(), spec, "oncall")
	wantRefusal(t, err, "the filter is empty")
	spec.Filter.Since = "1h"
	ofNothing := mt.Must(r.DryRun(t.Context(), spec))(t)
	r.addOrders(3)
	_, err = r.Start(t.Context(), ofNothing.Confirm, "oncall")
	wantRefusal(t, err, "no letter matches")
	preview := mt.Must(r.DryRun(t.Context(), spec))(t)
	r.addOrders(2)
	job := r.end(r.start(preview.Confirm))
	equal(t, "dismissed", 3, job.Done)
	equal(t, "the job of a second confirmation", job.ID, r.start(preview.Confirm))
	preview.Confirm.DryRun = ""
	equal(t, "the job of one without the token", job.ID, r.start(preview.Confirm))
	spec.Filter = store.Filter{ID: []string{"1", "2", "3"}}
	_, err = r.Start(t.Context(), spec, "oncall")
	wantRefusal(t, err, "no matching letter is new")
	equal(t, "states", map[letter.State]int64{letter.New: 2, letter.Dismissed: 3}, r.states())
}

func TestLetterWithoutItsPayloadIsRefusedUntilFetched(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, kafkatest.Start(t), nil, ""), t.Context()
	topic, target := r.kafka.Topic("orders", 1), store.Target{To: r.kafka.Topic("retry", 1)}
	var ids []letter.ID
	for i := range 4 {
		source := mt.Order(i, fmt.Sprint("k", i))
		if source.Topic, source.Timestamp = topic, time.Now(); i < 3 {
			r.kafka.Write(source)
		}
		ids = append(ids, mt.Add(t, r.Store, mt.Streams(record.Record{Topic: topic, Offset: int64(i)}, "send failed"))...)
	}
	var first kadm.Offsets
	first.AddOffset(topic, 0, 1, -1)
	mt.Must(r.kafka.Admin.DeleteRecords(ctx, first))(t)

	_, err := r.Start(ctx, resendAll(target), "oncall")
	wantRefusal(t, err, "without its payload")
	wantRefusal(t, r.Edit(ctx, ids[1], triage.Edit{Value: &triage.Content{Null: true}, Reason: "x"}, "oncall"), "without its payload")
	wantRefusal(t, r.FetchOriginal(ctx, ids[0], "oncall"), "is gone")
	mt.Check(t, r.FetchOriginal(ctx, ids[1], "oncall"))
	detail := mt.Must(r.Detail(ctx, ids[1]))(t)
	equal(t, "the fetched letter", []any{true, true, `{"n":1}`, []byte(nil)}, []any{detail.NoPayload, detail.Fetched, string(detail.Original.Value), detail.Raw.Value})

	spec := resendAll(target)
	spec.FetchMissing = true
	equal(t, "not sent", 2, r.end(r.start(spec)).Failed)
	equal(t, "sent", []string{`{"n":1}`, `{"n":2}`}, values(r.kafka.Read(target.To)))
}

func TestEditsAndChangesLeaveTheOriginal(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Embedded(t), nil, `resend: {to: retry, changes: [
		{set_header: version, value: 1.10}, {remove_header: tenant}, {set_field: total.cents, cel: "value.n * 100"},
		{remove_field: debug}, {replace: key, cel: "key.upperAscii()"}]}`)
	r.kafka.Topic("retry", 1)
	broken := mt.Order(2, "b")
	broken.Value = []byte("{")
	ids := mt.Add(t, r.Store, mt.Streams(mt.Order(1, "a"), "e"), mt.Streams(broken, "e"))
	edit := triage.Edit{Value: &triage.Content{Text: new(`{"n":7,"debug":1,"id":12345678901234567890}`)}, Reason: "typo"}
	mt.Check(t, r.Edit(t.Context(), ids[0], edit, "oncall"))
	equal(t, "refused", 1, r.end(r.start(resendAll(store.Target{}))).Failed)

	sent := r.kafka.Read("retry")
	equal(t, "the value", []string{`{"n":7,"id":12345678901234567890,"total":{"cents":700}}`}, values(sent))
	equal(t, "the rest", []any{"A", record.NewHeaders(record.Text("version", "1.10"))}, []any{string(sent[0].Key), sent[0].Headers})
	equal(t, "the original", `{"n":1}`, string(mt.Must(r.Detail(t.Context(), ids[0]))(t).Original.Value))
}

func TestReplicas(t *testing.T) {
	mt.OnEachDatabase(t, map[string]func(*testing.T, mt.Opener){
		"a rule runs once, and stops at its limit": ruleStops,
		"a job passes on without repeats":          jobPassesOn,
	})
}

func ruleStops(t *testing.T, open mt.Opener) {
	kafka := kafkatest.Embedded(t)
	kafka.Topic("retry", 1)
	const settings = `resend: {to: retry}, rules: [
		{name: again, filter: {error: timeout}, action: resend, max_resends: 2},
		{name: later, filter: {error: later}, action: dismiss, delay: 1h},
		{name: noise, filter: {error: noise}, action: dismiss}]`
	r := newRig(t, kafka, open(), settings)
	newRig(t, kafka, open(), settings)
	failing := []record.Record{mt.Order(0, "a"), mt.Order(1, "b"), mt.Order(2, "c")}
	mt.Add(t, r.Store, mt.Streams(mt.Order(8, "x"), "later"))
	for round := range 3 {
		for _, source := range failing {
			mt.Add(t, r.Store, mt.Streams(source, "timeout"))
		}
		if round < 2 {
			failing = kafka.Await("retry", 3*round+3)[3*round:]
		}
	}
	// Rules run in the order of their names, so once this one has run twice, the others have had their turn.
	for round := range int64(2) {
		mt.Add(t, r.Store, mt.Streams(mt.Order(9, "x"), "noise"))
		kafkatest.Eventually(t, "the noise is dismissed", func() bool { return r.states()[letter.Dismissed] == round+1 && r.states()[letter.Scheduled] == 0 })
	}
	equal(t, "states", map[letter.State]int64{letter.FailedAgain: 6, letter.New: 4, letter.Dismissed: 2}, r.states())
	equal(t, "resends", 6, len(kafka.Read("retry")))
}

func jobPassesOn(t *testing.T, open mt.Opener) {
	kafka := kafkatest.Embedded(t)
	kafka.Topic("retry", 2)
	first := newRig(t, kafka, open(), "resend: {to: retry}")
	first.addOrders(200)
	spec := resendAll(store.Target{})
	spec.Rate = 200
	id := first.start(spec)
	first.await(id, "begins", func(job store.Job) bool { return job.Done > 0 })
	first.stop()
	newRig(t, kafka, open(), "resend: {to: retry}")
	equal(t, "done", 200, newRig(t, kafka, open(), "resend: {to: retry}").end(id).Done)
	equal(t, "sent", 200, len(kafka.Read("retry")))
}
