//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway-streams/spillway/internal/dev/chaos/app"
	"github.com/spillway-streams/spillway/internal/dev/chaos/check"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

const (
	memberCount      = 3
	sourcePartitions = 6
	outputPartitions = 2
	clock            = "15:04:05.000"
	// stuckAfter is how long the apps may commit nothing once all faults are over.
	stuckAfter = 90 * time.Second
)

// trial is one mode's part of a run, on topics of its own.
type trial struct {
	options options
	mode    app.Mode
	faults  []fault
	dir     string
	brokers []string
	// cluster is needed only to lose a broker.
	cluster  *cluster
	timeline io.Writer

	names    app.Names
	admin    *kadm.Client
	registry *registrytest.Server
	store    *store
	members  []*member
	// exits counts the apps that ended unasked.
	exits atomic.Int32

	// Each turn keeps two faults from having one target at once. partitions is under topicTurn.
	brokerTurn, storeTurn, topicTurn sync.Mutex
	partitions                       map[string]int

	mu     sync.Mutex
	result result
}

func (t *trial) note(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, _ = fmt.Fprintf(t.timeline, "%s %s  %s\n", time.Now().Format(clock), t.mode.Name, fmt.Sprintf(format, args...))
}

func (t *trial) violated(format string, args ...any) {
	t.note("VIOLATION: "+format, args...)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.result.violations = append(t.result.violations, fmt.Sprintf(format, args...))
}

// run returns an error if it could not reach a verdict.
func (t *trial) run(ctx context.Context) (*result, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	name := t.mode.Name
	t.names = app.Names{App: name, Group: name, Source: name + ".source", Letters: name + ".dlq", Parked: name + ".parked", Outputs: []string{name + ".a", name + ".b", name + ".c"}}
	t.result = result{mode: name, faults: map[string]int{}}
	if err := os.MkdirAll(t.dir, 0o755); err != nil {
		return nil, err
	}
	client, err := connect(t.brokers)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	t.admin = kadm.NewClient(client)
	if err := t.createTopics(ctx); err != nil {
		return nil, err
	}
	if t.registry, err = registrytest.Start(registrytest.Config{}); err != nil {
		return nil, err
	}
	defer t.registry.Close()
	records, err := newLoad(t.names, t.options.rate, rand.New(rand.NewPCG(t.options.seed, 1)), t.registry)
	if err != nil {
		return nil, err
	}
	t.store = &store{has: map[int]bool{}}
	server := httptest.NewServer(t.store)
	defer server.Close()
	defer t.dismiss()
	if err := t.startMembers(ctx, server.URL); err != nil {
		return nil, err
	}

	t.note("the load starts")
	calm := make(chan struct{})
	go func() {
		defer close(calm)
		t.torment(ctx, fail)
	}()
	sent, err := records.send(ctx, t.brokers, t.options.records, calm)
	if err != nil {
		fail(err)
	}
	<-calm
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	t.note("the load ends, after %d records", sent)
	if err := t.settle(ctx, sent); err != nil {
		return nil, err
	}
	return t.judge(ctx, sent)
}

