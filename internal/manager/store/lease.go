package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// ErrLeaseLost means that another runner has claimed the job.
var ErrLeaseLost = errors.New("another runner has claimed the job")

// Lease is the right to run a job. It lapses unless renewed; once another runner has claimed the
// job, every change through it fails with ErrLeaseLost.
type Lease struct {
	Job   Job
	store *Store
	epoch int64
	term  time.Duration
}

// clock is the time by which leases lapse. Replicas' own clocks may differ, so PostgreSQL's is used.
func (s *Store) clock() fragment {
	if s.read.postgres {
		return raw(`CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)`)
	}
	return raw(`?`, time.Now().UnixMilli())
}

// Claim takes a job for term, unless it has finished or someone holds it. It then returns nil.
func (s *Store) Claim(ctx context.Context, id int64, term time.Duration) (*Lease, error) {
	free := func() fragment {
		return concat(raw(`WHERE id = ? AND finished_at = 0 AND lease_until <`, id), s.clock())
	}
	if found, err := s.read.jobs(ctx, free()); err != nil || len(found) == 0 {
		return nil, err
	}
	lease := &Lease{store: s, term: term}
	err := s.write(ctx, func(tx *txn) error {
		err := tx.one(ctx, concat(raw(`UPDATE jobs SET epoch = epoch + 1, state = CASE state WHEN 'queued' THEN 'running' ELSE state END,
			lease_until = CAST(? AS BIGINT) +`, term.Milliseconds()), s.clock(), free(), raw(`RETURNING epoch`)), &lease.epoch)
		if err == nil {
			lease.Job, err = tx.job(ctx, id)
		}
		return err
	})
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return lease, nil
}

func (l *Lease) extend(ctx context.Context, s session) error {
	err := s.one(ctx, concat(raw(`UPDATE jobs SET lease_until = CAST(? AS BIGINT) +`, l.term.Milliseconds()), l.store.clock(),
		raw(`WHERE id = ? AND epoch = ? AND finished_at = 0 RETURNING id`, l.Job.ID, l.epoch)), new(int64))
	if errors.Is(err, sql.ErrNoRows) {
		return ErrLeaseLost
	}
	return err
}

// Renew extends the lease by its term.
func (l *Lease) Renew(ctx context.Context) error {
	if l.store.read.postgres {
		// It does not wait its turn to write: a long transaction must not cost a live runner its job.
		return l.extend(ctx, session{l.store.urgent, true})
	}
	return l.change(ctx, func(*txn) error { return nil })
}

// Release lets another runner claim the job at once.
func (l *Lease) Release(ctx context.Context) error {
	return l.change(ctx, func(tx *txn) error {
		return tx.exec(ctx, `UPDATE jobs SET lease_until = 0, epoch = epoch + 1 WHERE id = ?`, l.Job.ID)
	})
}

func (l *Lease) change(ctx context.Context, change func(*txn) error) error {
	return l.store.write(ctx, func(tx *txn) error {
		if err := l.extend(ctx, tx.session); err != nil {
			return err
		}
		return change(tx)
	})
}

// SetNote says what the job is waiting for.
func (l *Lease) SetNote(ctx context.Context, note string) error {
	return l.change(ctx, func(tx *txn) error {
		return tx.exec(ctx, `UPDATE jobs SET note = ? WHERE id = ?`, letter.Clean(note), l.Job.ID)
	})
}

// unsettled is the WHERE of the items that have no outcome.
func (l *Lease) unsettled() fragment {
	return raw(`WHERE job = ? AND failure = '' AND (SELECT l.state = ? AND l.job = items.job FROM letters l WHERE l.id = items.letter)`,
		l.Job.ID, stateCode(letter.Scheduled))
}

func (l *Lease) firstPending() fragment {
	return concat(l.unsettled(), raw(`AND seq >= (SELECT next_seq FROM jobs WHERE id = ?) ORDER BY seq LIMIT 1`, l.Job.ID))
}

// pending asks for a range. Given only a LIMIT, PostgreSQL may sort all of a new job's items each time.
func (l *Lease) pending(ctx context.Context, s session, limit int) ([]Item, error) {
	first, err := s.items(ctx, l.firstPending())
	if err != nil || len(first) == 0 {
		return nil, err
	}
	return s.items(ctx, concat(l.unsettled(), raw(`AND seq >= ? AND seq < ? ORDER BY seq`, first[0].Seq, first[0].Seq+int64(limit))))
}

// Pending returns the next items that have no outcome: at least one if there are any, and at most limit.
func (l *Lease) Pending(ctx context.Context, limit int) ([]Item, error) {
	return l.pending(ctx, l.store.read, limit)
}

// FailedKeys returns the KeyMark of each Outcome so far that had a Failure.
func (l *Lease) FailedKeys(ctx context.Context) ([]int64, error) {
	return column[int64](ctx, l.store.read, raw(`SELECT DISTINCT key_mark FROM items WHERE job = ? AND key_mark <> 0`, l.Job.ID))
}

// Send is a resend that is about to leave.
type Send struct {
	Letter letter.ID
	Topic  string
	// A redrive has its letter.RedriveMark as Place. Any other has its letter.ContentMark as Content.
	Content, Place int64
}

