package runner

import (
	"errors"
	"fmt"

	"github.com/spillway-streams/spillway/internal/core"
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
	s.mu.Lock()
	if x := s.session; x != nil {
		defer s.mu.Unlock()
		if !x.core.Unhalt() {
			x.end(ending{})
		}
		x.poke()
		return nil
	}
	s.mu.Unlock()
	return s.startAgain()
}

func (s *Stream) startAgain() error {
	signal(s.restart)
	return s.app.revive(s)
}

// Skip dead-letters a record that is failing, and has the stream go on.
func (s *Stream) Skip(partition int32, offset int64) error {
	if err := s.CanSkip(); err != nil {
		return err
	}
	s.mu.Lock()
	if x := s.session; x != nil {
		defer s.mu.Unlock()
		defer x.poke()
		if x.ending != nil {
			return errors.New("the stream is stopping; try again once its state has changed")
		}
		return x.core.Skip(partition, offset)
	}
	err := core.SkipFailed(s.Plan.Core.Skips, s.failure, partition, offset)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.startAgain()
}

// CanSkip says why the stream can skip nothing, if that is so.
func (s *Stream) CanSkip() error {
	if s.Plan.Core.Policy.DeadLetters == nil {
		return fmt.Errorf("stream %q has no Policy.DeadLetters, so a skipped record would be lost", s.Name())
	}
	return nil
}
