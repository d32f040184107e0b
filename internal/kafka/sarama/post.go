package sarama

import (
	"fmt"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/internal/kafka"
)

// maxRequestBytes is where a request stops taking more batches.
const maxRequestBytes = 8 << 20

// queuedBatch is a batch on its way to a broker.
type queuedBatch struct {
	to   kafka.Partition
	slab *slab
	// sent and err are the result, once done is closed.
	done chan struct{}
	sent bool
	err  error
}

// post sends a batch, in one request with any others that are waiting for the same broker.
func (p *producer) post(address string, one *queuedBatch) (sent bool, err error) {
	one.done = make(chan struct{})
	p.mu.Lock()
	waiting, busy := p.waiting[address]
	p.waiting[address] = append(waiting, one)
	p.mu.Unlock()
	if !busy {
		go func() {
			for batches := p.next(address); len(batches) > 0; batches = p.next(address) {
				p.request(address, batches)
			}
		}()
	}
	<-one.done
	return one.sent, one.err
}

// next takes the batches for one request. With none, the broker is idle again.
func (p *producer) next(address string) []*queuedBatch {
	p.mu.Lock()
	defer p.mu.Unlock()
	waiting, count := p.waiting[address], 0
	for bytes := 0; count < len(waiting); count++ {
		bytes += waiting[count].slab.bytes
		if count > 0 && bytes > min(maxRequestBytes, int(sarama.MaxRequestSize)) {
			break
		}
	}
	p.waiting[address] = waiting[count:]
	if count == 0 {
		delete(p.waiting, address)
	}
	return waiting[:count]
}

func (p *producer) request(address string, batches []*queuedBatch) {
	timeout := p.client.config.Producer.Timeout
	// Not version 9, for which sarama sizes each batch twice more.
	request := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: millis(timeout)}
	for _, one := range batches {
		request.AddBatch(one.to.Topic, one.to.Number, &one.slab.batch)
	}
	var response *sarama.ProduceResponse
	c, _, err := p.pool.take(p.ctx, address)
	sent := err == nil
	if sent {
		err = p.pool.use(p.ctx, c, timeout, func() (err error) {
			response, err = c.broker.Produce(request)
			return err
		})
	}
	for _, one := range batches {
		one.sent, one.err = sent, err
		if err == nil {
			one.err = resultOf(response.GetBlock(one.to.Topic, one.to.Number))
		}
		close(one.done)
	}
}

func resultOf(block *sarama.ProduceResponseBlock) error {
	if block == nil {
		return fmt.Errorf("producing: %w", sarama.ErrIncompleteResponse)
	}
	return codeOf(block.Err)
}
