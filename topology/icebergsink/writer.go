package icebergsink

import (
	"bytes"
	"context"
	"fmt"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/spillway-streams/spillway/handlers"
	tables "github.com/spillway-streams/spillway/internal/iceberg"
	"github.com/spillway-streams/spillway/internal/iceberg/rows"
	"github.com/spillway-streams/spillway/topology"
)

// parallelTables is how many tables are written at once. Each holds one chunk of Arrow and one open file.
const parallelTables = 3

type writer struct {
	*settings
	env     topology.SinkEnv
	targets map[string]*target
	// sweepAt is the number of targets at which idle ones are forgotten.
	sweepAt int
	sources map[partition]*source
	// fullAt is when each namespace was last found to be at MaxTables.
	fullAt map[string]time.Time
	// made counts the tables that this writer has created in each namespace.
	made map[string]int
	// skipped counts the batch's rows that their tables had already.
	skipped int

	// These are reused from record to record.
	doc          rows.Document
	texts, names []string
	staged       []stagedRow
	scratch      []byte
}

type pendingRow struct {
	rows.Row
	from   *source
	offset int64
}

type stagedRow struct {
	rows.Row
	to *target
}

func newWriter(s *settings, env topology.SinkEnv) *writer {
	return &writer{
		settings: s, env: env, sweepAt: maxRemembered, scratch: make([]byte, 0, 16<<10),
		targets: map[string]*target{}, sources: map[partition]*source{}, fullAt: map[string]time.Time{}, made: map[string]int{},
	}
}

// add makes a row for each of the record's tables before it adds any, so a refusal leaves none behind.
func (w *writer) add(ctx context.Context, value any, named []string, at topology.Position) error {
	if err := w.doc.Load(value); err != nil {
		return tables.Refusal(ErrConversion, "", err)
	}
	names, err := w.tablesFor(named)
	if err != nil {
		return err
	}
	from := w.sourceOf(at)
	w.staged = w.staged[:0]
	for _, name := range names {
		t := w.target(name)
		err := w.stage(ctx, t, from, at.Offset)
		if err != nil && handlers.ClassOf(err) == handlers.ClassBadRecord && t.Current != nil && time.Since(t.loadedAt) >= trust {
			if err = w.load(ctx, t); err == nil {
				err = w.stage(ctx, t, from, at.Offset)
			}
		}
		if err != nil {
			return err
		}
	}
	w.skipped += len(names) - len(w.staged)
	for _, row := range w.staged {
		if len(row.to.pending) == 0 {
			row.to.generation = row.to.Generation
		}
		row.to.pending = append(row.to.pending, pendingRow{Row: row.Row, from: from, offset: at.Offset})
	}
	return nil
}

func (w *writer) stage(ctx context.Context, t *target, from *source, offset int64) error {
	if t.Current == nil {
		if err := w.ensure(ctx, t); err != nil {
			return err
		}
	}
	if held, err := t.holds(from, offset); held || err != nil {
		return err
	}
	row, err := w.encode(ctx, t)
	if err == nil {
		row.Data = bytes.Clone(row.Data)
		w.staged = append(w.staged, stagedRow{Row: row, to: t})
	}
	return err
}

// Flush commits to each table on its own. If some fail, the fences of the others leave their rows out next time.
func (w *writer) Flush(ctx context.Context) error {
	var group sync.WaitGroup
	results := make(chan error, len(w.targets))
	slots := make(chan struct{}, parallelTables)
	for _, t := range w.targets {
		if len(t.pending) > 0 {
			slots <- struct{}{}
			group.Go(func() {
				defer func() { <-slots }()
				results <- t.flush(ctx)
			})
		}
	}
	group.Wait()
	close(results)
	var failed error
	for err := range results {
		if failed == nil || handlers.ClassOf(err) == handlers.ClassFatal {
			failed = err
		}
	}
	if failed == nil && w.skipped > 0 && w.env.Logger != nil {
		w.env.Logger.InfoContext(ctx, "left out records at offsets that their tables have passed", "node", w.node, "rows", w.skipped)
	}
	w.skipped = 0
	return failed
}

func (t *target) flush(ctx context.Context) (err error) {
	defer func() {
		// This goroutine is not the stream's, so a panic in a catalog or a library would end the process.
		if value := recover(); value != nil {
			err = handlers.Fatal(fmt.Errorf("%w while committing to a table: %v\n%s", handlers.ErrPanic, value, debug.Stack()))
		}
	}()
	if err = t.Append(ctx, t.plan); err == nil {
		t.pending = nil
	}
	return err
}

// plan returns the batch's rows that are above their fences, and the fences that they move.
func (t *target) plan() (tables.Addition, error) {
	added := tables.Addition{Rows: make([]rows.Row, 0, len(t.pending)), Properties: iceberg.Properties{}}
	next := map[*source]int64{}
	for _, row := range t.pending {
		if held, err := t.holds(row.from, row.offset); err != nil {
			return tables.Addition{}, err
		} else if !held {
			added.Rows = append(added.Rows, row.Row)
			next[row.from] = max(next[row.from], row.offset+1)
		}
	}
	if len(added.Rows) > 0 && t.generation != t.Generation {
		return tables.Addition{}, tables.Trouble("committing to a table", rows.ErrStale)
	}
	for from, offset := range next {
		added.Properties[from.key] = strconv.FormatInt(offset, 10)
	}
	return added, nil
}

func (w *writer) Close() error {
	clear(w.targets)
	return nil
}
