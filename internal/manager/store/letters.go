package store

import (
	"context"
	"database/sql"
	"slices"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/record"
)

// letters returns those of ids that exist, in the order given.
func (s session) letters(ctx context.Context, ids []letter.ID) ([]letter.Letter, error) {
	const query = `SELECT l.id, l.state, k.workflow, k.format, k.problem, k.topic, l.origin_partition, l.origin_offset,
		l.first_topic, COALESCE(l.first_partition, 0), COALESCE(l.first_offset, 0), k.read_topic, b.read_partition, b.read_offset,
		k.group_name, k.stage, k.message_type, k.error_type, substr(l.error, 1, 1000), k.fingerprint,
		substr(b.key, 1, 129), COALESCE(length(b.value), 0), k.no_payload,
		EXISTS (SELECT 1 FROM versions v WHERE v.letter = l.id AND v.name = 'fetched'),
		EXISTS (SELECT 1 FROM versions v WHERE v.letter = l.id AND v.name = 'edited'),
		l.traits, l.failed_at, l.ingested_at, k.redrive_topic, l.resends, l.previous_id, l.next_id, l.job
		FROM letters l CROSS JOIN kinds k CROSS JOIN bodies b WHERE k.id = l.kind AND b.id = l.id AND`
	var l letter.Letter
	var firstTopic sql.NullString
	var first letter.Place
	var key []byte
	columns := []any{
		&l.ID, asState(&l.State), &l.Workflow, &l.Format, &l.Problem, &l.Origin.Topic, &l.Origin.Partition, &l.Origin.Offset,
		&firstTopic, &first.Partition, &first.Offset, &l.ReadAt.Topic, &l.ReadAt.Partition, &l.ReadAt.Offset,
		&l.Group, &l.Stage, &l.MessageType, &l.ErrorType, &l.ErrorMessage, &l.Fingerprint,
		&key, &l.Size, &l.NoPayload, &l.Fetched, &l.Edited,
		asJSON(&l.Traits), asTime(&l.FailedAt), asTime(&l.IngestedAt), &l.RedriveTopic, &l.Resends, &l.Previous, &l.Next, &l.Job,
	}
	found := make(map[letter.ID]letter.Letter, len(ids))
	for some := range slices.Chunk(ids, chunk) {
		err := s.each(ctx, concat(raw(query), in("l.id", some)), columns, func() error {
			l.Key, l.FirstOrigin, first.Topic = payload.Glimpse(key, 128), nil, firstTopic.String
			if firstTopic.Valid && first != l.Origin {
				l.FirstOrigin = new(first)
			}
			found[l.ID] = l
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	letters := make([]letter.Letter, 0, len(found))
	for _, id := range ids {
		if l, ok := found[id]; ok {
			letters = append(letters, l)
		}
	}
	return letters, nil
}

// Full is a letter with its bytes.
type Full struct {
	letter.Letter
	// Parsed is the stored record, read again.
	Parsed *letter.Parsed
	// FetchedRecord and EditedRecord are nil unless the letter has them.
	FetchedRecord, EditedRecord *record.Record
}

// Original returns the record that failed.
func (f *Full) Original() record.Record {
	if f.FetchedRecord != nil {
		return *f.FetchedRecord
	}
	return f.Parsed.Original
}

// Current returns the edited record, or else the original.
func (f *Full) Current() record.Record {
	if f.EditedRecord != nil {
		return *f.EditedRecord
	}
	return f.Original()
}

// Get returns one letter.
func (s *Store) Get(ctx context.Context, id letter.ID) (*Full, error) {
	found, err := s.Load(ctx, []letter.ID{id})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, Errorf(ErrNotFound, "there is no letter %d", id)
	}
	return found[0], nil
}

// Load returns those of some hundreds of ids that exist, in the order given.
func (s *Store) Load(ctx context.Context, ids []letter.ID) ([]*Full, error) {
	letters, err := s.read.letters(ctx, ids)
	if err != nil || len(letters) == 0 {
		return nil, err
	}
	all := make([]*Full, len(letters))
	byID := make(map[letter.ID]*Full, len(letters))
	for i, l := range letters {
		all[i] = &Full{Letter: l}
		byID[l.ID] = all[i]
	}
	var id letter.ID
	var name string
	var stored storedRecord
	query := concat(raw(`SELECT id, '', stamp, key, value, headers FROM bodies WHERE`), in("id", ids),
		raw(`UNION ALL SELECT letter, name, stamp, key, value, headers FROM versions WHERE`), in("letter", ids))
	err = s.read.each(ctx, query, append([]any{&id, &name}, stored.columns()...), func() error {
		r, err := stored.record()
		switch full := byID[id]; {
		case err != nil || full == nil:
		case name == string(Fetched):
			full.FetchedRecord = &r
		case name == string(Edited):
			full.EditedRecord = &r
		default:
			r.Topic, r.Partition, r.Offset = full.ReadAt.Topic, full.ReadAt.Partition, full.ReadAt.Offset
			full.Parsed = letter.Recognise(r)
			full.ErrorMessage = full.Parsed.ErrorMessage
		}
		return err
	})
	// Retention may have taken a letter between the two statements.
	return slices.DeleteFunc(all, func(f *Full) bool { return f.Parsed == nil }), err
}

// Walk visits the matching letters, newest first, a hundred at a time.
func (s *Store) Walk(ctx context.Context, f Filter, visit func([]*Full) error) error {
	f = s.Pin(f)
	for cursor, more := "", true; more; more = cursor != "" {
		ids, next, err := s.page(ctx, f, cursor, 100)
		if err != nil {
			return err
		}
		letters, err := s.Load(ctx, ids)
		if err != nil {
			return err
		}
		if err := visit(letters); err != nil {
			return err
		}
		cursor = next
	}
	return nil
}

// Version names a record that is kept beside a letter's own.
type Version string

// The versions.
const (
	Fetched Version = "fetched"
	Edited  Version = "edited"
)

// SetVersion stores a version of a letter, or removes it if r is nil. Only a new letter can be edited:
// a job sends what was previewed.
func (s *Store) SetVersion(ctx context.Context, id letter.ID, version Version, r *record.Record, cause Cause) error {
	return s.write(ctx, func(tx *txn) error {
		found, err := tx.letters(ctx, []letter.ID{id})
		switch {
		case err != nil:
			return err
		case len(found) == 0:
			return Errorf(ErrNotFound, "there is no letter %d", id)
		case version == Edited && found[0].State != letter.New:
			return Errorf(ErrConflict, "letter %d is %s, and only a new letter can be edited", id, found[0].State.Label())
		case r == nil && !found[0].Edited:
			return Errorf(ErrConflict, "letter %d has no edit", id)
		}
		if err := tx.exec(ctx, `DELETE FROM versions WHERE letter = ? AND name = ?`, id, string(version)); err != nil {
			return err
		}
		if r == nil {
			tx.log(id, 0, cause, "edit discarded", "")
			return nil
		}
		tx.log(id, 0, cause, string(version), "")
		return tx.insert(ctx, `versions`, [][]any{recordRow(*r, id, string(version))}, "")
	})
}
