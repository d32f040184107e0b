package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// saramaLoop is the least that an at-least-once splitter can do on sarama. Each partition's goroutine
// sends its records on, and once a second waits for their acknowledgements and marks its offset.
func (c *contestant) saramaLoop(ctx context.Context) error {
	config := saramaConfig()
	config.Consumer.Offsets.Initial, config.Consumer.IsolationLevel = sarama.OffsetOldest, sarama.ReadCommitted
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Producer.RequiredAcks, config.Producer.Idempotent, config.Net.MaxOpenRequests = sarama.WaitForAll, true, 1
	config.Producer.Partitioner, config.Producer.Return.Successes = sarama.NewMurmur2Partitioner, true
	config.Producer.Flush.Frequency, config.ChannelBufferSize = 10*time.Millisecond, 4096
	producer, err := sarama.NewAsyncProducer([]string{c.Broker}, config)
	if err != nil {
		return err
	}
	defer producer.AsyncClose()
	s := c.Streams[0]
	group, err := sarama.NewConsumerGroup([]string{c.Broker}, s.Group, config)
	if err != nil {
		return err
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		for sent := range producer.Successes() {
			sent.Metadata.(*sync.WaitGroup).Done()
		}
	}()
	go func() {
		for refused := range producer.Errors() {
			fail(refused)
			refused.Msg.Metadata.(*sync.WaitGroup).Done()
		}
	}()
	for running.Err() == nil && err == nil {
		err = group.Consume(running, []string{s.Source}, saramaSplitter{running, producer, routes(s)})
	}
	if ctx.Err() == nil {
		err = errors.Join(err, context.Cause(running))
	}
	return errors.Join(err, group.Close())
}

// saramaConfig is what both contestants on sarama start from.
func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V4_0_0_0
	return config
}

type saramaSplitter struct {
	// running ends at the first failure, before that record counts as answered.
	running  context.Context
	producer sarama.AsyncProducer
	topics   map[string]string
}

func (saramaSplitter) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaSplitter) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (s saramaSplitter) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	var unanswered sync.WaitGroup
	var last *sarama.ConsumerMessage
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	for {
		select {
		case m, open := <-claim.Messages():
			if !open {
				return nil
			}
			output := &sarama.ProducerMessage{
				Key: sarama.ByteEncoder(m.Key), Value: sarama.ByteEncoder(m.Value), Timestamp: m.Timestamp,
				Headers: make([]sarama.RecordHeader, len(m.Headers)), Metadata: &unanswered,
			}
			for i, h := range m.Headers {
				output.Headers[i] = *h
				if string(h.Key) == typeHeader {
					output.Topic = s.topics[string(h.Value)]
				}
			}
			unanswered.Add(1)
			s.producer.Input() <- output
			last = m
		case <-ticker.C:
			unanswered.Wait()
			if last != nil && s.running.Err() == nil {
				session.MarkMessage(last, "")
				session.Commit()
			}
		}
	}
}
