package processor_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
)

func TestUnderExactlyOnceADeadLetterTopicMayComeBackWithFewerPartitions(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, dlq := c.Topic("in", 4), c.Topic("out", 1), c.Topic("app.main.dlq", 4)
	writeBad := func() {
		for partition := range int32(4) {
			for range 10 {
				c.Write(record.Record{Topic: in, Partition: partition, Value: []byte("bad")})
			}
		}
	}
	app := start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters, Delivery: processor.ExactlyOnce})
	writeBad()
	c.Await(dlq, 40)
	recreate(t, c, "app.main.dlq")
	writeBad()
	if letters := lettersIn(t, c.Await(dlq, 40)); len(letters) != 40 {
		t.Errorf("the new topic has %d letters", len(letters))
	}
	// Each wait is longer than the last, so a few of them mean seconds and many mean minutes.
	waits := 0
	for _, f := range app.failures.all() {
		if f.Stage == handlers.StageDeadLetter {
			waits++
		}
		if strings.Contains(f.Err.Error(), "cannot reach Kafka") {
			t.Errorf("the stream reported %v", f.Err)
		}
	}
	if waits > 12 {
		t.Errorf("the letters were waited for %d times", waits)
	}
}

func TestNoOffsetIsCommittedToARedriveTopicThatWasJustRecreated(t *testing.T) {
	t.Parallel()
	c := kafkatest.Start(t)
	in, out, redrive := c.Topic("in", 1), c.Topic("out", 1), c.Topic("app.main.redrive", 1)
	config := processor.Config{Policy: handlers.Policy{Redrive: &handlers.Redrive{}}, CommitInterval: time.Hour}
	app := start(t, c, pipe(t, in, out, nil), config)
	c.Write(records(redrive, 0, "old 1", "old 2")...)
	c.Await(out, 2)
	_ = app.Pause("main")
	recreate(t, c, "app.main.redrive")
	c.Write(records(redrive, 0, "new 1", "new 2", "new 3")...)
	_ = app.stop() // Its last commit may be refused.

	start(t, c, pipe(t, in, out, nil), config)
	expectValues(t, c.Await(out, 5), "old 1", "old 2", "new 1", "new 2", "new 3")
}

func TestTheLetterOfAWriteThatHadNoAnswerSaysThatItsOutputMayExist(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t)
	in, out := c.Topic("in", 1), c.Topic("out", 1)
	c.Write(records(in, 0, "one")...)
	c.Fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		return nil, errors.New("the connection is cut"), true
	})
	c.Set(out, "max.message.bytes", "10")
	start(t, c, pipe(t, in, out, nil), processor.Config{Policy: allLetters})
	c.AwaitCommit(groupOf(c), in, 0, 1)
	if letter := lettersIn(t, c.Read(groupOf(c)+".dlq"))[0]; !strings.Contains(letter.ErrorMessage, "the output may exist") {
		t.Errorf("the letter says: %s", letter.ErrorMessage)
	}
}
