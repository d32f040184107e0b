package icebergtable

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	tables "github.com/spillway-streams/spillway/internal/iceberg"
)

// pageRows is the most letters in a Page.
const pageRows = 256

// Cursor is a place in a dead-letter table, as text that can be stored. Empty means the start.
// It stays good through snapshot expiry and compaction. In a table that was dropped and created
// again, it means the start.
type Cursor string

// Page is a part of what Read found.
type Page struct {
	// Letters has at most 256 letters, and may have none.
	Letters []handlers.Letter
	// Next is where to read from once this page and those before it are dealt with.
	Next Cursor
}

// Read yields the letters that the table gained after a cursor, and ends when it has caught up or
// yields an error. The table has the default schema.
//
// Reading on from the last page's Next misses no letter and repeats none. From an earlier page's,
// it misses none and may repeat some; their ids tell. Pages come roughly in the order of writing.
// If the table is missing, the error matches ErrUnknownTable. One marked handlers.Outage is worth another try.
func Read(ctx context.Context, catalog Catalog, name string, after Cursor) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		r := reading{yield: yield}
		if err := r.run(ctx, catalog, name, after); err != nil && !errors.Is(err, errStopped) {
			yield(Page{}, err)
		}
	}
}

var errStopped = errors.New("the caller stopped reading")

type reading struct {
	yield func(Page, error) bool
	// prefix is how every cursor of this table starts.
	prefix string
}

func (r *reading) emit(letters []handlers.Letter, through int64) error {
	if !r.yield(Page{Letters: letters, Next: Cursor(r.prefix + strconv.FormatInt(through, 10))}, nil) {
		return errStopped
	}
	return nil
}

// parse returns the sequence number that a cursor has reached in this table.
func (r *reading) parse(cursor Cursor) (int64, error) {
	if cursor == "" {
		return 0, nil
	}
	if parts := strings.Split(string(cursor), ":"); len(parts) == 3 && parts[0] == "v1" {
		if through, err := strconv.ParseInt(parts[2], 10, 64); err == nil && strings.HasPrefix(string(cursor), r.prefix) {
			return through, nil
		} else if err == nil {
			return 0, nil
		}
	}
	return 0, tables.Misconfigured(errors.New("the cursor is not one that this version of Read returns"))
}

func (r *reading) run(ctx context.Context, catalog Catalog, name string, after Cursor) error {
	if err := (&sink{config: Config{Catalog: catalog, Table: cmp.Or(name, ".")}}).Validate(); err != nil {
		return err
	}
	source := tables.Table{Catalog: catalog, Name: name}
	if err := source.Load(ctx); err != nil {
		return err
	}
	current := source.Current
	if err := checkSchema(current); err != nil {
		return tables.Misconfigured(fmt.Errorf("dead-letter table %s: %w", name, err))
	}
	r.prefix = "v1:" + current.Metadata().TableUUID().String() + ":"
	through, err := r.parse(after)
	if err != nil {
		return err
	}
	last, err := lastSequence(current.Properties())
	if err != nil || last == through {
		return err
	}
	if last < through { // The catalog was restored from a backup, so numbers will be used again.
		through = 0
	}
	if err := r.scan(ctx, current, through); errors.Is(err, errStopped) {
		return err
	} else if err != nil {
		return tables.Trouble("reading letters", err)
	}
	return r.emit(nil, last)
}

// scan reads files by their lowest sequence number, so every row below the next file's is behind it.
func (r *reading) scan(ctx context.Context, current *table.Table, through int64) error {
	scan := current.Scan(
		table.WithRowFilter(iceberg.GreaterThan(iceberg.Reference("sequence"), through)),
		table.WithArrowBatchSize(pageRows), table.WithMaxConcurrency(1))
	tasks, err := scan.PlanFiles(ctx)
	if err != nil {
		return err
	}
	column, _ := current.Schema().FindFieldByName("sequence")
	lowest := func(task table.FileScanTask) int64 {
		if bound := task.File.LowerBoundValues()[column.ID]; len(bound) == 8 {
			return int64(binary.LittleEndian.Uint64(bound))
		}
		return 0
	}
	slices.SortStableFunc(tasks, func(a, b table.FileScanTask) int { return cmp.Compare(lowest(a), lowest(b)) })
	for i, task := range tasks {
		through = max(through, lowest(task)-1)
		_, batches, err := scan.ReadTasks(ctx, tasks[i:i+1])
		if err != nil {
			return err
		}
		for batch, err := range batches {
			if err != nil {
				return err
			}
			letters := make([]handlers.Letter, batch.NumRows())
			for row := 0; row < len(letters) && err == nil; row++ {
				letters[row], err = FromRow(batch, row)
			}
			batch.Release()
			if err == nil && len(letters) > 0 {
				err = r.emit(letters, through)
			}
			if err != nil {
				return err
			}
		}
		// A scan that is cancelled can end early with no error.
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
