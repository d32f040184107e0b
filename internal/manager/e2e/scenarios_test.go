package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager/api"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// runApp runs a Spillway app on the topic orders that dead-letters what handle refuses, and reads its redrive topic.
func runApp(t *testing.T, kafka *kafkatest.Cluster, name string, handle func(offset int64) error) {
	b := topology.New()
	topology.Source(b, "orders", serde.Bytes(), serde.Bytes()).Foreach("handle", func(_ context.Context, r topology.Record[[]byte, []byte]) error {
		return handle(r.Origin.Offset)
	})
	app := mt.Must(processor.New(mt.Must(b.Build())(t), processor.Config{
		AppID: name, Brokers: kafka.Brokers, Logger: slog.New(slog.DiscardHandler),
		Policy: handlers.Policy{Inner: handlers.DeadLetter(), DeadLetters: deadletter.Topic(deadletter.TopicConfig{}), Redrive: &handlers.Redrive{}},
	}))(t)
	var running sync.WaitGroup
	running.Go(func() {
		if err := app.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

// withholdAck has the broker take n records for a topic, and hold the next write until release.
// The flag is set when that write has come.
func withholdAck(t *testing.T, kafka *kafkatest.Cluster, topic string, n int32, release <-chan struct{}) *atomic.Bool {
	id := mt.Must(kafka.Admin.ListTopics(t.Context(), topic))(t)[topic].ID
	var come atomic.Bool
	var taken atomic.Int32
	kafka.Fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		kafka.Fake.KeepControl()
		var batch kmsg.RecordBatch
		first := request.(*kmsg.ProduceRequest).Topics[0]
		if (first.TopicID == id || first.Topic == topic) && batch.ReadFrom(first.Partitions[0].Records) == nil && taken.Add(batch.NumRecords) > n {
			come.Store(true)
			kafka.Fake.SleepControl(func() { <-release })
		}
		return nil, nil, false
	})
	return &come
}

func TestResendSurvivesAKillAndReachesOnlyItsGroup(t *testing.T) {
	t.Parallel()
	kafka := kafkatest.Embedded(t)
	kafka.Topic("orders", 1)
	var orders []record.Record
	for i := range 1000 {
		orders = append(orders, mt.Order(i, fmt.Sprint("customer-", i%250)))
	}
	kafka.Write(orders...)
	var fixed atomic.Bool
	var audited atomic.Int64
	runApp(t, kafka, "audit", func(int64) error { audited.Add(1); return nil })
	runApp(t, kafka, "billing", func(offset int64) error {
		switch {
		case offset%5 >= 2:
			return fmt.Errorf("order %d has no price", offset)
		case !fixed.Load() || offset < 25 && offset%5 == 0:
			return errors.New("timeout after " + fmt.Sprint(offset) + "ms")
		}
		return nil
	})
	const dlq, redrive = "billing.orders.dlq", "billing.orders.redrive"
	args := []string{"--brokers", kafka.Brokers[0], "--dlq", dlq, "--data", t.TempDir()}
	c := spawn(t, args...)
	c.await("", 1000)
	groups := decode[store.Summary](t, c.dlq("groups", "--json")).Groups
	equal(t, "causes", []any{2, int64(600), int64(400)}, []any{len(groups), groups[0].Count, groups[1].Count})

	preview := decode[triage.Preview](t, c.dlq("resend", "--error", "timeout", "--dry-run", "--json"))
	equal(t, "the dry run", []triage.Destination{{Topic: redrive, Route: triage.RouteRedrive, Count: 400}}, preview.Targets)
	equal(t, "what it changed", []int{1000, 0, 0}, []int{c.count("state=new"), len(kafka.Read(redrive)), len(get[api.EventList](c, "/audit").Events)})

	fixed.Store(true)
	killed := make(chan struct{})
	release := sync.OnceFunc(func() { close(killed) })
	defer release()
	halfway := withholdAck(t, kafka, redrive, 200, killed)
	c.dlq("resend", "--error", "timeout", "--reason", "the gateway is back", "--yes", "--detach")
	kafkatest.Eventually(t, "half are sent", halfway.Load)
	equal(t, "letters with an acknowledgement", 200, c.count("state=resent&state=failed_again"))
	equal(t, "letters without", 200, c.count("state=scheduled"))
	c.stop()
	release()
	kafka.Await(redrive, 300) // The batch in flight was written, and the manager never heard.

	c = spawn(t, args...)
	contains(t, c.dlq("jobs", "1"), "done: 400 of 400 resent")
	copies := map[int64]int{}
	for _, r := range kafka.Read(redrive) {
		source := mt.Must(deadletter.FromRecord(r))(t).Record
		copies[source.Offset]++
		equal(t, "a resend", content(orders[source.Offset]), content(source))
	}
	equal(t, "records resent, and with the repeats of one batch", []int{400, 500}, []int{len(copies), len(kafka.Read(redrive))})

	kafka.AwaitCommit("billing.orders", redrive, 0, 500)
	for _, old := range c.await("state=failed_again", 5) {
		again := c.detail(old.Next)
		equal(t, "the new letter", []any{old.ID, old.Origin, 1, letter.New}, []any{again.Previous, again.Origin, again.Resends, again.State})
		contains(t, c.dlq("show", old.ID.String()), "oncall (local)", "the gateway is back", "became letter "+old.Next.String())
	}
	equal(t, "states", map[letter.State]int64{letter.New: 605, letter.Resent: 395, letter.FailedAgain: 5}, get[store.Summary](c, "/groups").States)
	kafka.AwaitCommit("audit.orders", "orders", 0, 1000)
	equal(t, "records that the other group saw", []int{1000, 1000}, []int{int(audited.Load()), len(kafka.Read("orders"))})
}

func TestResendOutlivesTheDeadLetterTopic(t *testing.T) {
	t.Parallel()
	kafka := kafkatest.Start(t)
	dlq, retry := kafka.Topic("dlq", 1), kafka.Topic("retry", 1)
	source := record.Record{
		Topic: "orders", Key: []byte{}, Value: []byte("\x00\xff\r\n"),
		Headers: record.NewHeaders(record.Text("h", "1"), record.Header{Key: "h"}, record.Text("h", "")),
	}
	kafka.Write(into(dlq, mt.Streams(source, "e"))...)
	c := serve(t, kafka, "workflows: {name: shop, topics: "+dlq+", resend: {to: "+retry+"}}")
	id := c.await("", 1)[0].ID

	mt.Must(kafka.Admin.DeleteTopic(t.Context(), dlq))(t)
	kafkatest.Eventually(t, "the topic is missed", func() bool {
		return strings.Contains(c.expect(http.StatusOK, "GET", "/", "").body, "does not exist")
	})
	c.dlq("resend", id.String(), "-m", "fixed", "-y")
	equal(t, "the resend", content(source), content(kafka.Read(retry)[0]))

	// Offset 0 of a new topic of the same name is another letter.
	kafka.Write(into(kafka.Topic("dlq", 1), mt.Streams(mt.Order(1, "k"), "e"))...)
	c.await("", 2)
	// So it is if the manager never sees the topic missing.
	mt.Must(kafka.Admin.DeleteTopic(t.Context(), dlq))(t)
	kafka.Write(into(kafka.Topic("dlq", 1), timeouts(3)...)...)
	c.await("", 5)
}

func TestLetterWithoutPayloadIsShownAsSuchAndRefused(t *testing.T) {
	t.Parallel()
	kafka := kafkatest.Start(t)
	dlq, retry, source := kafka.Topic("dlq", 1), kafka.Topic("retry", 1), mt.Order(0, "k")
	source.Topic = kafka.Topic("orders", 1)
	kafka.Write(source)
	kafka.Write(into(dlq, mt.Streams(record.Record{Topic: source.Topic}, "send failed"))...)
	c := serve(t, kafka, "workflows: {name: shop, topics: "+dlq+", resend: {to: "+retry+"}}")
	equal(t, "no payload", true, c.await("", 1)[0].NoPayload)
	contains(t, c.dlq("show", "1"), "came without its payload")
	contains(t, c.expect(http.StatusOK, "GET", "/letters/1", "").body, "came without its payload")
	contains(t, c.expect(http.StatusConflict, "POST", "/api/v1/letters/1/resend", `{"reason":"try"}`).body, "tombstone")
	equal(t, "sent", 0, len(kafka.Read(retry)))

	c.expect(http.StatusNoContent, "POST", "/api/v1/letters/1/fetch", "")
	c.expect(http.StatusAccepted, "POST", "/api/v1/letters/1/resend", `{"reason":"try"}`)
	equal(t, "the resend", content(source), content(kafka.Await(retry, 1)[0]))
}
