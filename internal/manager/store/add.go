package store

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

const hour = int64(time.Hour / time.Millisecond)

// Incoming is a letter on its way in. Its Workflow and Traits are filled in.
type Incoming struct {
	*letter.Parsed
	// TopicID tells the dead-letter topic from an earlier one of the same name.
	TopicID string
}

// arrival is an Incoming with all that can be worked out before the transaction begins.
type arrival struct {
	*letter.Parsed
	identity []byte
	kind     int64
	body     []any
	traits   string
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
	arrivals := make([]arrival, len(batch))
	for i, l := range batch {
		arrivals[i] = arrival{l.Parsed, l.Identity(l.TopicID), kindOf(&l.Letter), recordColumns(l.Raw), encodeTraits(l.Traits)}
	}
	err = s.write(ctx, func(tx *txn) error {
		fresh, err := tx.unseen(ctx, arrivals)
		if added = len(fresh); err != nil || added == 0 {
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
func (tx *txn) unseen(ctx context.Context, arrivals []arrival) ([]arrival, error) {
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
	return slices.DeleteFunc(arrivals, func(a arrival) bool {
		repeat := seen[string(a.identity)]
		seen[string(a.identity)] = true
		return repeat
	}), nil
}

type hourKey struct {
	hour                  int64
	workflow, fingerprint string
}

func (tx *txn) store(ctx context.Context, fresh []arrival) error {
	id, err := tx.reserve(ctx, "letters", len(fresh))
	if err != nil {
		return err
	}
	type span struct {
		of          *letter.Parsed
		first, last int64
	}
	spans, hours := map[int64]*span{}, map[hourKey]int64{}
	letters, bodies := make([][]any, len(fresh)), make([][]any, len(fresh))
	var traits []traitRow
	for i, a := range fresh {
		a.ID = letter.ID(id)
		failedAt := a.FailedAt.UnixMilli()
		if failedAt <= 0 || failedAt > tx.now+24*hour {
			failedAt = tx.now // The record has no time, or one that would pin it to the top of every list.
		}
		letters[i] = []any{id, a.identity, a.kind, failedAt, tx.now, int64(a.Origin.Partition), a.Origin.Offset, int64(a.Resends), a.traits, a.ErrorMessage}
		bodies[i] = append(append(make([]any, 0, 7), id, int64(a.ReadAt.Partition), a.ReadAt.Offset), a.body...)
		traits = appendTraits(traits, a.Traits, failedAt, id)
		if s := spans[a.kind]; s != nil {
			s.first, s.last = min(s.first, failedAt), max(s.last, failedAt)
		} else {
			spans[a.kind] = &span{a.Parsed, failedAt, failedAt}
		}
		tx.totals[kindState{a.kind, 0}]++
		hours[hourKey{failedAt / hour, a.Workflow, a.Fingerprint}]++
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
	const target = `letters (id, identity, kind, failed_at, ingested_at, origin_partition, origin_offset, resends, traits, error)`
	if err := tx.insert(ctx, target, letters, ""); err != nil {
		return err
	}
	if err := tx.insert(ctx, `bodies`, bodies, ""); err != nil {
		return err
	}
	if err := tx.insertTraits(ctx, traits); err != nil {
		return err
	}
	return tx.countHours(ctx, hours)
}

func (tx *txn) countHours(ctx context.Context, hours map[hourKey]int64) error {
	var rows [][]any
	for key, n := range hours {
		rows = append(rows, []any{key.hour, key.workflow, key.fingerprint, n})
	}
	return tx.insert(ctx, `hours`, rows, `ON CONFLICT (hour, workflow, fingerprint) DO UPDATE SET n = hours.n + excluded.n`)
}
