package store

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/search"
)

// blockSize is how many ids share a row of the search index. It is part of the stored format.
const blockSize = 64

// SearchIndex tells which blocks of letters may hold a text. It is filled after the letters are stored,
// so ingestion never waits for it. A search reads the blocks that it does not cover yet, so its results
// do not depend on how far the index has come.
type SearchIndex struct{ store *Store }

// SearchIndex returns the store's index.
func (s *Store) SearchIndex() SearchIndex { return SearchIndex{s} }

// block is a row of the index on its way in.
type block struct {
	number int64
	// mark is that of its row in stale_blocks, or 0 for a block that is new to the index.
	mark  int64
	terms string
}

// markStale has searches read the blocks of some letters that have changed, until they are indexed again.
func (tx *txn) markStale(ctx context.Context, ids []letter.ID) error {
	var rows [][]any
	seen := map[int64]bool{}
	for _, id := range ids {
		if number := int64(id) / blockSize; !seen[number] {
			seen[number], rows = true, append(rows, []any{number, rand.Int64() | 1})
		}
	}
	return tx.insert(ctx, `stale_blocks`, rows, `ON CONFLICT (block) DO UPDATE SET mark = excluded.mark`)
}

// Update indexes every full block that is new or stale. Its transactions are short, so that other writers get their turns.
func (x SearchIndex) Update(ctx context.Context) error {
	const bytesPerTransaction = 256 << 10
	document := search.NewDocument()
	for {
		due, err := x.due(ctx)
		if err != nil || len(due) == 0 {
			return err
		}
		ready, size := 0, 0
		for ; ready < len(due) && size < bytesPerTransaction; ready++ {
			if due[ready].terms, err = x.read(ctx, due[ready].number, document); err != nil {
				return err
			}
			size += len(due[ready].terms)
		}
		if err := x.store.write(ctx, func(tx *txn) error { return x.put(ctx, tx, due[:ready]) }); err != nil {
			return err
		}
	}
}

// due returns some stale blocks, and then the next new ones.
func (x SearchIndex) due(ctx context.Context) ([]block, error) {
	const limit = 64
	db := x.store.read
	covered, err := db.counter(ctx, "search")
	if err != nil {
		return nil, err
	}
	last, err := db.lastID(ctx)
	if err != nil {
		return nil, err
	}
	due, err := collect(ctx, db, raw(`SELECT block, mark FROM stale_blocks WHERE block < ? LIMIT ?`, covered, limit),
		func(b *block) []any { return []any{&b.number, &b.mark} })
	for number := covered; number < min(int64(last+1)/blockSize, covered+limit); number++ {
		due = append(due, block{number: number})
	}
	return due, err
}

// read returns the terms of a block. It holds one letter in memory at a time.
func (x SearchIndex) read(ctx context.Context, number int64, document *search.Document) (string, error) {
	const query = `SELECT l.error, b.key, b.value FROM letters l CROSS JOIN bodies b WHERE b.id = l.id AND l.id BETWEEN ? AND ? AND b.id BETWEEN ? AND ?
		UNION ALL SELECT '', key, value FROM versions WHERE name IN ('fetched', 'edited') AND letter BETWEEN ? AND ?`
	first, last := number*blockSize, (number+1)*blockSize-1
	var message, key, value sql.RawBytes
	err := x.store.read.each(ctx, raw(query, first, last, first, last, first, last), []any{&message, &key, &value}, func() error {
		document.Add(message)
		document.AddKey(key)
		document.Add(value)
		return nil
	})
	return strings.Join(document.Take(), " "), err
}

