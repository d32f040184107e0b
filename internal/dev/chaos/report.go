//go:build linux

package main

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spillway-streams/spillway/internal/dev/chaos/check"
)

// result is the outcome of one trial.
type result struct {
	*check.Report
	mode string
	// faults counts those applied, by kind.
	faults map[string]int
	// level is that of the process that lived through the whole trial.
	level level
	// retries and outages are summed over all processes. parked is the most that one held.
	retries, outages int64
	parked           int
	violations       []string
}

func summary(results []*result) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...any) {
		for _, cell := range cells {
			_, _ = fmt.Fprint(table, cell, "\t")
		}
		_, _ = fmt.Fprintln(table)
	}
	row("mode", "faults", "records", "bad", "lost", "good lettered", "stale", "reordered", "repeats", "wrong letters", "wrong outputs", "longest stall", "goroutines", "heap MiB")
	records, faults, byKind := 0, 0, map[string]int{}
	for _, r := range results {
		applied := 0
		for name, n := range r.faults {
			applied, byKind[name] = applied+n, byKind[name]+n
		}
		records, faults = records+r.Records, faults+applied
		row(r.mode, applied, r.Records, r.Bad, r.Lost.N, r.GoodLettered.N, r.Stale.N, r.Reordered.N, r.Repeats.N, r.WrongLetters.N, r.WrongOutputs.N,
			r.Stall.Length.Round(100*time.Millisecond), fmt.Sprintf("%d to %d", r.level.goroutines.early, r.level.goroutines.late),
			fmt.Sprintf("%.1f to %.1f", mebibytes(r.level.heap.early), mebibytes(r.level.heap.late)))
	}
	_ = table.Flush() // A strings.Builder takes anything.
	var counts []string
	for _, k := range kinds {
		counts = append(counts, fmt.Sprintf("%s %d", k.name, byKind[k.name]))
	}
	fmt.Fprintf(&text, "\n%d records and %d faults: %s\n", records, faults, strings.Join(counts, ", "))
	for _, r := range results {
		for _, violation := range r.violations {
			fmt.Fprintf(&text, "\nVIOLATION in %s: %s\n", r.mode, violation)
		}
	}
	return text.String()
}
