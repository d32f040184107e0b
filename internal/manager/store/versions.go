package store

import (
	"context"
	"database/sql"
	"errors"
	"strconv"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/record"
)

// The names of the records that are kept beside a letter's own, which are also the actions of their events.
// An edit that has been replaced or discarded is kept under its earlierEdit name.
const (
	fetched = "fetched"
	edited  = "edited"
)

const editDiscarded = "edit discarded"

func earlierEdit(number int) string { return "edit " + strconv.Itoa(number) }

// Versions keeps a letter's edits, and the original of one that came without it.
type Versions struct{ store *Store }

// Versions returns the store's versions.
func (s *Store) Versions() Versions { return Versions{s} }

// SetFetched stores the record that was found at a letter's origin.
func (v Versions) SetFetched(ctx context.Context, id letter.ID, r record.Record, cause Cause) error {
	return v.change(ctx, id, func(tx *txn, l letter.Letter) error {
		if l.Fetched {
			return nil
		}
		tx.log(id, 0, cause, fetched, "")
		return tx.insert(ctx, `versions`, [][]any{recordRow(r, id, fetched)}, "")
	})
}

// SetEdit stores an edit of a new letter, or discards its edit if r is nil. If revision is not nil,
// it must still be the letter's, so that nobody undoes a change that they have not seen.
func (v Versions) SetEdit(ctx context.Context, id letter.ID, r *record.Record, revision *int64, cause Cause) error {
	return v.change(ctx, id, func(tx *txn, l letter.Letter) error {
		history, err := tx.history(ctx, id)
		switch {
		case err != nil:
			return err
		case l.State != letter.New:
			return Errorf(ErrConflict, "letter %d is %s, and only a new letter can be edited", id, l.State.Label())
		case revision != nil && *revision != Revision(history):
			return changedMeanwhile(id, history)
		case r == nil && !l.Edited:
			return Errorf(ErrConflict, "letter %d has no edit", id)
		}
		if err := tx.exec(ctx, `UPDATE versions SET name = ? WHERE letter = ? AND name = ?`, earlierEdit(lastEdit(history)), id, edited); err != nil {
			return err
		}
		if r == nil {
			tx.log(id, 0, cause, editDiscarded, "")
			return nil
		}
		tx.log(id, 0, cause, edited, "")
		return tx.insert(ctx, `versions`, [][]any{recordRow(*r, id, edited)}, "")
	})
}

func changedMeanwhile(id letter.ID, history []Event) error {
	if len(history) == 0 {
		return Errorf(ErrConflict, "letter %d has no such revision", id)
	}
	last := history[len(history)-1]
	return Errorf(ErrConflict, "letter %d has changed since you read it (%s, by %s), so nothing was saved", id, last.Action, last.Actor)
}

func (v Versions) change(ctx context.Context, id letter.ID, change func(*txn, letter.Letter) error) error {
	return v.store.write(ctx, func(tx *txn) error {
		found, err := tx.letters(ctx, []letter.ID{id})
		if err != nil {
			return err
		}
		if len(found) == 0 {
			return Errorf(ErrNotFound, "there is no letter %d", id)
		}
		if err := change(tx, found[0]); err != nil {
			return err
		}
		return tx.markStale(ctx, []letter.ID{id})
	})
}

// Edit returns a letter's edit by its number in the history, even if it has since been replaced or discarded.
func (v Versions) Edit(ctx context.Context, id letter.ID, number int) (record.Record, error) {
	const query = `SELECT stamp, key, value, headers FROM versions WHERE letter = ?
		AND (name = ? OR name = ? AND ? = (SELECT COUNT(*) FROM events WHERE letter = ? AND action = ?))`
	var stored storedRecord
	err := v.store.read.one(ctx, raw(query, id, earlierEdit(number), edited, number, id, edited), stored.columns()...)
	if errors.Is(err, sql.ErrNoRows) {
		return record.Record{}, Errorf(ErrNotFound, "edit %d of letter %d is not kept", number, id)
	} else if err != nil {
		return record.Record{}, err
	}
	return stored.record()
}

// Revision returns a number that rises with each change in a letter's history.
func Revision(history []Event) int64 {
	if len(history) == 0 {
		return 0
	}
	return history[len(history)-1].ID
}

func lastEdit(history []Event) (number int) {
	for _, e := range history {
		number = max(number, e.Edit)
	}
	return number
}

// numberEdits counts a letter's edits from 1, and notes on each resend the edit that it held.
func numberEdits(history []Event) {
	count, current := 0, 0
	for i := range history {
		switch e := &history[i]; e.Action {
		case edited:
			count++
			current, e.Edit = count, count
		case editDiscarded:
			current, e.Edit = 0, current
		case string(letter.Resent):
			e.Edit = current
		}
	}
}