// Announce records resends before they leave, and returns the id of the last letter to have arrived.
func (l *Lease) Announce(ctx context.Context, sends []Send) (last letter.ID, err error) {
	rows := make([][]any, len(sends))
	for i, s := range sends {
		rows[i] = []any{s.Letter, l.Job.ID, s.Topic, s.Content, s.Place, 1}
	}
	err = l.change(ctx, func(tx *txn) error {
		if last, err = tx.lastID(ctx); err != nil {
			return err
		}
		return tx.insert(ctx, `sends`, rows, `ON CONFLICT (letter, job) DO UPDATE SET tries = sends.tries + 1,
			topic = excluded.topic, content = excluded.content, place = excluded.place`)
	})
	return last, err
}

// Outcome is what became of an item. With a Failure, its letter goes back to the state that it had.
type Outcome struct {
	Item
	// KeyMark stands for the key of a letter that failed, or is 0.
	KeyMark int64
	// Landed is where a resend was acknowledged.
	Landed letter.Place
}

// Settle records the outcomes of pending items, in any order. since is what Announce returned.
func (l *Lease) Settle(ctx context.Context, outcomes []Outcome, since letter.ID) error {
	return l.change(ctx, func(tx *txn) error {
		moves := make([]move, len(outcomes))
		var places []int64
		for i, o := range outcomes {
			var err error
			if moves[i], err = l.settle(ctx, tx, o); err != nil {
				return err
			}
			if o.Landed.Exact() {
				places = append(places, letter.PlaceMark(o.Landed))
			}
		}
		if len(places) > 0 {
			if err := tx.linkEarly(ctx, since, places); err != nil {
				return err
			}
		}
		moved, err := tx.move(ctx, moves, []letter.State{letter.Scheduled}, Cause{l.Job.Actor, l.Job.Reason}, l.Job.ID)
		if err != nil {
			return err
		}
		failed := 0
		for _, o := range outcomes {
			_, ok := moved[o.Letter]
			failed += flag(ok && o.Failure != "")
		}
		return l.advance(ctx, tx, len(moved)-failed, failed)
	})
}

func (l *Lease) settle(ctx context.Context, tx *txn, o Outcome) (move, error) {
	if o.Failure != "" {
		err := tx.exec(ctx, `UPDATE items SET failure = ?, key_mark = ? WHERE job = ? AND seq = ?`, letter.Clean(o.Failure), o.KeyMark, l.Job.ID, o.Seq)
		if err == nil {
			err = tx.exec(ctx, `DELETE FROM sends WHERE letter = ? AND job = ? AND tries = 1`, o.Letter, l.Job.ID)
		}
		return move{o.Letter, o.prior, "not sent: " + o.Failure}, err
	}
	m := move{id: o.Letter, to: l.Job.Action.Result()}
	if !o.Landed.Exact() {
		return m, nil
	}
	m.detail = "to " + o.Landed.String()
	return m, tx.exec(ctx, `UPDATE sends SET place = CASE place WHEN 0 THEN ? ELSE place END WHERE letter = ? AND job = ?`,
		letter.PlaceMark(o.Landed), o.Letter, l.Job.ID)
}

func (l *Lease) advance(ctx context.Context, tx *txn, done, failed int) error {
	return tx.run(ctx, raw(`UPDATE jobs SET done = done + ?, failed = failed + ?, next_seq = COALESCE((SELECT seq FROM items`, done, failed),
		l.firstPending(), raw(`), total) WHERE id = ?`, l.Job.ID))
}

// Finish ends the job in a final state, and gives back the letters that it has not reached. If a change
// to its rule stopped it, rules may take those letters again.
func (l *Lease) Finish(ctx context.Context, state JobState, note string) error {
	return l.change(ctx, func(tx *txn) error {
		var ruleChange string
		if err := tx.one(ctx, raw(`SELECT rule_change FROM jobs WHERE id = ?`, l.Job.ID), &ruleChange); err != nil {
			return err
		}
		if state == Cancelled {
			note = strings.Trim(ruleChange+"; "+note, "; ")
		}
		for {
			items, err := l.pending(ctx, tx.session, 10*chunk)
			if err != nil {
				return err
			}
			if len(items) == 0 {
				break
			}
			moves := make([]move, len(items))
			for i, item := range items {
				moves[i] = move{item.Letter, item.prior, note}
			}
			if _, err := tx.move(ctx, moves, []letter.State{letter.Scheduled}, Cause{System, "the job was " + state.ending()}, l.Job.ID); err != nil {
				return err
			}
			if ruleChange != "" {
				if err := tx.run(ctx, raw(`UPDATE letters SET job = 0`), where(in("id", LetterIDs(items)))); err != nil {
					return err
				}
			}
			if err := l.advance(ctx, tx, 0, 0); err != nil {
				return err
			}
		}
		tx.log(0, l.Job.ID, Cause{System, note}, "job ended", string(state))
		return tx.exec(ctx, `UPDATE jobs SET state = ?, note = ?, finished_at = ? WHERE id = ?`, string(state), letter.Clean(note), tx.now, l.Job.ID)
	})
}

func (s JobState) ending() string {
	if s == Failed {
		return "stopped by an error"
	}
	return string(s)
}
