package processor_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/saramaclient"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

const childVariable = "SPILLWAY_TEST_CHILD"

// child is an app in a process of its own, which a test can kill.
type child struct {
	Brokers []string
	App, In string
	Out     []string
	// With Parking, a value that starts with "flaky" fails its first attempts in each process.
	Parking             bool
	Sarama, ExactlyOnce bool
}

func runAsChild() {
	var c child
	if json.Unmarshal([]byte(os.Getenv(childVariable)), &c) != nil {
		return
	}
	var calls counter
	b := topology.New()
	source := checked(b, "main", c.In, func(_ context.Context, r textRecord) error {
		if strings.HasPrefix(r.Value, "flaky") && calls.add(r.Value) <= 2 {
			return errBad
		}
		return nil
	})
	for _, out := range c.Out {
		source.To("to-"+out, out, text, text)
	}
	config := processor.Config{AppID: c.App, Brokers: c.Brokers, InstanceID: "only", CommitInterval: 20 * time.Millisecond}
	if c.Sarama {
		config.Client = saramaclient.New(quickSarama())
	} else {
		config.FranzOptions = quickGroup()
	}
	if c.ExactlyOnce {
		config.Delivery = processor.ExactlyOnce
	}
	if c.Parking {
		config.Policy = handlers.Policy{Inner: handlers.Retry(150 * time.Millisecond), Parking: &handlers.Parking{}}
	}
	topo, buildErr := b.Build()
	app, err := processor.New(topo, config)
	if err == nil {
		err = app.Run(context.Background())
	}
	fmt.Fprintln(os.Stderr, errors.Join(buildErr, err))
	os.Exit(1)
}

// spawn starts the child, and returns the function that ends it with SIGKILL.
func (c child) spawn(t *testing.T) (kill func()) {
	t.Helper()
	c.Sarama, c.ExactlyOnce = onSarama(t), underExactlyOnce(t)
	described, _ := json.Marshal(c)
	var log logBuffer
	command := exec.Command(os.Args[0])
	command.Env, command.Stderr = append(os.Environ(), childVariable+"="+string(described)), &log
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() {
		_ = command.Process.Kill() // It may be dead already.
		_ = command.Wait()
	}
	t.Cleanup(func() {
		if kill(); t.Failed() {
			t.Logf("the child's log:\n%.5000s", log.String())
		}
	})
	return kill
}

func TestAKillWithAnAcknowledgementWithheldLosesNothing(t *testing.T) {
	t.Parallel()
	c := kafkatest.Embedded(t, kfake.NumBrokers(2))
	in, a, b := c.Topic("in", 1), c.Topic("a", 1), c.Topic("b", 1)
	if err := errors.Join(c.Fake.MoveTopicPartition(a, 0, 0), c.Fake.MoveTopicPartition(b, 0, 1)); err != nil {
		t.Fatal(err)
	}
	app := child{Brokers: c.Brokers, App: c.Name("app"), In: in, Out: []string{a, b}}
	c.Write(records(in, 0, numbers(4)...)...)
	kill := app.spawn(t)
	c.AwaitCommit(groupOf(c), in, 0, 4)

	read, end := withhold(c, b)
	c.Write(records(in, 0, numbers(10)[4:]...)...)
	<-read
	c.Await(a, 10)
	kill()
	if got := c.Committed(groupOf(c), in, 0); got != 4 {
		t.Fatalf("committed %d, and B has not acknowledged offset 4", got)
	}

	end()
	app.spawn(t)
	c.AwaitCommit(groupOf(c), in, 0, 10)
	for _, topic := range app.Out {
		if got := values(c.Read(topic)); !slices.Equal(lastOfEach(got), numbers(10)) {
			t.Errorf("%s holds %v", topic, got)
		}
	}
}

func TestKillsUnderLoadLoseNothingAndKeysEndOnTheirNewestValue(t *testing.T) {
	t.Parallel()
	modes := []bool{false, true}
	if onSarama(t) {
		modes = modes[:1]
	}
	for _, parking := range modes {
		t.Run(fmt.Sprint("parking=", parking), func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Start(t)
			in, out := c.Topic("in", 2), c.Topic("out", 3)
			app := child{Brokers: c.Brokers, App: c.Name("app"), In: in, Out: []string{out}, Parking: parking}
			const rounds, each = 4, 2000
			wanted, newest := map[string]bool{}, map[string]string{}
			for round := range rounds {
				var input []record.Record
				for i := round * each; i < (round+1)*each; i++ {
					key, value := fmt.Sprint(i%50), fmt.Sprint(i)
					if parking && i%997 == 500 {
						value = "flaky" + value
					}
					input = append(input, record.Record{Topic: in, Partition: int32(i % 2), Key: []byte(key), Value: []byte(value)})
					wanted[value], newest[key] = true, value
				}
				c.Write(input...)
				kill := app.spawn(t)
				eventually(t, "the app is at work", func() bool { return c.Committed(groupOf(c), in, 0) > int64(round*each/2) })
				kill()
			}

			app.spawn(t)
			c.AwaitCommit(groupOf(c), in, 0, rounds*each/2)
			c.AwaitCommit(groupOf(c), in, 1, rounds*each/2)
			if parking || underExactlyOnce(t) {
				// The offset of a transaction can show a moment before its records do.
				eventually(t, "nothing is parked or uncommitted", func() bool {
					return len(lastOfEach(values(c.Read(out)))) == len(wanted) && (!parking || len(storedEnvelopes(c)) == 0)
				})
			}
			if count := len(c.Read(out)); underExactlyOnce(t) && count != len(wanted) {
				t.Errorf("%d records have %d outputs", len(wanted), count)
			}
			last := map[string]string{}
			for _, r := range c.Read(out) {
				last[string(r.Key)] = string(r.Value)
				delete(wanted, string(r.Value))
			}
			if len(wanted) > 0 || fmt.Sprint(last) != fmt.Sprint(newest) {
				t.Errorf("%d records were lost, and keys end on\n%v\nnot\n%v", len(wanted), last, newest)
			}
		})
	}
}
