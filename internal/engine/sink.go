package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/record"
)

// sinkLane is the queue for one ToSink node, and the batch that its writer is building.
type sinkLane struct {
	queue
	node   *graph.Node
	writer outlet[graph.SinkWriter]
	// calling is set while a job has the writer, since startedAt.
	calling   bool
	startedAt time.Time

	// batch has the outputs that the writer has accepted. Their charge is in resting, and not their tasks'.
	batch          []*output
	bytes, resting int
	// flushAt is when the batch is old enough. It outlasts a failed flush.
	flushAt time.Time
	// closing is set once the batch takes no more. It is flushed when the letters through lastLetter are stored.
	closing    bool
	lastLetter uint64

	// spoiled is set if the writer holds outputs that are not in batch, and must be replaced.
	spoiled bool
	// recheck is set if a task has stopped or gone since the batch was last searched for its outputs.
	recheck bool
	// flushFailed makes an outage last until a flush succeeds, though adding may work all along.
	flushFailed bool
}

func newSinkLane(node *graph.Node, env handlers.SinkEnv) *sinkLane {
	s := &sinkLane{node: node}
	s.writer.name = fmt.Sprintf("the sink of node %q", node.Name)
	s.writer.open = func(ctx context.Context) (graph.SinkWriter, error) {
		return node.Sink.Open(ctx, graph.SinkEnv{App: env.App, Stream: env.Stream, Group: env.Group, Logger: env.Logger})
	}
	return s
}

func (s *sinkLane) full(records, bytes int) bool {
	return records >= s.node.Sink.MaxRecords || bytes >= s.node.Sink.MaxBytes
}

func (c *Core) stepSink(s *sinkLane) {
	if s.calling {
		c.watch(&s.queue, s.startedAt, func(err error) *handlers.Failure { return c.describeSink(s, err) })
		return
	}
	if s.busy > 0 {
		return
	}
	if c.unswept {
		return // A task has stopped in this very step. Its outputs must go first.
	}
	if s.unsound() {
		c.abandonBatch(s)
		return
	}
	// A batch never ends between two outputs of one record.
	whole := len(s.batch) > 0 && (len(s.outputs) == 0 || s.outputs[0].entry != s.batch[len(s.batch)-1].entry)
	if whole && !s.closing && c.batchIsDue(s) {
		s.closing, s.lastLetter = true, c.letters.serial
	}
	call := &sinkCall{ctx: c.life, now: c.cfg.Now, lane: s, reset: s.spoiled, err: errExited}
	switch {
	case s.closing && c.storedThrough(s.lastLetter):
		call.flush = true
	case !s.closing && len(s.outputs) > 0 && c.reached(s.dueAt()):
		call.outputs = c.nextAdds(s)
	default:
		return
	}
	s.busy, s.calling, s.startedAt, s.spoiled = len(call.outputs), true, c.now, false
	c.wake(c.now.Add(stallAfter))
	c.start(call)
}

func (c *Core) batchIsDue(s *sinkLane) bool {
	if s.full(len(s.batch), s.bytes) || c.restingBytes() >= c.cfg.BufferBytes/2 || c.reached(s.flushAt) {
		return true
	}
	nothingToAdd := len(s.outputs) == 0 || c.now.Before(s.dueAt())
	if nothingToAdd && c.txn != nil && c.starved() {
		return true
	}
	return nothingToAdd && slices.ContainsFunc(c.tasks, func(t *task) bool { return t.draining && t.working > 0 })
}

func (c *Core) nextAdds(s *sinkLane) []*output {
	n, bytes := 1, s.bytes+s.outputs[0].bytes
	for ; n < len(s.outputs) && !c.now.Before(s.outputs[n].trouble.dueAt()); n++ {
		if s.full(len(s.batch)+n, bytes) && s.outputs[n].entry != s.outputs[n-1].entry {
			break
		}
		bytes += s.outputs[n].bytes
	}
	return slices.Clone(s.outputs[:n])
}

// unsound reports whether the batch must not be flushed: its writer is spoiled, or it holds outputs
// of a task that has stopped or gone.
func (s *sinkLane) unsound() bool {
	if s.recheck {
		s.recheck = false
		s.spoiled = s.spoiled || slices.ContainsFunc(s.batch, func(o *output) bool { return !o.entry.wanted() })
	}
	return s.spoiled && len(s.batch) > 0
}

