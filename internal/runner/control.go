package runner

import (
	"fmt"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/engine"
)

// SetPaused pauses or resumes the stream. A pause outlasts restarts.
func (s *Stream) SetPaused(paused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paused = paused; s.session == nil {
		return
	}
	if paused {
		s.session.core.Pause()
	} else {
		s.session.core.Resume()
	}
	s.session.poke()
}

// Restart has halted partitions try again. If there are none, it starts the stream anew from its last commit.
func (s *Stream) Restart() error {
	return s.command(func(x *session) error {
		if !x.core.Unhalt() {
			s.Plan.Core.Tolerance.Reset()
			x.end(ending{})
		}
		return nil
	}, func(*handlers.Failure) error {
		s.Plan.Core.Tolerance.Reset()
		return nil
	})
}

// Skip dead-letters a record that is failing, and has the stream go on.
func (s *Stream) Skip(partition int32, offset int64) error {
	if err := s.CanSkip(); err != nil {
		return err
	}
	return s.command(
		func(x *session) error { return x.core.Skip(partition, offset) },
		func(f *handlers.Failure) error { return engine.SkipFailed(s.Plan.Core.Skips, f, partition, offset) })
}

// command calls live if a session is running. Otherwise, if one is ending or none has begun, it
// calls stopped with the failure, if any, and then has the stream start again.
func (s *Stream) command(live func(*session) error, stopped func(*handlers.Failure) error) error {
	s.mu.Lock()
	x, failure := s.session, s.failure
	if x != nil && x.ctx.Err() == nil {
		defer s.mu.Unlock()
		defer x.poke()
		return live(x)
	} else if x != nil {
		failure = x.core.Failure()
	}
	err := stopped(failure)
	if err == nil {
		signal(s.restart)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.app.revive(s)
}

// restartGranted forgets a request to restart, and reports whether there was one. The caller holds mu.
func (s *Stream) restartGranted() bool {
	select {
	case <-s.restart:
		return true
	default:
		return false
	}
}

// CanSkip says why the stream can skip nothing, if that is so.
func (s *Stream) CanSkip() error {
	if s.Plan.Core.Policy.DeadLetters == nil {
		return fmt.Errorf("stream %q has no Policy.DeadLetters, so a skipped record would be lost", s.Name())
	}
	return nil
}
