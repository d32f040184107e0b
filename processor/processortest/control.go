package processortest

import (
	"errors"

	"github.com/spillway-streams/spillway/internal/engine"
)

// Pause does what App.Pause does.
func (d *Driver) Pause(stream string) {
	d.t.Helper()
	s := d.stream(stream)
	if s.paused = true; s.core != nil {
		s.core.Pause()
	}
	d.settle()
}

// Resume does what App.Resume does.
func (d *Driver) Resume(stream string) {
	d.t.Helper()
	s := d.stream(stream)
	if s.paused = false; s.core != nil {
		s.core.Resume()
	}
	d.settle()
}

// Restart does what App.Restart does.
func (d *Driver) Restart(stream string) {
	d.t.Helper()
	if d.stopped {
		d.t.Fatal("processortest: the app has stopped")
	}
	if s := d.stream(stream); s.core == nil || !s.core.Unhalt() {
		s.finish()
		s.Plan.Core.Tolerance.Reset()
		s.start()
	}
	d.settle()
}

// Skip does what App.Skip does.
func (d *Driver) Skip(stream string, partition int32, offset int64) error {
	d.t.Helper()
	s := d.stream(stream)
	err := s.CanSkip()
	switch {
	case err != nil:
	case d.stopped:
		err = errors.New("the app is not running")
	case s.core != nil:
		err = s.core.Skip(partition, offset)
	default:
		if err = engine.SkipFailed(s.Plan.Core.Skips, s.failure, partition, offset); err == nil {
			s.start()
		}
	}
	d.settle()
	return err
}
