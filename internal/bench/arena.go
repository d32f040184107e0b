package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/devbroker"
)

const (
	partitions = 8
	valueBytes = 200
	// failing is the message type of records that are to be parked.
	failing = "failing"
)

var messageTypes = []string{"created", "paid", "shipped", "returned"}

// arena is a broker, and the running of trials against it.
type arena struct {
	broker *kfake.Cluster
	serial int
}

func inArena(run func(context.Context, *arena) error) error {
	broker, err := devbroker.Start()
	if err != nil {
		return err
	}
	defer broker.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	return run(ctx, &arena{broker: broker})
}

func (a *arena) name(prefix string) string {
	a.serial++
	return fmt.Sprint(prefix, a.serial)
}

// fill makes a topic of records that fail, each with its own key, and then of healthy ones.
func (a *arena) fill(ctx context.Context, parked, healthy int) (string, error) {
	topic := a.name("source")
	client, err := kgo.NewClient(kgo.SeedBrokers(a.broker.ListenAddrs()...), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return "", err
	}
	defer client.Close()
	if err := a.broker.CreateTopic(topic, partitions, nil); err != nil {
		return "", err
	}
	noise, written := make([]byte, 1<<20), kgo.AbortingFirstErrPromise(client)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	for i := range parked + healthy {
		key, messageType := fmt.Append(nil, "key-", i%10_000), messageTypes[i%len(messageTypes)]
		if i < parked {
			key, messageType = fmt.Append(nil, "parked-", i), failing
		}
		at := i * 211 % (len(noise) - valueBytes)
		client.Produce(ctx, &kgo.Record{
			Topic: topic, Key: key, Value: noise[at : at+valueBytes], Headers: []kgo.RecordHeader{{Key: "message-type", Value: []byte(messageType)}},
		}, written.Promise())
	}
	return topic, written.Err()
}

// run runs a trial in a new process, with new destinations, and checks that each record arrived once.
func (a *arena) run(ctx context.Context, t trial) (measured result, err error) {
	t.Brokers, t.App = a.broker.ListenAddrs(), a.name("app")
	for _, messageType := range messageTypes {
		if err := a.broker.CreateTopic(t.Source+"."+messageType, partitions, nil); err != nil {
			return measured, err
		}
	}
	if t.Outage > 0 {
		fault := a.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
		defer time.AfterFunc(t.Outage, fault.Remove).Stop()
	}
	described, err := json.Marshal(t)
	program, findErr := os.Executable()
	if err := errors.Join(err, findErr); err != nil {
		return measured, err
	}
	command := exec.CommandContext(ctx, program)
	command.Env, command.Stderr = append(os.Environ(), childVariable+"="+string(described)), os.Stderr
	output, err := command.Output()
	if err != nil {
		return measured, err
	}

	arrived := int64(0)
	for _, messageType := range messageTypes {
		for _, partition := range a.broker.PartitionInfos(t.Source + "." + messageType) {
			arrived += partition.HighWatermark
		}
		err = errors.Join(err, a.broker.DeleteTopic(t.Source+"."+messageType))
	}
	if arrived != int64(t.Records) {
		return measured, fmt.Errorf("%d of %d records arrived", arrived, t.Records)
	}
	return measured, errors.Join(err, json.Unmarshal(output, &measured))
}
