package sarama

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/kafka/lease"
	"github.com/spillway-streams/spillway/record"
)

// refusalTries is enough to follow a leader that has moved. The engine waits out anything longer.
const refusalTries = 3

// producer writes the records of each Send as one idempotent batch, which a broker takes or refuses whole.
// An Abort replaces it.
type producer struct {
	client *client
	ctx    context.Context
	cancel context.CancelFunc
	pool   *pool

	// naming guards identity, which each new sequence starts with.
	naming   sync.Mutex
	identity *identity

	mu        sync.Mutex
	sequences map[kafka.Partition]*sequence
	// waiting has an entry for each broker that has a request in progress.
	waiting map[string][]*queuedBatch
}

// identity is a producer id.
type identity struct {
	id    int64
	epoch int16
}

// sequence numbers the batches for one partition. It is locked for the whole of a send.
type sequence struct {
	sync.Mutex
	identity *identity
	next     int32
}

func (c *client) Send(to kafka.Partition, records []*record.Record, done func(kafka.SendResult)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.producer == nil { // Now, so that an Abort that follows cannot miss it.
		c.producer = &producer{client: c, pool: c.newPool(), sequences: map[kafka.Partition]*sequence{}, waiting: map[string][]*queuedBatch{}}
		c.producer.ctx, c.producer.cancel = context.WithCancel(c.ctx)
		c.producer.pool.guard = c.guard
	}
	p := c.producer
	go func() {
		unsure, err := p.write(to, records)
		if err == nil {
			done(kafka.SendResult{Acknowledged: len(records), LastOffset: -1})
			return
		}
		err = c.explain(err, fmt.Sprintf("producing %d bytes to %s[%d]", records[0].Size(), to.Topic, to.Number))
		if unsure || (handlers.ClassOf(err) == handlers.ClassOutage && p.ctx.Err() != nil) {
			err = kafka.Unconfirmed(err)
		}
		done(kafka.SendResult{LastOffset: -1, Err: err})
	}()
}

// Flush has nothing to do: batches share a request when they wait for the one before.
func (*client) Flush() {}

// guard makes a connection write only while the member is sure to be in its group.
func (c *client) guard(socket net.Conn) net.Conn {
	return c.lease.Guard(socket, func() { c.lapsed.Do(func() { go c.group.member.Failed(lease.ErrLapsed) }) })
}

func (c *client) Abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.producer; p != nil {
		c.producer = nil
		p.cancel()
		p.pool.close()
	}
}

// write sends one batch until its result is known. unsure means that it may be in the log despite the error.
func (p *producer) write(to kafka.Partition, records []*record.Record) (unsure bool, err error) {
	if len(records) == 0 {
		return false, nil
	}
	s := slabs.Get().(*slab)
	defer s.release()
	if err := s.fill(records, p.client.config); err != nil {
		return false, err
	}
	seq := p.sequenceOf(to)
	seq.Lock()
	defer seq.Unlock()
	for tries := 1; ; tries++ {
		sent, err := p.attempt(seq, to, s, tries > 1)
		if err == nil || errors.Is(err, sarama.ErrDuplicateSequenceNumber) {
			seq.next = int32((int64(seq.next) + int64(len(records))) & math.MaxInt32)
			return false, nil
		}
		if isAny(err, sarama.ErrOutOfOrderSequenceNumber, sarama.ErrUnknownProducerID, sarama.ErrInvalidProducerEpoch, sarama.ErrInvalidProducerIDMapping, sarama.ErrProducerFenced) {
			p.retire(seq) // The broker has lost count, as when the topic was recreated.
		} else if sent && !refusedWhole(err) {
			unsure = true
		}
		// While the result is unknown, only the same batch under the same number can settle it.
		// That is over once its partition is gone.
		gone := !sent && errors.Is(err, sarama.ErrUnknownTopicOrPartition)
		again := handlers.ClassOf(p.client.explain(err, "")) == handlers.ClassOutage && (tries < refusalTries || (unsure && !gone))
		if !again || errors.Is(err, kafka.ErrStale) || !pause(p.ctx, tries) {
			if unsure {
				p.retire(seq) // Under this number, the broker could take the next batch for a repeat, and drop it.
			}
			return unsure, err
		}
	}
}

// refusedWhole reports whether a broker gives this error only before it has appended the batch.
func refusedWhole(err error) bool {
	code, answered := errors.AsType[*kerr.Error](err)
	if !answered {
		return false
	}
	switch code {
	case kerr.NotEnoughReplicas, kerr.UnknownTopicOrPartition, kerr.LeaderNotAvailable, kerr.CorruptMessage, kerr.ThrottlingQuotaExceeded:
		return true
	}
	return !code.Retriable && code != kerr.UnknownServerError
}

// attempt reports whether any of the batch may have reached the broker.
func (p *producer) attempt(seq *sequence, to kafka.Partition, s *slab, fresh bool) (sent bool, err error) {
	found, err := p.client.leaderOf(p.ctx, to, fresh)
	if err != nil {
		return false, err
	}
	if seq.identity == nil {
		if seq.identity, err = p.identify(); err != nil {
			return false, err
		}
	}
	s.batch.ProducerID, s.batch.ProducerEpoch, s.batch.FirstSequence = seq.identity.id, seq.identity.epoch, seq.next
	return p.post(found.address, &queuedBatch{to: to, slab: s})
}

func (p *producer) sequenceOf(to kafka.Partition) *sequence {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sequences[to] == nil {
		p.sequences[to] = &sequence{}
	}
	return p.sequences[to]
}

// retire starts a sequence again under a producer id that it has never used. Other partitions keep theirs.
func (p *producer) retire(seq *sequence) {
	p.naming.Lock()
	defer p.naming.Unlock()
	if p.identity == seq.identity {
		p.identity = nil
	}
	seq.identity, seq.next = nil, 0
}

func (p *producer) identify() (*identity, error) {
	p.naming.Lock()
	defer p.naming.Unlock()
	if p.identity != nil {
		return p.identity, nil
	}
	c := p.client
	ctx, cancel := context.WithTimeout(p.ctx, lookUpTimeout)
	defer cancel()
	err := c.anyBroker(ctx, func(address string) error {
		response, err := ask(ctx, c.pool, address, 0, (*sarama.Broker).InitProducerID, &sarama.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
		if err != nil {
			return err
		}
		if response.Err == sarama.ErrNoError {
			p.identity = &identity{response.ProducerID, response.ProducerEpoch}
		}
		return codeOf(response.Err)
	})
	return p.identity, err
}
