package triage

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

const (
	// batchSize is the most resends in flight, and so the most that a crash can repeat.
	batchSize = 100
	// maxRunning is how many jobs one replica runs at a time.
	maxRunning = 16
	// grace is how long a job that is stopping waits for what is in flight.
	grace = 5 * time.Second
	// topicPatience is how many ticks a job waits for a deleted target to be created again.
	topicPatience = 60
)

var errCancelled = errors.New("the job was cancelled")

func (s *Service) lookForJobs() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// dispatch claims the jobs that nobody is running.
func (s *Service) dispatch(ctx context.Context) {
	var runners sync.WaitGroup
	defer runners.Wait()
	running, ended := map[int64]context.CancelCauseFunc{}, make(chan int64)
	ticker := time.NewTicker(s.Tick)
	defer ticker.Stop()
	for {
		jobs, err := s.Store.ActiveJobs(ctx)
		for _, job := range jobs {
			cancelling := job.State == store.Cancelling
			if stop := running[job.ID]; stop != nil && cancelling {
				stop(errCancelled)
			}
			if running[job.ID] != nil || len(running) >= maxRunning && !cancelling {
				continue
			}
			lease, claimErr := s.Store.Claim(ctx, job.ID, s.LeaseTerm)
			if err = errors.Join(err, claimErr); lease == nil {
				continue
			}
			jobCtx, stop := context.WithCancelCause(ctx)
			running[job.ID] = stop
			runners.Go(func() {
				s.runJob(jobCtx, stop, lease)
				select {
				case ended <- job.ID:
				case <-ctx.Done():
				}
			})
		}
		if err != nil && ctx.Err() == nil {
			s.Logger.Warn("will try again", "task", "jobs", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case id := <-ended:
			delete(running, id)
		case <-s.wake:
		case <-ticker.C:
		}
	}
}

// runner is one job being run.
type runner struct {
	*planner
	lease *store.Lease
	// note is what the job's row says that it is waiting for.
	note string
	// unconfirmed is set while a record may have been written without an acknowledgement.
	unconfirmed bool
	// topicGoneAt is when a target was first found missing. It is zero once a batch has been sent.
	topicGoneAt time.Time
	// stop ends the context in which the job runs.
	stop context.CancelCauseFunc
}

// runJob works until the job ends or ctx does. The cause of ctx says whether to end the job or to leave it.
func (s *Service) runJob(ctx context.Context, stop context.CancelCauseFunc, lease *store.Lease) {
	r := &runner{planner: s.newPlanner(lease.Job.Work, &lease.Job), lease: lease, note: lease.Job.Note, stop: stop}
	// The lease is renewed until the last outcome is stored, which is after ctx has ended.
	held, letGo := context.WithCancel(context.WithoutCancel(ctx))
	var heartbeat sync.WaitGroup
	heartbeat.Go(func() {
		for pause(held, s.LeaseTerm/4) {
			if err := lease.Renew(held); errors.Is(err, store.ErrLeaseLost) {
				stop(err)
			}
		}
	})
	defer func() { letGo(); heartbeat.Wait(); stop(nil) }()

	if lease.Job.State == store.Cancelling {
		stop(errCancelled)
	}
	err := r.run(ctx)
	r.close()
	switch cause := context.Cause(ctx); {
	case err == nil:
		err = lease.Finish(held, store.Done, "")
	case handlers.ClassOf(err) == handlers.ClassFatal:
		err = lease.Finish(held, store.Failed, err.Error())
	case errors.Is(cause, errCancelled) && r.unconfirmed:
		err = lease.Finish(held, store.Cancelled, "Kafka had not answered, so the last batch may have been written all the same")
	case errors.Is(cause, errCancelled):
		err = lease.Finish(held, store.Cancelled, "")
	default:
		brief, cancel := context.WithTimeout(held, grace)
		defer cancel()
		err = lease.Release(brief)
	}
	if err != nil && !errors.Is(err, store.ErrLeaseLost) {
		s.Logger.Warn("the job will be resumed when its lease ends", "job", lease.Job.ID, "error", err)
	}
}

// run returns nil once every item has its outcome. It waits out any error that is not fatal.
func (r *runner) run(ctx context.Context) error {
	size := batchSize
	if r.work.Action != store.Resend {
		size = 2000
	}
	if r.work.Rate > 0 {
		size = min(size, max(1, int(r.work.Rate/10)))
	}
	next, backoff, restore := time.Now(), time.Duration(0), true
	for ctx.Err() == nil {
		items, err := r.lease.Pending(ctx, size)
		if err == nil && len(items) == 0 {
			if r.job.Rule != "" {
				pause(ctx, time.Until(next)) // Its rate must hold from this job to its next, too.
			}
			return nil
		}
		if err == nil && restore {
			err = r.restore(ctx)
		}
		if err == nil && pause(ctx, time.Until(next)) {
			if r.work.Rate > 0 {
				next = time.Now().Add(time.Duration(float64(len(items)) / r.work.Rate * float64(time.Second)))
			}
			err = r.step(ctx, items)
		}
		restore = err != nil
		if err == nil {
			backoff, r.topicGoneAt = 0, time.Time{}
			r.say(ctx, "")
			continue
		}
		err = r.limitWait(err)
		if handlers.ClassOf(err) == handlers.ClassFatal || errors.Is(err, store.ErrLeaseLost) || ctx.Err() != nil {
			return err
		}
		r.say(ctx, "waiting: "+err.Error())
		backoff = min(max(2*backoff, r.Tick/4), 15*r.Tick)
		pause(ctx, backoff)
	}
	return ctx.Err()
}

// limitWait makes the wait for a deleted topic fatal once it has lasted too long.
func (r *runner) limitWait(err error) error {
	if !errors.Is(err, errTopicGone) {
		return err
	}
	if r.topicGoneAt.IsZero() {
		r.topicGoneAt = time.Now()
	}
	if time.Since(r.topicGoneAt) < topicPatience*r.Tick {
		return err
	}
	return handlers.Fatal(errors.New(err.Error() + "; create it, and resend the letters that were not sent"))
}

// restore forgets whatever was learnt in a step that failed, and may not have been stored.
func (r *runner) restore(ctx context.Context) error {
	marks, err := r.lease.FailedKeys(ctx)
	clear(r.topics)
	clear(r.stuck)
	for _, mark := range marks {
		r.stuck[mark] = true
	}
	return err
}

func (r *runner) say(ctx context.Context, note string) {
	if note != r.note && r.lease.SetNote(ctx, note) == nil {
		r.note = note
	}
}

func (r *runner) step(ctx context.Context, items []store.Item) error {
	// The job may have been cancelled on another replica, and a tick is long enough for thousands of letters.
	job, err := r.Store.Job(ctx, r.job.ID)
	if err != nil {
		return err
	}
	if job.State == store.Cancelling {
		r.stop(errCancelled)
		return errCancelled
	}
	if r.work.Action == store.Resend {
		return r.resend(ctx, items)
	}
	outcomes := make([]store.Outcome, len(items))
	for i, item := range items {
		outcomes[i].Item = item
	}
	return r.settle(ctx, outcomes, 0)
}
