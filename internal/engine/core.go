// Package engine decides everything about one stream's records, and knows no Kafka client.
//
// One goroutine feeds it assignments, records and results, and calls Step for the effects to carry
// out. No method blocks, starts a goroutine or reads a clock but Config.Now; Open and Close, which
// call the user's sinks, are the exceptions. Callbacks, handlers and sinks run in Jobs, which the
// caller runs wherever it likes. So production, processortest and the simulation all drive the same code.
//
// It must never offer an offset for commit while an earlier record lacks its outcome.
package engine

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/internal/observe/counters"
	"github.com/spillway-streams/spillway/internal/observe/tracing"
	"github.com/spillway-streams/spillway/record"
)

// Config describes one stream. Every default has been filled in.
type Config struct {
	Graph  *graph.Stream
	Env    handlers.SinkEnv
	Policy handlers.Policy
	// HaltPartition makes a Fail decision stop only the record's partition.
	HaltPartition bool
	// ExactlyOnce writes outputs and Kafka letters in transactions, with the offsets.
	// One is open for CommitInterval, and at most for TransactionTimeout. LookUp, which is called
	// from Jobs, finds the topics of letters.
	ExactlyOnce                        bool
	CommitInterval, TransactionTimeout time.Duration
	LookUp                             func(ctx context.Context, topic string) kafka.Topic
	// Concurrency, if above 1, is how many records may be attempted at once.
	Concurrency int
	// Hash, modulo the number of partitions, is the partition of a key. Nil means kafka.Hash.
	Hash func(key []byte) uint32

	// TypeOf gives a record's message type if it is set, and otherwise the header named TypeHeader does.
	TypeHeader string
	TypeOf     func(record.Record) string
	// BufferBytes limits the memory that records take, parked ones aside.
	BufferBytes int

	// TopicIDs has the id of each topic that the stream reads.
	TopicIDs map[string]string
	// ParkingPartitions and ParkingLimit are the parking topic's partition count and max.message.bytes.
	ParkingPartitions int32
	ParkingLimit      int
	ParkingTopicID    string
	// Skips are the records to dead-letter unseen, each with its last failure if that is known.
	// The core adds and removes entries, and the map outlives it.
	Skips map[record.Origin]*handlers.Failure
	// Tolerance applies Policy.Tolerance.
	Tolerance *Tolerance

	Tally *counters.Stream
	// Tracer is nil if there is none.
	Tracer *tracing.Tracer
	// Sample is told how long some of the attempts took. Like Now, it is called from Jobs too.
	Sample func(counters.Labels, time.Duration)
	Now    func() time.Time
	Seed   uint64
}

// Effects is what the caller must do after a Step.
type Effects struct {
	// Jobs are each run once, and then given to Finish.
	Jobs []*Job
	// Abort says to give up the windows in flight, before any of Windows is sent.
	// They hold outputs of a partition that is now another member's, and must not overtake that member's.
	Abort bool
	// Windows are each sent, and answered with Sent.
	Windows []*Window
	// Rollback says to abort any transaction that is open, and is answered with RolledBack.
	Rollback bool
	// Commit ends the transaction, and is answered with Committed or CommitFailed.
	Commit *Checkpoint
	// Lookups are topics to ask the cluster about, each answered with Resolved.
	Lookups []string
	// Resume and then Pause are applied to fetching.
	Resume, Pause []kafka.Partition
	// Rewind says to call Rewinds.
	Rewind bool
	// Fetch says whether there is room for more records.
	Fetch bool
	// Events are for observers and logs.
	Events []Event
	// Wake is when to call Step again if nothing happens before. Zero means never.
	Wake time.Time
}

// Event is a failure and what was done about it. Waiting is reported as a Retry.
type Event struct {
	Failure  *handlers.Failure
	Decision handlers.Decision
}

