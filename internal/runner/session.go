package runner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// ending is why a session ends. The zero value is a stop or a restart that was asked for.
type ending struct {
	failure *handlers.Failure
	// rejoin is why the stream must start again. With stale, its offsets mean nothing any more.
	rejoin *handlers.Failure
	stale  bool
	// err is what went wrong in ending it.
	err error
}

// session is one membership of the group, with one client and one core.
//
// Stream.mu guards the core and the fields below it. Whoever has a result gives it to the core
// under that lock and pokes the loop, which alone calls Step and the observers of its events.
type session struct {
	stream *Stream
	client kafka.Client
	// transactor is the client, under ExactlyOnce.
	transactor   kafka.Transactor
	layout       layout
	subscription kafka.Subscription

	// ctx ends when the session begins to end, and held once its partitions are given up.
	ctx, held       context.Context
	cancel, release context.CancelFunc
	workers         sync.WaitGroup

	poked, stepped, fetch chan struct{}
	// handing is held by whoever is giving up partitions, and committing from a checkpoint to its result.
	handing, committing chan struct{}

	core   *engine.Core
	ending *ending
	closed bool
	// panicked is set once the core has panicked. It is not stepped again.
	panicked bool
	joined   bool
	// mayFetch and mustRewind are the core's last word to the poller, which stopPoll interrupts.
	mayFetch, mustRewind bool
	stopPoll             context.CancelFunc
	// troubles has the outages that the core does not see, by activity.
	troubles     [activities]*handlers.Failure
	cancelCommit context.CancelFunc
}

type activity int

const (
	joining activity = iota
	restoring
	committing
	rollingBack
	watching
	activities
)

func (s *Stream) runSession(ctx context.Context) ending {
	s.mu.Lock()
	s.restartGranted()
	s.mu.Unlock()
	s.Monitor.Set(Starting, nil)
	client, err := s.Plan.Dial()
	if err != nil {
		return s.failedToStart(err)
	}
	x := &session{
		stream: s, client: client,
		poked: make(chan struct{}, 1), stepped: make(chan struct{}, 1), fetch: make(chan struct{}, 1),
		handing: make(chan struct{}, 1), committing: make(chan struct{}, 1),
	}
	x.ctx, x.cancel = context.WithCancel(ctx)
	x.held, x.release = context.WithCancel(context.Background())
	defer x.cancel()
	if err := x.open(ctx); err != nil {
		x.release()
		_ = x.close(time.Now(), false) // Nothing was written, and err says more.
		if ctx.Err() != nil {
			return ending{}
		}
		return s.failedToStart(err)
	}
	return x.run(ctx)
}

func (s *Stream) failedToStart(err error) ending {
	// No record has been read yet, so the text cannot quote one.
	f := s.Incident(handlers.ClassFatal, errinfo.Plain(err))
	s.Monitor.Report(f, handlers.Fail())
	return ending{failure: f}
}

