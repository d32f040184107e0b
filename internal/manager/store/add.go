package store

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// Incoming is a letter on its way in, with all that can be worked out before its transaction begins.
type Incoming struct {
	*letter.Parsed
	identity []byte
	kind     int64
	// The row of letters lacks its id and its times, and that of bodies its id.
	letterRow, bodyRow []any
	traits             []traitRow
}

// Prepare takes a letter whose Workflow and Traits are filled in. topicID tells its dead-letter
// topic from an earlier one of the same name.
func Prepare(p *letter.Parsed, topicID string) Incoming {
	in := Incoming{Parsed: p, identity: p.Identity(topicID), kind: kindOf(&p.Letter), traits: appendTraits(nil, p.Traits, 0, 0)}
	in.letterRow = []any{nil, nil, nil, in.identity, in.kind, int64(p.Origin.Partition), p.Origin.Offset, int64(p.Resends), encodeTraits(p.Traits), p.ErrorMessage}
	in.bodyRow = recordRow(p.Raw, nil, int64(p.ReadAt.Partition), p.ReadAt.Offset)
	return in
}

func kindOf(l *letter.Letter) int64 {
	return letter.Hash(l.Workflow, l.ReadAt.Topic, l.Format, l.Problem, l.Origin.Topic, l.Group, l.MessageType,
		l.Fingerprint, l.RedriveTopic, strconv.FormatBool(l.NoPayload))
}

func encodeTraits(traits map[string]string) string {
	if len(traits) == 0 {
		return ""
	}
	return toJSON(traits)
}

// Add stores the letters that it does not yet have, and returns how many those were. It links each
// to the resend that it came from, if any.
func (s *Store) Add(ctx context.Context, batch []Incoming) (added int, err error) {
	err = s.write(ctx, func(tx *txn) error {
		fresh, err := tx.unseen(ctx, slices.Clone(batch))
		added = len(fresh)
		if err != nil || added == 0 {
			return err
		}
		if err := tx.store(ctx, fresh); err != nil {
			return err
		}
		return tx.linkArrivals(ctx, fresh)
	})
	return added, err
}

// unseen leaves out what is already stored, and repeats within the batch.
func (tx *txn) unseen(ctx context.Context, arrivals []Incoming) ([]Incoming, error) {
	byPartition := map[[letter.IdentityPrefix]byte][][]byte{}
	for _, a := range arrivals {
		prefix := [letter.IdentityPrefix]byte(a.identity)
		byPartition[prefix] = append(byPartition[prefix], a.identity)
	}
	// Offsets mostly rise, so one look at a partition's range usually clears all of its letters.
	var doubtful [][]byte
	for _, identities := range byPartition {
		if len(identities) > 4 {
			within, err := column[int](ctx, tx.session, raw(`SELECT 1 FROM letters WHERE identity BETWEEN ? AND ? LIMIT 1`,
				slices.MinFunc(identities, bytes.Compare), slices.MaxFunc(identities, bytes.Compare)))
			if err != nil {
				return nil, err
			}
			if len(within) == 0 {
				continue
			}
		}
		doubtful = append(doubtful, identities...)
	}
	seen := make(map[string]bool, len(arrivals))
	for some := range slices.Chunk(doubtful, chunk) {
		stored, err := column[[]byte](ctx, tx.session, concat(raw(`SELECT identity FROM letters WHERE`), in("identity", some)))
		if err != nil {
			return nil, err
		}
		for _, identity := range stored {
			seen[string(identity)] = true
		}
	}
	return slices.DeleteFunc(arrivals, func(a Incoming) bool {
		repeat := seen[string(a.identity)]
		seen[string(a.identity)] = true
		return repeat
	}), nil
}

func (tx *txn) store(ctx context.Context, fresh []Incoming) error {
	id, err := tx.reserve(ctx, "letters", len(fresh))
	if err != nil {
		return err
	}
	type span struct {
		of          *letter.Parsed
		first, last int64
	}
	spans, slots := map[int64]*span{}, slotCounts{}
	letters, bodies := make([][]any, len(fresh)), make([][]any, len(fresh))
	var traits []traitRow
	for i, a := range fresh {
		a.ID = letter.ID(id)
		failedAt := a.FailedAt.UnixMilli()
		if failedAt <= 0 || failedAt > tx.now+24*hour {
			failedAt = tx.now // The record has no time, or one that would pin it to the top of every list.
		}
		letters[i], bodies[i] = a.letterRow, a.bodyRow
		letters[i][0], letters[i][1], letters[i][2], bodies[i][0] = id, failedAt, tx.now, id
		for _, t := range a.traits {
			traits = append(traits, traitRow{t.trait, failedAt, id})
		}
		if s := spans[a.kind]; s != nil {
			s.first, s.last = min(s.first, failedAt), max(s.last, failedAt)
		} else {
			spans[a.kind] = &span{a.Parsed, failedAt, failedAt}
		}
		tx.totals[kindState{a.kind, 0}]++
		slots.add(&a.Letter, failedAt, tx.now, 1)
		id++
	}
	var kinds [][]any
	for kind, s := range spans {
		l := s.of
		kinds = append(kinds, []any{
			kind, l.Workflow, l.ReadAt.Topic, l.Format, l.Problem, l.Origin.Topic, l.Group, l.Stage, l.MessageType,
			l.ErrorType, l.Fingerprint, l.Pattern, l.RedriveTopic, flag(l.NoPayload), s.first, s.last,
		})
	}
	const widen = `ON CONFLICT (id) DO UPDATE SET
		first_at = CASE WHEN excluded.first_at < kinds.first_at THEN excluded.first_at ELSE kinds.first_at END,
		last_at = CASE WHEN excluded.last_at > kinds.last_at THEN excluded.last_at ELSE kinds.last_at END`
	if err := tx.insert(ctx, `kinds`, kinds, widen); err != nil {
		return err
	}
	if err := tx.insertLetters(ctx, letters); err != nil {
		return err
	}
	if err := tx.insert(ctx, `bodies`, bodies, ""); err != nil {
		return err
	}
	if err := tx.insertTraits(ctx, traits); err != nil {
		return err
	}
	return tx.countSlots(ctx, slots)
}

// insertLetters takes rows whose ids follow each other, and are above all that are stored.
func (tx *txn) insertLetters(ctx context.Context, rows [][]any) error {
	const columns = `failed_at, ingested_at, identity, kind, origin_partition, origin_offset, resends, traits, error)`
	if tx.postgres {
		return tx.insert(ctx, `letters (id, `+columns, rows, "")
	}
	// For a statement that gives ids, SQLite copies every index page that it touches, in case one is
	// not a number. So only the first row gives its id, and SQLite counts on from there.
	if err := tx.insert(ctx, `letters (id, `+columns, rows[:1], ""); err != nil {
		return err
	}
	for i := range rows {
		rows[i] = rows[i][1:]
	}
	return tx.insert(ctx, `letters (`+columns, rows[1:], "")
}