// Core is the state of one stream, from joining its group to leaving it.
type Core struct {
	cfg Config
	// root is the context of callbacks, and ends when the app stops.
	// life is that of sinks and late handlers, and lasts through the drain.
	root, life context.Context
	end        context.CancelFunc
	rand       *rand.Rand
	now        time.Time
	effects    Effects
	judge      *judge
	nodes      []*graph.Node

	tasks  []*task
	byName map[kafka.Partition]*task
	arena  arena
	// arrivals numbers the entries.
	arrivals uint64

	destinations map[string]*destination
	// unresolved lists the destinations that want a lookup or are not ready.
	unresolved []*destination
	// lanes lists those that have outputs.
	lanes   []*lane
	sinks   []*sinkLane
	letters postbox
	rulings []*ruling
	// txn is nil but under ExactlyOnce.
	txn *transaction
	// unswept is set when some queue may hold outputs that are no longer wanted.
	unswept bool
	tidyAt  time.Time

	// fullSince is when there last ceased to be room for more records. It is zero while there is room.
	fullSince time.Time
	// parkedBytes includes the room that running jobs may use.
	parkedBytes int
	// probe is the one record that may be in progress while tolerance is exceeded. After
	// probeUntil it gives way, so that one long retry cannot keep the stream paused.
	probe      *entry
	probeUntil time.Time
	// probeTurn is the task that is asked first, so that probes come from each in turn.
	probeTurn int

	// running counts the jobs of pools. poolTurn is the task that was last asked for one.
	running, poolTurn int

	paused   bool
	failure  *handlers.Failure
	progress []counters.Progress
	// changed has the cells with counts that are not published yet.
	changed []*counters.Counts
}

// New returns a core with no partitions. When ctx ends, so do the contexts of callbacks.
func New(ctx context.Context, cfg Config) *Core {
	c := &Core{
		cfg: cfg, root: ctx, rand: rand.New(rand.NewPCG(cfg.Seed, 0)),
		byName: map[kafka.Partition]*task{}, destinations: map[string]*destination{},
	}
	if cfg.Hash == nil {
		c.cfg.Hash = kafka.Hash
	}
	if cfg.ExactlyOnce {
		c.txn = &transaction{limit: math.MaxInt32 / 2, letterLanes: map[kafka.Partition]*lane{}}
		c.letters.stager = &stager{lookUp: cfg.LookUp}
		c.cfg.Env.Producer = c.letters.stager
	}
	c.life, c.end = context.WithCancel(context.WithoutCancel(ctx))
	c.judge, c.nodes = newJudge(ctx, &c.cfg), cfg.Graph.Nodes("")
	for _, node := range cfg.Graph.Nodes(graph.ToSink) {
		c.sinks = append(c.sinks, newSinkLane(node, cfg.Env))
	}
	return c
}

// Open opens the sinks that are not open yet. After an error it may be called again.
func (c *Core) Open(ctx context.Context) error {
	if err := c.letters.open(ctx, &c.cfg); err != nil {
		return err
	}
	for _, s := range c.sinks {
		if err := s.writer.use(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

// Close cancels every Job, and closes each sink once its last call has returned.
// It may be called from any goroutine, after the last Step.
func (c *Core) Close() error {
	c.end()
	errs := []error{c.letters.writer.close()}
	for _, s := range c.sinks {
		errs = append(errs, s.writer.close())
	}
	return errors.Join(errs...)
}

// Step moves everything on as far as it can, and returns what to do next.
func (c *Core) Step() Effects {
	c.now = c.cfg.Now()
	for _, t := range c.tasks {
		c.harvest(t)
	}
	c.giveUpWaits()
	c.sweepAll()
	c.stepDestinations()
	if c.txn != nil {
		c.stepTransaction()
	}
	c.stepLanes()
	c.stepLetters()
	for _, s := range c.sinks {
		c.stepSink(s)
	}
	c.holdTasks()
	for i, first, spare := 0, c.probeTurn, c.spareBudget(); i < len(c.tasks); i++ {
		c.stepTask(c.tasks[(first+i)%len(c.tasks)], spare)
	}
	c.stepPools()
	c.stepFlow()
	c.tidy()
	c.publish()
	if c.unswept {
		c.wake(c.now)
	}
	effects := c.effects
	c.effects = Effects{}
	return effects
}

// wake asks for a Step no later than at.
func (c *Core) wake(at time.Time) {
	if c.effects.Wake.IsZero() || at.Before(c.effects.Wake) {
		c.effects.Wake = at
	}
}

// reached reports whether the time has come, and if not, asks for a Step when it does.
func (c *Core) reached(at time.Time) bool {
	if c.now.Before(at) {
		c.wake(at)
		return false
	}
	return true
}

// tidy frees what an idle stream, or one that routes to ever new names, would otherwise keep.
func (c *Core) tidy() {
	const interval = 30 * time.Second
	if c.now.Before(c.tidyAt) {
		return
	}
	c.tidyAt = c.now.Add(interval)
	c.arena.shrink()
	c.tidyDestinations()
}
