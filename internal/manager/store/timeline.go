package store

import (
	"context"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// Lengths of time in milliseconds. Minutes are kept for longer than any timeline that needs them.
const (
	minute      = int64(time.Minute / time.Millisecond)
	hour        = 60 * minute
	minutesKept = 9 * hour
)

type slotKey struct {
	width, slot           int64
	workflow, fingerprint string
}

// slotCounts are changes to the table slots.
type slotCounts map[slotKey]int64

func (c slotCounts) add(l *letter.Letter, failedAt, now, n int64) {
	c[slotKey{hour, failedAt / hour, l.Workflow, l.Fingerprint}] += n
	if failedAt > now-minutesKept {
		c[slotKey{minute, failedAt / minute, l.Workflow, l.Fingerprint}] += n
	}
}

func (tx *txn) countSlots(ctx context.Context, counts slotCounts) error {
	var rows [][]any
	for key, n := range counts {
		rows = append(rows, []any{key.width, key.slot, key.workflow, key.fingerprint, n})
	}
	if err := tx.insert(ctx, `slots`, rows, `ON CONFLICT (width, slot, workflow, fingerprint) DO UPDATE SET n = slots.n + excluded.n`); err != nil {
		return err
	}
	return tx.exec(ctx, `DELETE FROM slots WHERE width = ? AND slot < ?`, minute, (tx.now-minutesKept)/minute)
}

// Timeline counts letters by the time of their failure.
type Timeline struct {
	Start       time.Time          `json:"start"`
	StepSeconds int64              `json:"step_seconds"`
	Steps       int                `json:"steps"`
	Causes      map[string][]int64 `json:"causes" doc:"For each fingerprint, a count for each step."`
}

// Timeline covers the last span of time, in letters of any state. Empty workflows means all.
func (s *Store) Timeline(ctx context.Context, workflows []string, span time.Duration) (Timeline, error) {
	if span < time.Minute || span > 366*24*time.Hour {
		return Timeline{}, Errorf(ErrInvalid, "a timeline covers from 1m to 366d")
	}
	if err := (Filter{Workflow: workflows}).Check(); err != nil {
		return Timeline{}, err
	}
	step := time.Minute
	for _, longer := range []time.Duration{5 * time.Minute, time.Hour, 3 * time.Hour, 12 * time.Hour, 24 * time.Hour, 7 * 24 * time.Hour} {
		if span/step > 96 {
			step = longer
		}
	}
	steps, ms := int((span+step-1)/step), step.Milliseconds()
	end := (s.Now().UnixMilli()/ms + 1) * ms
	start := end - int64(steps)*ms

	width := hour
	if step < time.Hour {
		width = minute
	}
	query := concat(raw(`SELECT fingerprint, (slot - ?) / ?, CAST(SUM(n) AS BIGINT) FROM slots`, start/width, ms/width),
		where(raw(`width = ? AND slot >= ? AND slot < ? AND n > 0`, width, start/width, end/width), in("workflow", workflows)))
	line := Timeline{Start: time.UnixMilli(start).UTC(), StepSeconds: ms / 1000, Steps: steps, Causes: map[string][]int64{}}
	var fingerprint string
	var index, n int64
	err := s.read.each(ctx, concat(query, raw(`GROUP BY 1, 2`)), []any{&fingerprint, &index, &n}, func() error {
		if line.Causes[fingerprint] == nil {
			line.Causes[fingerprint] = make([]int64, steps)
		}
		line.Causes[fingerprint][index] = n
		return nil
	})
	return line, err
}
