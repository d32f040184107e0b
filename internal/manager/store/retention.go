package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// Expire removes a workflow's letters that have been finished for longer than keep, with their
// history, and returns how many. A letter that failed again stays for as long as its next letter does.
func (s *Store) Expire(ctx context.Context, workflow string, keep time.Duration) (removed int, err error) {
	finished := stateCodes([]letter.State{letter.Resent, letter.FailedAgain, letter.Dismissed, letter.Handled})
	expired := raw(`l.changed_at < ? AND NOT EXISTS (SELECT 1 FROM letters n WHERE n.id = l.next_id)`, s.Now().Add(-keep).UnixMilli())
	q := &query{postgres: s.read.postgres, kinds: []fragment{raw(`k.workflow = ?`, workflow)}, states: finished, rows: []fragment{expired}}
	for {
		candidates, err := column[letter.ID](ctx, s.read, concat(raw(`SELECT l.id`), q.letters(byKind)))
		if err != nil || len(candidates) == 0 {
			return removed, err
		}
		for some := range slices.Chunk(candidates, chunk) {
			var ids []letter.ID
			err := s.write(ctx, func(tx *txn) (err error) {
				// One may have been reopened since.
				ids, err = column[letter.ID](ctx, tx.session, concat(raw(`SELECT l.id FROM letters l`), where(in("l.id", some), in("l.state", finished), expired)))
				if err != nil || len(ids) == 0 {
					return err
				}
				tx.log(0, 0, Cause{System, "retention"}, "letters removed", fmt.Sprintf("%d of workflow %s", len(ids), workflow))
				return tx.remove(ctx, ids)
			})
			if err != nil {
				return removed, err
			}
			removed += len(ids)
		}
	}
}

func (tx *txn) remove(ctx context.Context, ids []letter.ID) error {
	letters, err := tx.letters(ctx, ids)
	if err != nil {
		return err
	}
	slots := slotCounts{}
	for _, l := range letters {
		tx.totals[kindState{kindOf(&l), stateCode(l.State)}]--
		slots.add(&l, l.FailedAt.UnixMilli(), tx.now, -1)
		if err := tx.removeTraits(ctx, &l); err != nil {
			return err
		}
	}
	for table, key := range map[string]string{"letters": "id", "bodies": "id", "versions": "letter", "events": "letter", "sends": "letter"} {
		if err := tx.run(ctx, raw(`DELETE FROM `+table), where(in(key, ids))); err != nil {
			return err
		}
	}
	if err := tx.markStale(ctx, ids); err != nil {
		return err
	}
	return tx.countSlots(ctx, slots)
}
