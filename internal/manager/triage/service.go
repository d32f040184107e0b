// Package triage does what operators and rules ask: previews, jobs, edits and retention. The API and
// the web pages are both built on it.
//
// It must never call a letter resent before Kafka has acknowledged it, send a record that it does not
// have, or send to a source topic that nobody chose.
package triage

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/spillway-streams/spillway/internal/manager/cluster"
	"github.com/spillway-streams/spillway/internal/manager/config"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

// Config is what a Service works with. Only Decoder, Tick and LeaseTerm may be zero.
type Config struct {
	Store     *store.Store
	Kafka     cluster.Config
	Workflows config.Workflows
	Decoder   payload.Decoder
	Logger    *slog.Logger
	Meter     metric.Meter
	// Tick is the time between looks for jobs, and between runs of the rules. Zero means 1 s.
	Tick time.Duration
	// LeaseTerm is how long a job waits for a runner that has died. Zero means 10 s.
	LeaseTerm time.Duration
}

// Service is one replica's triage.
type Service struct {
	Config
	// wake cuts short the wait for the next look for jobs.
	wake             chan struct{}
	settled, expired metric.Int64Counter
}

// New returns a service, which runs no job until Run.
func New(c Config) (*Service, error) {
	if c.Tick == 0 {
		c.Tick = time.Second
	}
	if c.LeaseTerm == 0 {
		c.LeaseTerm = 10 * time.Second
	}
	s := &Service{Config: c, wake: make(chan struct{}, 1)}
	var errs [4]error
	s.settled, errs[0] = c.Meter.Int64Counter("spillway.manager.job.letters", metric.WithUnit("{letter}"),
		metric.WithDescription("Letters that this replica's jobs have dealt with."))
	s.expired, errs[1] = c.Meter.Int64Counter("spillway.manager.expired", metric.WithUnit("{letter}"),
		metric.WithDescription("Finished letters that retention has removed."))
	_, errs[2] = c.Meter.Int64ObservableGauge("spillway.manager.letters", metric.WithUnit("{letter}"),
		metric.WithDescription("Stored letters."), metric.WithInt64Callback(s.observeLetters))
	_, errs[3] = c.Meter.Int64ObservableGauge("spillway.manager.jobs.active", metric.WithUnit("{job}"),
		metric.WithDescription("Jobs that have yet to finish."), metric.WithInt64Callback(func(ctx context.Context, o metric.Int64Observer) error {
			jobs, err := s.Store.ActiveJobs(ctx)
			if err == nil {
				o.Observe(int64(len(jobs)))
			}
			return err
		}))
	// A series that is born at 1 escapes an alert on its increase.
	for _, action := range []store.Action{store.Resend, store.Dismiss, store.Handle, store.Reopen} {
		s.count(context.Background(), action, 0, 0)
	}
	return s, errors.Join(errs[:]...)
}

func (s *Service) count(ctx context.Context, action store.Action, done, failed int) {
	for outcome, n := range map[string]int{"done": done, "failed": failed} {
		s.settled.Add(ctx, int64(n), metric.WithAttributes(attribute.String("spillway.action", string(action)), attribute.String("spillway.outcome", outcome)))
	}
}

// Run runs jobs, rules, retention and the search index until ctx ends. A job that is under way is left for the next runner.
func (s *Service) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { s.dispatch(ctx) })
	loops.Go(func() { s.repeat(ctx, "rules", s.Tick, s.runRules) })
	loops.Go(func() { s.repeat(ctx, "retention", 60*s.Tick, s.expire) })
	loops.Go(func() { s.keepIndexed(ctx) })
	loops.Wait()
}

// repeat rests after each step for ten times as long as it took, so that slow searches cannot take the machine.
func (s *Service) repeat(ctx context.Context, what string, every time.Duration, step func(context.Context) error) {
	for {
		start := time.Now()
		if err := step(ctx); err != nil && ctx.Err() == nil {
			s.Logger.Warn("will try again", "task", what, "error", err)
		}
		if !pause(ctx, max(every, min(10*time.Since(start), 5*time.Minute))) {
			return
		}
	}
}

// keepIndexed does not rest as repeat does: the further the index falls behind, the slower searches are.
func (s *Service) keepIndexed(ctx context.Context) {
	for more := true; more; more = pause(ctx, s.Tick) {
		if err := s.Store.SearchIndex().Update(ctx); err != nil && ctx.Err() == nil {
			s.Logger.Warn("will try again", "task", "search index", "error", err)
		}
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, length time.Duration) bool {
	timer := time.NewTimer(length)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return ctx.Err() == nil
	}
}

func (s *Service) expire(ctx context.Context) error {
	var errs []error
	for _, w := range s.Workflows {
		if w.Retention > 0 {
			n, err := s.Store.Expire(ctx, w.Name, w.Retention)
			s.expired.Add(ctx, int64(n), metric.WithAttributes(attribute.String("spillway.workflow", w.Name)))
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (s *Service) observeLetters(ctx context.Context, o metric.Int64Observer) error {
	totals, err := s.Store.Totals(ctx)
	if err != nil {
		return err
	}
	counts := map[store.Total]int64{}
	for _, w := range s.Workflows {
		for _, state := range letter.States() {
			counts[store.Total{Workflow: w.Name, State: state}] = 0
		}
	}
	for _, t := range totals {
		counts[store.Total{Workflow: t.Workflow, State: t.State}] = t.Count
	}
	for t, n := range counts {
		o.Observe(n, metric.WithAttributes(attribute.String("spillway.workflow", t.Workflow), attribute.String("spillway.letter.state", string(t.State))))
	}
	return nil
}