// put stores each block, unless another replica has done so or its letters have changed again since they were read.
func (SearchIndex) put(ctx context.Context, tx *txn, blocks []block) error {
	remove, insert := `DELETE FROM search WHERE rowid = ?`, `INSERT INTO search (rowid, terms) VALUES (?, ?)`
	if tx.postgres {
		remove, insert = `DELETE FROM search WHERE block = ?`, `INSERT INTO search VALUES (?, array_to_tsvector(string_to_array(?, ' ')))`
	}
	// All are claimed first. SQLite would write out its pending terms at each of these statements.
	var claimed []block
	for _, b := range blocks {
		claim := raw(`DELETE FROM stale_blocks WHERE block = ? AND mark = ? RETURNING 1`, b.number, b.mark)
		if b.mark == 0 {
			claim = raw(`UPDATE counters SET last = last + 1 WHERE name = 'search' AND last = ? RETURNING 1`, b.number)
		}
		won, err := column[int](ctx, tx.session, claim)
		if err == nil && len(won) > 0 && b.mark != 0 {
			err = tx.exec(ctx, remove, b.number)
		}
		if err != nil {
			return err
		}
		if len(won) > 0 && b.terms != "" {
			claimed = append(claimed, b)
		}
	}
	for _, b := range claimed {
		if err := tx.exec(ctx, insert, b.number, b.terms); err != nil {
			return err
		}
	}
	return nil
}

// narrow limits q to the blocks that may hold its texts.
func (x SearchIndex) narrow(ctx context.Context, q *query) error {
	// Up to fewBlocks, reading them all is the quickest way. Beyond manyBlocks, the text is too common for the index to help.
	const fewBlocks, manyBlocks = 128, 4000
	expression := q.termExpression()
	if expression == "" || q.byID {
		return nil
	}
	// The index is asked last. A block that is indexed meanwhile is then found twice, and is never missed.
	db := x.store.read
	covered, err := db.counter(ctx, "search")
	if err != nil {
		return err
	}
	last, err := db.lastID(ctx)
	if err != nil {
		return err
	}
	blocks, err := column[int64](ctx, db, raw(`SELECT block FROM stale_blocks LIMIT ?`, manyBlocks+1))
	if err != nil {
		return err
	}
	matching, err := x.match(ctx, expression, manyBlocks+1)
	blocks = append(blocks, matching...)
	if err != nil || len(blocks) > manyBlocks {
		return err
	}
	if uncovered := int64(last)/blockSize + 1 - covered; int64(len(blocks))+uncovered > fewBlocks {
		q.rows = slices.Insert(q.rows, 0, raw(`(l.id >= ? OR l.id / `+strconv.Itoa(blockSize)+` IN (`+numbers(append(blocks, covered), ", ")+`))`, covered*blockSize))
		return nil
	}
	for number := covered; number <= max(covered, int64(last)/blockSize); number++ {
		blocks = append(blocks, number)
	}
	slices.Sort(blocks)
	q.blocks = slices.Compact(blocks)
	return nil
}

func numbers(all []int64, separator string) string {
	texts := make([]string, len(all))
	for i, n := range all {
		texts[i] = strconv.FormatInt(n, 10)
	}
	return strings.Join(texts, separator)
}

// termExpression returns what the index is asked, or "" if the texts are too short for it.
func (q *query) termExpression() string {
	and, or := " AND ", " OR "
	if q.postgres {
		and, or = " & ", " | "
	}
	var parts []string
	if q.key != "" {
		parts = append(parts, search.KeyTerm([]byte(q.key)))
	}
	for _, text := range q.texts {
		switch short, long := text.Terms(); {
		case len(long) > 0:
			parts = append(parts, "(("+strings.Join(long, and)+")"+or+"("+search.ShortOnly+and+strings.Join(short, and)+"))")
		case len(short) > 0:
			parts = append(parts, strings.Join(short, and))
		}
	}
	return strings.Join(parts, and)
}

func (x SearchIndex) match(ctx context.Context, expression string, limit int) ([]int64, error) {
	if !x.store.read.postgres {
		return column[int64](ctx, x.store.read, raw(`SELECT rowid FROM search WHERE search MATCH ? LIMIT ?`, expression, limit))
	}
	tx, err := x.store.reader.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }() // It changes nothing.
	// The terms are stored out of line, so the planner takes the table for small and would read it all.
	db := session{tx, true}
	if err := db.exec(ctx, `SET LOCAL enable_seqscan = off`); err != nil {
		return nil, err
	}
	return column[int64](ctx, db, raw(`SELECT block FROM search WHERE terms @@ CAST(CAST(? AS TEXT) AS TSQUERY) LIMIT ?`, expression, limit))
}