// abandonBatch puts the batch back in the queue, to be added to a new writer.
func (c *Core) abandonBatch(s *sinkLane) {
	s.replace(append(s.takeBatch(), s.outputs...))
	s.spoiled, c.unswept = true, true
}

// takeBatch empties the batch, and charges its outputs to their tasks again.
func (s *sinkLane) takeBatch() []*output {
	batch := s.batch
	for _, o := range batch {
		o.entry.task.outBytes += o.charge
	}
	s.batch, s.bytes, s.resting, s.closing = nil, 0, 0, false
	return batch
}

func (c *Core) describeSink(s *sinkLane, err error) *handlers.Failure {
	f := c.incident(handlers.StageWrite, err)
	f.Node, f.Destination = s.node.Name, s.node.Name
	return f
}

// sinkCall is the job that adds outputs to a writer, or flushes it.
type sinkCall struct {
	ctx          context.Context
	now          func() time.Time
	lane         *sinkLane
	reset, flush bool
	outputs      []*output

	opened bool
	added  int
	err    error
}

func (j *sinkCall) run() {
	if j.reset {
		_ = j.lane.writer.reset() // The writer is being dropped with its batch, however that goes.
	}
	j.err = j.lane.writer.use(j.ctx, func(w graph.SinkWriter) error {
		if j.opened = true; j.flush {
			return w.Flush(j.ctx)
		}
		// A job is watched as one call, so a long run of slow but healthy calls is cut short.
		for deadline := j.now().Add(stallAfter / 10); j.added == 0 || (j.added < len(j.outputs) && j.now().Before(deadline)); {
			o := j.outputs[j.added]
			e := o.entry
			at := record.Origin{Topic: e.task.partition.Topic, Partition: e.task.partition.Number, Offset: e.offset}
			if err := w.Add(j.ctx, o.Item, graph.Position{Origin: at, TopicID: e.topicID()}); err != nil {
				return err
			}
			j.added++
		}
		return nil
	})
}

func (j *sinkCall) finish(c *Core) {
	s := j.lane
	s.busy, s.calling = 0, false
	switch {
	case j.err != nil && (j.flush || !j.opened):
		c.sinkFailed(s, j.err)
	case j.flush:
		for _, o := range s.takeBatch() {
			c.confirm(o)
		}
		s.recovered()
		s.flushAt, s.flushFailed = time.Time{}, false
	default:
		c.added(s, j.added, j.err)
	}
}

func (c *Core) added(s *sinkLane, count int, err error) {
	for _, o := range s.outputs[:count] {
		s.batch = append(s.batch, o)
		s.bytes, s.resting = s.bytes+o.bytes, s.resting+o.charge
		o.entry.task.outBytes -= o.charge
	}
	s.shift(count)
	if count > 0 && s.flushAt.IsZero() {
		s.flushAt = c.now.Add(s.node.Sink.MaxAge)
	}
	if count > 0 && !s.flushFailed {
		s.recovered()
	}
	if err == nil {
		return
	}
	// A writer that panicked may have half of the record in its batch.
	s.spoiled = s.spoiled || errors.Is(err, handlers.ErrPanic)
	first := s.outputs[0]
	if c.sweep(&s.queue); len(s.outputs) > 0 && s.outputs[0] == first {
		if f := c.refused(&s.queue, err); f != nil {
			c.blame(&s.queue, 1, f)
		}
	}
}

// sinkFailed deals with an error in opening or flushing, for which no record can be blamed.
func (c *Core) sinkFailed(s *sinkLane, err error) {
	c.abandonBatch(s)
	f := c.describeSink(s, err)
	if errors.Is(err, handlers.ErrPanic) {
		setClass(f, handlers.ClassFatal)
	}
	if c.judge.classify(f); f.Class == handlers.ClassUnknown {
		setClass(f, handlers.ClassOutage)
	}
	v := c.judge.presume(f, &s.outage, !s.flushFailed)
	if v == nil && f.Class == handlers.ClassOutage {
		v = c.overdue(f)
	}
	if s.flushFailed = true; v != nil && v.waits {
		s.cause, s.due = f, c.now.Add(v.decision.Delay())
		c.report(nil, v)
		return
	}
	c.report(nil, &verdict{failure: f, decision: handlers.Fail()})
	for _, o := range s.outputs {
		c.stopAt(o.entry)
	}
	c.failStream(f)
}
