package store

import (
	"context"
	"maps"
	"slices"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// sent is a resend, with what a new letter needs to know of the letter behind it.
type sent struct {
	id, next              letter.ID
	topic                 string
	content, place, tries int64
	resends               int
	workflow, group       string
	source                letter.Place
}

// sends returns the resends that have one of marks in a column, by that mark, oldest first.
func (tx *txn) sends(ctx context.Context, markColumn string, marks []int64) (map[int64][]*sent, error) {
	const query = `SELECT s.letter, l.next_id, s.topic, s.content, s.place, s.tries, l.resends, k.workflow, k.group_name,
		COALESCE(l.first_topic, k.topic), COALESCE(l.first_partition, l.origin_partition), COALESCE(l.first_offset, l.origin_offset)
		FROM sends s CROSS JOIN letters l CROSS JOIN kinds k WHERE l.id = s.letter AND k.id = l.kind AND`
	slices.Sort(marks)
	marks = slices.DeleteFunc(slices.Compact(marks), func(mark int64) bool { return mark == 0 })
	found := map[int64][]*sent{}
	for some := range slices.Chunk(marks, chunk) {
		rows, err := collect(ctx, tx.session, concat(raw(query), in("s."+markColumn, some), raw(`ORDER BY s.job, s.letter`)), func(s *sent) []any {
			return []any{
				&s.id, &s.next, &s.topic, &s.content, &s.place, &s.tries, &s.resends, &s.workflow, &s.group,
				&s.source.Topic, &s.source.Partition, &s.source.Offset,
			}
		})
		if err != nil {
			return nil, err
		}
		for _, s := range rows {
			mark := s.place
			if markColumn == "content" {
				mark = s.content
			}
			found[mark] = append(found[mark], &s)
		}
	}
	return found, nil
}

// couldBecome reports whether l, which has the resend's key and value, may be its failure.
func (s *sent) couldBecome(l *letter.Letter) bool {
	switch {
	case s.workflow != l.Workflow, s.group != l.Group:
		return false
	case l.Origin.Topic == s.topic:
		// Where both places are known they have been compared, unless a copy went somewhere unknown.
		return !l.Origin.Exact() || s.place == 0 || s.tries > 1
	}
	// The resend may have been passed on to another topic, but one that failed in the source is a new record.
	return l.Origin.Topic == "" || l.Origin.Topic != s.source.Topic
}

// linkArrivals finds the resend behind each letter: by where it landed, or else by its key and value.
func (tx *txn) linkArrivals(ctx context.Context, fresh []Incoming) error {
	if some, err := column[int](ctx, tx.session, raw(`SELECT 1 FROM sends LIMIT 1`)); err != nil || len(some) == 0 {
		return err
	}
	places, contents := make([]int64, len(fresh)), make([]int64, len(fresh))
	for i, a := range fresh {
		places[i] = a.FailureMark()
		if !a.NoPayload {
			contents[i] = letter.ContentMark(a.Original)
		}
	}
	byPlace, err := tx.sends(ctx, "place", slices.Clone(places))
	if err != nil {
		return err
	}
	byContent, err := tx.sends(ctx, "content", slices.Clone(contents))
	if err != nil {
		return err
	}
	linked, queues := map[letter.ID]letter.ID{}, map[likeness]*candidates{}
	for i, a := range fresh {
		var parent *sent
		if exact := byPlace[places[i]]; len(exact) > 0 {
			parent = exact[len(exact)-1]
		} else if same := byContent[contents[i]]; len(same) > 0 {
			key := likeness{contents[i], a.kind, a.Origin.Exact()}
			if queues[key] == nil {
				queues[key] = &candidates{queue: slices.DeleteFunc(slices.Clone(same), func(s *sent) bool { return !s.couldBecome(&a.Letter) })}
			}
			parent = queues[key].take(linked)
		}
		if parent != nil {
			if err := tx.link(ctx, parent, &a.Letter, linked); err != nil {
				return err
			}
		}
	}
	return tx.failAgain(ctx, linked)
}

// likeness is the same for letters that could have come from the same resends. Thousands of letters
// can have one key and value, so they share one pass over those.
type likeness struct {
	content, kind int64
	exact         bool
}

type candidates struct {
	queue    []*sent
	repeated *sent
}

// take prefers a resend that has no next letter yet. One that was repeated can have several.
func (c *candidates) take(linked map[letter.ID]letter.ID) *sent {
	for len(c.queue) > 0 {
		s := c.queue[0]
		c.queue = c.queue[1:]
		if s.tries > 1 {
			c.repeated = s
		}
		if s.next == 0 && linked[s.id] == 0 {
			return s
		}
	}
	return c.repeated
}

// link makes child the parent's descendant, and adds the parent to linked if it is the one that failed again.
func (tx *txn) link(ctx context.Context, parent *sent, child *letter.Letter, linked map[letter.ID]letter.ID) error {
	err := tx.exec(ctx, `UPDATE letters SET previous_id = ?, resends = ?, first_topic = ?, first_partition = ?, first_offset = ? WHERE id = ?`,
		parent.id, max(child.Resends, parent.resends+1), parent.source.Topic, parent.source.Partition, parent.source.Offset, child.ID)
	// Another group's failure on a resend counts towards the limit, or two rules could feed each other.
	// It says nothing of how the parent's own group fared.
	sameReader := parent.group == child.Group && (child.Group != "" || parent.workflow == child.Workflow)
	if err != nil || !sameReader || parent.next != 0 || linked[parent.id] != 0 {
		return err
	}
	linked[parent.id] = child.ID
	return tx.exec(ctx, `UPDATE letters SET next_id = ? WHERE id = ?`, child.ID, parent.id)
}

// failAgain marks the resent letters among those that have a next one. One that is still scheduled
// is marked when its resend is acknowledged.
func (tx *txn) failAgain(ctx context.Context, next map[letter.ID]letter.ID) error {
	var moves []move
	for _, id := range slices.Sorted(maps.Keys(next)) {
		moves = append(moves, move{id: id, to: letter.FailedAgain, detail: "became letter " + next[id].String()})
	}
	_, err := tx.move(ctx, moves, []letter.State{letter.Resent}, Cause{Actor: System, Reason: "the resend failed"}, 0)
	return err
}

// linkEarly links letters that arrived after the id since, before their resends' places were known,
// and that their content did not give away.
func (tx *txn) linkEarly(ctx context.Context, since letter.ID, places []int64) error {
	const query = `SELECT l.id, l.resends, k.workflow, k.group_name, k.topic, l.origin_partition, l.origin_offset
		FROM letters l CROSS JOIN kinds k WHERE k.id = l.kind AND l.id > ? AND l.previous_id = 0`
	recent, err := collect(ctx, tx.session, raw(query, since), func(l *letter.Letter) []any {
		return []any{&l.ID, &l.Resends, &l.Workflow, &l.Group, &l.Origin.Topic, &l.Origin.Partition, &l.Origin.Offset}
	})
	if err != nil || len(recent) == 0 {
		return err
	}
	byPlace, err := tx.sends(ctx, "place", places)
	if err != nil {
		return err
	}
	linked := map[letter.ID]letter.ID{}
	for _, l := range recent {
		for _, parent := range byPlace[letter.PlaceMark(l.Origin)] {
			if err := tx.link(ctx, parent, &l, linked); err != nil {
				return err
			}
		}
	}
	return nil
}