// open checks the topics, opens the sinks and joins the group. It waits out outages.
func (x *session) open(ctx context.Context) error {
	s := x.stream
	waiting := func(f *handlers.Failure) { s.Monitor.Set(Waiting, f) }
	err := s.persist(ctx, waiting, func(tries int) (err error) {
		// Short at first, so that a silent broker is reported soon.
		ctx, cancel := context.WithTimeout(ctx, time.Duration(min(tries, 6))*5*time.Second)
		defer cancel()
		x.layout, err = s.survey(ctx, x.client)
		return err
	})
	if err != nil {
		return err
	}

	cfg, lent := s.Plan.Core, &lentProducer{client: x.client}
	run := x.transact(&cfg, lent)
	cfg.Env.Producer, cfg.Seed, cfg.TopicIDs = lent, rand.Uint64(), map[string]string{}
	cfg.ParkingPartitions, cfg.ParkingLimit, cfg.ParkingTopicID = x.layout.parking.Partitions, x.layout.parkingLimit, x.layout.parking.ID
	for _, topic := range x.layout.topics() {
		cfg.TopicIDs[topic.Name] = topic.ID
	}
	x.core = engine.New(ctx, cfg)
	err = s.persist(ctx, waiting, func(int) error {
		if err := await(ctx, func() error { return x.core.Open(ctx) }); err != nil {
			return errinfo.Plain(err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	x.subscription = kafka.Subscription{
		Group: cfg.Env.Group, Topics: slices.DeleteFunc([]kafka.Topic{x.layout.source, x.layout.redrive}, func(t kafka.Topic) bool { return t.Name == "" }),
		Parking: x.layout.parking.Name, ParkingLimit: x.layout.parkingLimit, Run: run,
	}
	return x.client.Join(x.subscription, x)
}

func (x *session) run(app context.Context) ending {
	s := x.stream
	x.with(func() {
		s.restartGranted()
		if s.session, s.failure = x, nil; s.paused {
			x.core.Pause()
		}
	})
	looped := make(chan struct{})
	go func() {
		defer close(looped)
		x.loop()
	}()
	x.workers.Go(x.poll)
	if x.transactor == nil {
		x.workers.Go(x.commitRegularly)
	} else {
		x.workers.Go(x.renewRegularly)
	}
	x.workers.Go(x.watch)

	<-x.ctx.Done()
	began := time.Now()
	err := x.drain(app, began)
	var end ending
	x.with(func() {
		x.closed, s.session, end = true, nil, *x.ending
		if f := x.core.Failure(); f != nil && (end.failure == nil || end.failure.Record.Topic != "") {
			end.failure = f // The drain may have found an earlier record that fails.
		}
		s.failure = end.failure
	})
	x.release()
	<-looped
	end.err = errors.Join(err, x.close(began, end.failure != nil))
	x.workers.Wait()
	return end
}

// drain gives up every partition, and says what it could not confirm.
func (x *session) drain(app context.Context, began time.Time) error {
	a := x.stream.app
	h := handover{drainBy: began.Add(a.share(drainedBy)), commitBy: began.Add(a.share(committedBy))}
	x.with(func() {
		x.end(ending{})
		if h.partitions, h.stale = x.core.Partitions(), x.ending.stale; x.ending.failure != nil && app.Err() == nil {
			h.patience = h.drainBy // Nobody is waiting for this stream, so earlier records may sit out their retries.
		}
	})
	defer context.AfterFunc(app, func() { x.with(func() { x.core.Drain(h.partitions, time.Time{}) }) })()

	x.handing <- struct{}{} // A revoke in progress gives way, since x.ctx has ended.
	unconfirmed, err := x.handOver(context.Background(), h)
	if err != nil {
		err = fmt.Errorf("stream %q could not make its last commit, so records since the one before will repeat: %w: %w", x.stream.Name(), handlers.ErrUnconfirmed, err)
	}
	if unconfirmed > 0 {
		err = errors.Join(fmt.Errorf("stream %q stopped with %d outputs, letters or callbacks in progress; their records are not committed, and will repeat: %w",
			x.stream.Name(), unconfirmed, handlers.ErrUnconfirmed), err)
	}
	return err
}

// close ends the client and the sinks. A stream that has failed gives up even a static member's place.
func (x *session) close(began time.Time, failed bool) error {
	ctx, cancel := context.WithDeadline(context.Background(), began.Add(x.stream.app.share(closedBy)))
	defer cancel()
	var sinks error
	var closing sync.WaitGroup
	if x.core != nil {
		closing.Go(func() { sinks = await(ctx, x.core.Close) })
	}
	leaving, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	x.client.Close(leaving, failed)
	if closing.Wait(); sinks != nil {
		return fmt.Errorf("stream %q could not close its sinks: %w", x.stream.Name(), sinks)
	}
	return nil
}

// with runs change under the lock, unless the session is over, and then wakes the loop.
func (x *session) with(change func()) {
	x.stream.mu.Lock()
	defer x.stream.mu.Unlock()
	if !x.closed {
		defer x.poke()
		defer x.survive()
		change()
	}
}

// survive is deferred, under the lock, around each call into the core. After a panic there, the core's
// state cannot be trusted: the stream fails, and commits nothing more.
func (x *session) survive() {
	if value := recover(); value != nil {
		x.crashed(value)
	}
}

func (x *session) crashed(value any) {
	if x.panicked {
		return
	}
	x.panicked = true
	x.stream.Plan.Core.Env.Logger.Error("Spillway panicked; please report this", "stack", string(debug.Stack()))
	err := fmt.Errorf("%w in Spillway itself, which stopped the stream at its last commit: %v", handlers.ErrPanic, value)
	x.end(ending{failure: x.stream.Incident(handlers.ClassFatal, err)})
	x.ending.stale = true
}

func (x *session) poke() { signal(x.poked) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// end begins to end the session. The caller holds the lock.
func (x *session) end(why ending) {
	if x.ending == nil {
		x.ending = &why
		x.cancel()
	} else if x.ending.failure == nil {
		x.ending.failure = why.failure
	}
}

// trouble deals with the result of one of the session's own activities.
func (x *session) trouble(during activity, err error) {
	if err == nil {
		x.with(func() { x.troubles[during] = nil })
		return
	}
	f, decision := x.stream.Incident(handlers.ClassOf(err), err), handlers.Retry(0)
	var change func()
	switch {
	case f.Class == handlers.ClassFatal || f.Class == handlers.ClassBadRecord:
		f.Class, f.Retriable, decision = handlers.ClassFatal, false, handlers.Fail()
		change = func() { x.end(ending{failure: f}) }
	case errors.Is(err, kafka.ErrStale) || errors.Is(err, kafka.ErrRejoin):
		f.Class = handlers.ClassFenced
		change = func() {
			x.end(ending{rejoin: f})
			x.ending.stale = x.ending.stale || errors.Is(err, kafka.ErrStale)
			if errors.Is(err, kafka.ErrRecreated) {
				clear(x.stream.Plan.Core.Skips)
			}
		}
	case errors.Is(err, kafka.ErrRebalancing):
		f.Class, change = handlers.ClassFenced, func() {}
	case errors.Is(err, kafka.ErrTruncated):
		decision, change = handlers.Continue(), func() {}
	default:
		f.Class, change = handlers.ClassOutage, func() { x.troubles[during] = f }
	}
	x.stream.Monitor.Report(f, decision)
	x.with(change)
}