func (t *trial) createTopics(ctx context.Context) error {
	t.partitions = map[string]int{t.names.Source: sourcePartitions, t.names.Parked: sourcePartitions}
	for _, topic := range append([]string{t.names.Source}, t.names.Outputs...) {
		// The brokers' times are what stalls are measured by.
		settings := map[string]*string{"message.timestamp.type": new("LogAppendTime")}
		if topic != t.names.Source {
			t.partitions[topic], settings["max.message.bytes"] = outputPartitions, new(strconv.Itoa(app.OutputLimit))
		}
		err := await(ctx, "topic "+topic, func(ctx context.Context) error {
			_, err := t.admin.CreateTopic(ctx, int32(t.partitions[topic]), int16(len(t.brokers)), settings, topic)
			if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	// An app fails at its start if the broker that it asks has not yet heard of a topic.
	for _, broker := range t.brokers {
		client, err := connect([]string{broker})
		if err != nil {
			return err
		}
		err = await(ctx, "the new topics' leaders", func(ctx context.Context) error {
			ends, err := kadm.NewClient(client).ListEndOffsets(ctx, append([]string{t.names.Source}, t.names.Outputs...)...)
			return errors.Join(err, ends.Error())
		})
		client.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) startMembers(ctx context.Context, storeURL string) error {
	for i := range memberCount {
		l, err := newLink(t.brokers)
		if err != nil {
			return err
		}
		m := &member{name: fmt.Sprintf("app-%d", i), trial: t, link: l}
		m.config = app.Config{Mode: t.mode, Names: t.names, Proxies: l.proxies, Registry: t.registry.URL(), Store: storeURL, Drop: -1}
		if i == 0 {
			m.program = t.options.beside
		}
		if i == memberCount-1 {
			m.config.InstanceID = m.name // One member is static.
		}
		if t.options.plant {
			m.config.Drop = plantedNumber
		}
		t.members = append(t.members, m)
		if err := m.start(ctx); err != nil {
			return err
		}
	}
	err := await(ctx, "each app to have partitions; see "+t.dir, func(context.Context) error {
		for _, m := range t.members {
			if l := m.current(); !isClosed(l.done) && !slices.ContainsFunc(l.sampled(), func(s app.Sample) bool { return s.Partitions > 0 }) {
				return fmt.Errorf("%s has none", m.name)
			}
		}
		return nil
	})
	if err == nil && t.exits.Load() > 0 {
		return fmt.Errorf("an app exited as it started; see %s", t.dir)
	}
	return err
}

// dismiss ends whatever is left of the members.
func (t *trial) dismiss() {
	for _, m := range t.members {
		m.kill()
		m.link.close()
		if err := m.saveSamples(); err != nil {
			t.note("the samples of %s are not saved: %v", m.name, err)
		}
	}
}

// backlog counts the records that the group has not committed or, when there are none, those that are parked.
func (t *trial) backlog(ctx context.Context, sent int) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	committed, err := t.admin.FetchOffsets(ctx, t.names.Group)
	if err = errors.Join(err, committed.Error()); err != nil {
		return 0, err
	}
	// The source has no gaps, so its offsets add up to its records.
	committed.Each(func(o kadm.OffsetResponse) { sent -= int(max(o.At, 0)) })
	if sent > 0 || !t.mode.Parking {
		return sent, nil
	}
	return check.Live(ctx, t.brokers, t.names.Parked)
}

// settle waits for the apps to catch up, judges their levels, and stops them.
func (t *trial) settle(ctx context.Context, sent int) error {
	for last, progress := -1, time.Now(); ; {
		left, err := t.backlog(ctx, sent)
		if err == nil && left <= 0 {
			t.note("the apps have caught up")
			break
		}
		if err == nil && left != last {
			last, progress = left, time.Now()
		}
		if time.Since(progress) > stuckAfter || !slices.ContainsFunc(t.members, func(m *member) bool { return !isClosed(m.current().done) }) {
			t.violated("the apps never caught up: %d records are uncommitted or parked (last error: %v); their goroutines are in %s", last, err, t.dir)
			for _, m := range t.members {
				m.dump(ctx)
			}
			break
		}
		if !sleep(ctx, 200*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	t.judgeLevels(ctx)
	var stops sync.WaitGroup
	for _, m := range t.members {
		stops.Go(func() { m.stop(ctx) })
	}
	stops.Wait()
	return context.Cause(ctx)
}

// judgeLevels looks at each member's last process, once that has been sampled twice with no backlog.
// A sync.Pool takes two collections to empty.
func (t *trial) judgeLevels(ctx context.Context) {
	calm := time.Now()
	for i, m := range t.members {
		l := m.current()
		var found level
		var judged bool
		err := await(ctx, "samples of "+m.name, func(context.Context) error {
			samples := l.sampled()
			found, judged = levelOf(samples)
			// A mortal's last process may be too young to judge.
			if isClosed(l.done) || (samples[max(len(samples)-2, 0)].Time.After(calm) && (judged || i > 0)) {
				return nil
			}
			return errors.New("there are too few")
		})
		switch {
		case err != nil && ctx.Err() == nil:
			t.violated("%v", err)
		case judged && !found.holds():
			t.violated("%s does not stay level: %v; its profiles are in %s", m.name, found, m.log())
			m.dump(ctx)
		case judged:
			t.note("%s stays level: %v", m.name, found)
		}
		if i == 0 {
			t.result.level = found
		}
	}
}

func (t *trial) judge(ctx context.Context, sent int) (*result, error) {
	r := &t.result
	var err error
	r.Report, err = check.Judge(ctx, t.brokers, check.Run{
		Source: t.names.Source, Outputs: t.names.Outputs, Letters: t.names.Letters,
		Records: sent, InStore: t.store.holds, ExactlyOnce: t.mode.ExactlyOnce,
	})
	if err != nil {
		return nil, err
	}
	for _, violation := range r.Violations() {
		t.violated("%s", violation)
	}
	for _, m := range t.members {
		for _, l := range m.lives {
			var last app.Sample
			for _, last = range l.sampled() {
				r.parked = max(r.parked, last.Parked)
			}
			r.retries, r.outages = r.retries+last.Retries, r.outages+last.Outages
		}
	}
	t.note("checked %d keys, of which %d moved; the apps retried %d times, met %d outages, and one had %d records parked", r.Keys, r.Moved, r.retries, r.outages, r.parked)
	t.note("the longest stall was %v, on partition %d from %s", r.Stall.Length, r.Stall.Partition, r.Stall.From.Format(clock))
	if len(r.violations) == 0 {
		// Fewer partitions let a lost broker come back sooner. If this fails, they only stay.
		_, _ = t.admin.DeleteTopics(ctx, append([]string{t.names.Source, t.names.Letters, t.names.Parked}, t.names.Outputs...)...)
	}
	return r, nil
}
