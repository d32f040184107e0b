package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

type traitRow struct{ trait, failedAt, letter int64 }

func appendTraits(rows []traitRow, traits map[string]string, failedAt, id int64) []traitRow {
	for name, value := range traits {
		rows = append(rows, traitRow{letter.Hash(name, value), failedAt, id})
	}
	return rows
}

func (tx *txn) insertTraits(ctx context.Context, traits []traitRow) error {
	// In the index's order, each of its pages is visited once.
	slices.SortFunc(traits, func(a, b traitRow) int {
		return cmp.Or(cmp.Compare(a.trait, b.trait), cmp.Compare(a.letter, b.letter))
	})
	rows := make([][]any, len(traits))
	for i, t := range traits {
		rows[i] = []any{t.trait, t.failedAt, t.letter}
	}
	return tx.insert(ctx, `traits`, rows, "")
}

func (tx *txn) removeTraits(ctx context.Context, l *letter.Letter) error {
	for _, t := range appendTraits(nil, l.Traits, l.FailedAt.UnixMilli(), int64(l.ID)) {
		if err := tx.exec(ctx, `DELETE FROM traits WHERE trait = ? AND failed_at = ? AND letter = ?`, t.trait, t.failedAt, t.letter); err != nil {
			return err
		}
	}
	return nil
}

// SetTraits replaces the traits of some hundreds of letters, after a workflow's definitions have changed.
func (s *Store) SetTraits(ctx context.Context, traits map[letter.ID]map[string]string) error {
	var ids []letter.ID
	for id := range traits {
		ids = append(ids, id)
	}
	return s.write(ctx, func(tx *txn) error {
		letters, err := tx.letters(ctx, ids)
		if err != nil {
			return err
		}
		var rows []traitRow
		for _, l := range letters {
			if err := tx.removeTraits(ctx, &l); err != nil {
				return err
			}
			if err := tx.exec(ctx, `UPDATE letters SET traits = ? WHERE id = ?`, encodeTraits(traits[l.ID]), l.ID); err != nil {
				return err
			}
			rows = appendTraits(rows, traits[l.ID], l.FailedAt.UnixMilli(), int64(l.ID))
		}
		return tx.insertTraits(ctx, rows)
	})
}
