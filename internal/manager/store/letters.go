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
		raw(`UNION ALL SELECT letter, name, stamp, key, value, headers FROM versions WHERE name IN ('fetched', 'edited') AND`), in("letter", ids))
	err = s.read.each(ctx, query, append([]any{&id, &name}, stored.columns()...), func() error {
		r, err := stored.record()
		switch full := byID[id]; {
		case err != nil || full == nil:
		case name == fetched:
			full.FetchedRecord = &r
		case name == edited:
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

// LoadFirst is Load for as many of ids as fit in some megabytes, and at least one. It also returns how many those are.
func (s *Store) LoadFirst(ctx context.Context, ids []letter.ID) (letters []*Full, taken int, err error) {
	const maxLetters, maxBytes = 100, 8 << 20
	const size = `COALESCE(length(key), 0) + COALESCE(length(value), 0) + length(headers)`
	ids = ids[:min(len(ids), maxLetters)]
	var id letter.ID
	var bytes, total int64
	sizes := map[letter.ID]int64{}
	query := concat(raw(`SELECT id, `+size+` FROM bodies WHERE`), in("id", ids), raw(`UNION ALL SELECT letter, `+size+` FROM versions WHERE`), in("letter", ids))
	if err := s.read.each(ctx, query, []any{&id, &bytes}, func() error { sizes[id] += bytes; return nil }); err != nil {
		return nil, 0, err
	}
	for ; taken < len(ids) && (taken == 0 || total+sizes[ids[taken]] <= maxBytes); taken++ {
		total += sizes[ids[taken]]
	}
	letters, err = s.Load(ctx, ids[:taken])
	return letters, taken, err
}

// Visit loads the letters of ids that exist, in the order given, some megabytes at a time.
func (s *Store) Visit(ctx context.Context, ids []letter.ID, visit func([]*Full) error) error {
	for len(ids) > 0 {
		letters, taken, err := s.LoadFirst(ctx, ids)
		if err != nil {
			return err
		}
		if err := visit(letters); err != nil {
			return err
		}
		ids = ids[taken:]
	}
	return nil
}

// Walk visits the matching letters, newest first, some megabytes at a time.
func (s *Store) Walk(ctx context.Context, f Filter, visit func([]*Full) error) error {
	f = s.Pin(f)
	for cursor, more := "", true; more; more = cursor != "" {
		ids, next, err := s.page(ctx, f, cursor, MaxPage)
		if err != nil {
			return err
		}
		if err := s.Visit(ctx, ids, visit); err != nil {
			return err
		}
		cursor = next
	}
	return nil
}
