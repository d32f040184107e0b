package engine_test

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

// This file is the simulation's transaction coordinator, and its dead-letter topic.

const letterTopic = "letters"

func (w *world) chooseTransactions() {
	w.cfg.ExactlyOnce, w.cfg.CommitInterval = true, time.Duration(w.rand.IntN(3))*50*time.Millisecond
	w.cfg.LookUp = func(_ context.Context, topic string) kafka.Topic { return w.lookUp(topic) }
	if w.cfg.TransactionTimeout = time.Hour; !w.calm && w.chance(0.3) {
		w.cfg.TransactionTimeout = 400 * time.Millisecond
	}
	if w.chance(0.7) {
		w.cfg.Policy.DeadLetters = deadletter.Fallback(anonymous{deadletter.Topic(deadletter.TopicConfig{Name: letterTopic}), w.chance(0.3)}, simLetters{w})
	}
}

// anonymous can make a sink's records name no letter, as those of a user's own sink would.
type anonymous struct {
	sink  handlers.Sink
	hides bool
}

func (a anonymous) Open(ctx context.Context, env handlers.SinkEnv) (handlers.SinkWriter, error) {
	if a.hides {
		env.Producer = renaming{env.Producer}
	}
	return a.sink.Open(ctx, env)
}

type renaming struct{ handlers.Producer }

func (p renaming) Produce(ctx context.Context, records []record.Record) error {
	for i := range records {
		records[i].Headers.Set("spillway.id", []byte("hidden"))
	}
	return p.Producer.Produce(ctx, records)
}

// accept takes a record that the broker has not refused.
func (w *world) accept(topic string, r *record.Record) {
	if !w.cfg.ExactlyOnce {
		w.write(topic, r.Key, r.Value)
		return
	}
	if !w.begun {
		w.failf("a window was sent while no transaction was open")
	}
	kept := r.Clone()
	kept.Topic = topic
	w.uncommitted = append(w.uncommitted, kept)
}

func (w *world) letter(r *record.Record) handlers.Letter {
	letter, err := deadletter.FromRecord(*r)
	if err != nil {
		w.failf("%v", err)
	}
	return letter
}

// refusesLetter makes some letters too large until they are trimmed, and some even then.
func (w *world) refusesLetter(r *record.Record) bool {
	letter := w.letter(r)
	if letter.Trimmed {
		rewritten++
	}
	return letter.Record.Offset%5 == 0 || (letter.Record.Offset%5 == 1 && !letter.Trimmed)
}

func (w *world) stepTransaction() {
	if w.effects.Rollback {
		var err error
		w.expectNoWindow("a rollback")
		w.pending = append(w.pending, &operation{
			happen: func() {
				if w.troubled && w.chance(0.2) {
					err = errDown
					return
				}
				aborts += min(len(w.uncommitted), 1)
				w.uncommitted, w.begun = nil, true
			},
			answer: func() { w.core.RolledBack(err) },
		})
	}
	if checkpoint := w.effects.Commit; checkpoint != nil {
		w.expectNoWindow("a commit")
		w.commitTransaction(checkpoint)
	}
}

func (w *world) expectNoWindow(what string) {
	for _, op := range w.pending {
		if op.abort != nil {
			w.failf("%s began with a window in flight", what)
		}
	}
}

func (w *world) commitTransaction(checkpoint *engine.Checkpoint) {
	var err error
	w.pending = append(w.pending, &operation{
		happen: func() {
			unknown := w.stormy && w.chance(0.03)
			if unknown {
				err = kafka.ErrStale
			}
			if !w.begun {
				w.failf("a commit followed a failure with no rollback")
			}
			if checkpoint.Outdated() || (w.troubled && w.chance(0.15)) {
				if w.begun = false; !unknown {
					err = errDown
				}
				return
			}
			for _, r := range w.uncommitted {
				if r.Topic == letterTopic {
					w.storeLetter(w.letter(&r), true)
				} else {
					w.write(r.Topic, r.Key, r.Value)
				}
			}
			w.uncommitted = nil
			w.commit(checkpoint.Commit)
		},
		answer: func() {
			if err == nil {
				w.core.Committed(checkpoint)
			} else if w.core.CommitFailed(err); err != errDown { //nolint:errorlint // It is one of two values.
				w.crash()
			}
		},
	})
}

// checkOnce holds each committed output against the promise of ExactlyOnce.
func (w *world) checkOnce(s *script, destination string) {
	if s.written[destination] > 1 {
		w.failf("%s was committed to %s twice", s.Origin(), destination)
	}
	if len(s.guilty) > 0 {
		w.failf("%s is skipped or dead-lettered, and yet was committed to %s", s.Origin(), destination)
	}
}

func (w *world) describe() string {
	return fmt.Sprintf("exactly-once %v, concurrency %d, parking %v, calm %v", w.cfg.ExactlyOnce, w.cfg.Concurrency, w.parking, w.calm)
}
