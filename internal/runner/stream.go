package runner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// Reset is what to do about a committed offset that is out of range.
type Reset int

// The choices.
const (
	NoReset Reset = iota
	ResetToStart
	ResetToEnd
)

// Plan is one stream's settings, with every default filled in.
type Plan struct {
	// Core lacks what only the cluster can say, and Env.Producer.
	Core          engine.Config
	Dial          func() (kafka.Client, error)
	Topics        []handlers.TopicSpec
	StartAtEnd    bool
	Reset         Reset
	RestartOnFail bool
}

// Stream is a stream's life across its sessions. A session is one membership of the group.
type Stream struct {
	Plan    Plan
	Monitor *Monitor
	app     *App
	// runID tells this stream from its replicas.
	runID string
	// restart holds an operator's request for a new session, until one begins.
	restart chan struct{}
	// ended holds the stream's result, and is nil while the stream is running.
	ended atomic.Pointer[error]

	// mu guards the rest, and the session's core with its Skips.
	mu      sync.Mutex
	session *session
	paused  bool
	// failure is what ended the last session, until the next begins.
	failure *handlers.Failure
}

func newStream(a *App, plan Plan) *Stream {
	s := &Stream{Plan: plan, app: a, runID: fmt.Sprintf("%016x", rand.Uint64()), restart: make(chan struct{}, 1)}
	s.Monitor = newMonitor(&a.options, &s.Plan.Core)
	return s
}

// Name returns the stream's name.
func (s *Stream) Name() string { return s.Plan.Core.Graph.Name }

// Incident returns a failure that concerns no record.
func (s *Stream) Incident(class handlers.Class, err error) *handlers.Failure {
	now := s.Plan.Core.Now()
	return &handlers.Failure{
		App: s.Plan.Core.Env.App, Group: s.Plan.Core.Env.Group, Stream: s.Name(), Stage: handlers.StageRuntime, Err: err, Class: class,
		Retriable: class != handlers.ClassFatal, Attempt: 1, FirstFailure: now, Time: now,
	}
}

// RestartDelay returns the wait before a stream starts again, when so many sessions in a row have ended early.
func RestartDelay(count int) time.Duration { return backoff(time.Second, time.Minute, count) }

func backoff(first, longest time.Duration, count int) time.Duration {
	delay := min(first<<min(count-1, 16), longest)
	return delay - rand.N(delay/4)
}

// run runs sessions until the app stops or the stream fails for good, and reports which.
func (s *Stream) run(ctx context.Context) (failed bool) {
	for early := 1; ; early++ {
		commits := &s.Plan.Core.Tally.Commits
		began, before := time.Now(), commits.Load()
		end := s.runSession(ctx)
		// A stream that makes progress between rejoins is in no loop, and need not wait ever longer.
		if time.Since(began) > 2*time.Minute || (end.failure == nil && commits.Load() > before) {
			early = 1
		}
		s.mu.Lock()
		s.failure = end.failure
		s.mu.Unlock()
		if ctx.Err() == nil && (end.failure == nil || s.Plan.RestartOnFail) {
			s.rest(ctx, end, early)
			if ctx.Err() == nil {
				continue // The next session does again whatever this one left unconfirmed.
			}
		}
		if s.conclude(ctx, end) {
			return end.failure != nil
		}
	}
}

// rest waits between two sessions.
func (s *Stream) rest(ctx context.Context, end ending, early int) {
	var delay time.Duration
	if end.failure != nil {
		delay = RestartDelay(early)
		s.Monitor.Set(Failed, end.failure)
		s.app.flush(s.app.share(100 - stoppedBy))
	} else if end.rejoin != nil {
		delay = backoff(100*time.Millisecond, 30*time.Second, early)
		s.Monitor.Set(Waiting, end.rejoin)
	}
	select {
	case <-time.After(delay):
	case <-s.restart:
	case <-ctx.Done():
	}
}

// conclude ends the stream, unless an operator asked for a restart while its session was ending.
func (s *Stream) conclude(ctx context.Context, end ending) (ended bool) {
	state, result := Stopped, end.err
	if end.failure != nil {
		state, result = Failed, errors.Join(end.failure, end.err)
	}
	// It ends before observers hear of it, so that they can restart it; but in one step with the state.
	s.Monitor.setAfter(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if ended = !s.restartGranted() || ctx.Err() != nil; ended {
			s.ended.Store(&result)
		}
	}, state, end.failure)
	return ended
}

// result returns the stream's part of Run's error. It takes no lock, which a stuck stream might hold.
func (s *Stream) result() error {
	if result := s.ended.Load(); result != nil {
		return *result
	}
	return errinfo.Plain(fmt.Errorf("stream %q did not stop in time, and will repeat all since its last commit: %w", s.Name(), handlers.ErrUnconfirmed))
}
