// Bench measures Spillway beside a bare franz-go loop, in one run, and exits with 1 if a target is missed.
//
// The broker is the embedded one, in this process. Each contestant runs in a process of its own, so
// that its CPU time and memory are its alone. It needs Linux, and about 6 GB of memory.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"time"
)

const childVariable = "SPILLWAY_BENCH_TRIAL"

func main() {
	log.SetFlags(0)
	var t trial
	if json.Unmarshal([]byte(os.Getenv(childVariable)), &t) == nil {
		if err := contend(t); err != nil {
			log.Fatal(err)
		}
		return
	}
	records := flag.Int("records", 1_000_000, "how many records a run routes")
	rounds := flag.Int("rounds", 5, "how many times the contestants take turns")
	only := flag.String("only", "", "run one of: cpu, backlog, outage, parking")
	flag.Parse()

	r := &report{records: *records, rounds: *rounds}
	parts := []struct {
		name string
		run  func(context.Context, *arena) error
	}{{"cpu", r.cpu}, {"backlog", r.backlog}, {"outage", r.outage}, {"parking", r.parking}}
	ran := false
	for _, part := range parts {
		if *only != "" && *only != part.name {
			continue
		}
		ran = true
		if err := inArena(part.run); err != nil {
			log.Fatalf("%s: %v", part.name, err)
		}
	}
	if !ran || r.missed {
		log.Fatal("a target was missed, or -only names nothing")
	}
}

type report struct {
	records, rounds int
	missed          bool
}

const residentTarget = 200e6

func (r *report) target(met bool, format string, args ...any) {
	verdict := "met"
	if !met {
		verdict, r.missed = "MISSED", true
	}
	fmt.Printf("  %s: %s\n", fmt.Sprintf(format, args...), verdict)
}

func (r *report) resident(bytes float64) {
	r.target(bytes < residentTarget, "%.0f MB resident at the peak; target under %.0f", bytes/1e6, residentTarget/1e6)
}

// spread is the median and the range of some figures.
type spread struct{ median, low, high float64 }

func spreadOf[T any](items []T, figure func(T) float64) spread {
	figures := make([]float64, len(items))
	for i, item := range items {
		figures[i] = figure(item)
	}
	slices.SortFunc(figures, cmp.Compare)
	return spread{figures[len(figures)/2], figures[0], figures[len(figures)-1]}
}

func (s spread) String() string { return fmt.Sprintf("%.2f (%.2f to %.2f)", s.median, s.low, s.high) }

// duel runs two trials in turn, round after round, and prints each one's medians.
func (r *report) duel(ctx context.Context, a *arena, names [2]string, trials [2]trial) ([][2]result, error) {
	rounds := make([][2]result, r.rounds)
	for round := range rounds {
		for turn := range 2 {
			side := (turn + round) % 2
			var err error
			if rounds[round][side], err = a.run(ctx, trials[side]); err != nil {
				return nil, err
			}
		}
	}
	for side, name := range names {
		each := func(figure func(result) float64) float64 {
			return spreadOf(rounds, func(pair [2]result) float64 { return figure(pair[side]) / float64(r.records) }).median
		}
		fmt.Printf("  %-18s %5.2f µs of CPU and %4.1f allocations a record, %8.0f records/s\n", name,
			each(func(x result) float64 { return float64(x.CPU.Microseconds()) }), each(func(x result) float64 { return x.Allocations }),
			1/each(func(x result) float64 { return x.Elapsed.Seconds() }))
	}
	return rounds, nil
}

func (r *report) cpu(ctx context.Context, a *arena) error {
	fmt.Printf("Routing %d records of %d bytes, %d partitions, metrics on; medians of %d\n", r.records, valueBytes, partitions, r.rounds)
	source, err := a.fill(ctx, 0, r.records)
	if err != nil {
		return err
	}
	rounds, err := r.duel(ctx, a, [2]string{"bare franz-go loop", "Spillway"}, [2]trial{{Source: source, Records: r.records, Bare: true}, {Source: source, Records: r.records}})
	if err != nil {
		return err
	}
	ratio := spreadOf(rounds, func(pair [2]result) float64 { return pair[1].CPU.Seconds() / pair[0].CPU.Seconds() })
	r.target(ratio.median <= 1.5, "%v times the loop's CPU; target at most 1.5", ratio)
	r.resident(spreadOf(rounds, func(pair [2]result) float64 { return pair[1].Resident }).high)
	return nil
}

func (r *report) backlog(ctx context.Context, a *arena) error {
	fmt.Printf("Routing %d records\n", 10*r.records)
	return r.memory(ctx, a, trial{Records: 10 * r.records})
}

func (r *report) outage(ctx context.Context, a *arena) error {
	fmt.Printf("Routing %d records, with every destination down for the first 15 s\n", r.records)
	return r.memory(ctx, a, trial{Records: r.records, Outage: 15 * time.Second})
}

func (r *report) memory(ctx context.Context, a *arena, t trial) (err error) {
	if t.Source, err = a.fill(ctx, 0, t.Records); err != nil {
		return err
	}
	measured, err := a.run(ctx, t)
	if err == nil {
		r.resident(measured.Resident)
	}
	return err
}

func (r *report) parking(ctx context.Context, a *arena) error {
	const parked = 100_000
	fmt.Printf("Routing %d records past %d parked ones, each retried every %v; medians of %d\n", r.records, parked, retryInterval, r.rounds)
	var trials [2]trial
	for side := range trials {
		source, err := a.fill(ctx, side*parked, r.records)
		if err != nil {
			return err
		}
		trials[side] = trial{Source: source, Records: r.records, Parking: true, Parked: side * parked}
	}
	rounds, err := r.duel(ctx, a, [2]string{"none parked", "parked"}, trials)
	if err != nil {
		return err
	}
	ratio := spreadOf(rounds, func(pair [2]result) float64 { return pair[0].Elapsed.Seconds() / pair[1].Elapsed.Seconds() })
	r.target(ratio.median >= 0.5, "%v of the normal throughput; target at least 0.5", ratio)
	heap := spreadOf(rounds, func(pair [2]result) float64 { return pair[1].Heap }).high
	// What the stream has without parked records is under its other limit, BufferBytes.
	extra := spreadOf(rounds, func(pair [2]result) float64 { return pair[1].Heap - pair[0].Heap }).high
	resident := spreadOf(rounds, func(pair [2]result) float64 { return pair[1].Resident }).high
	r.target(extra <= parkingLimit, "%.0f MB more live heap than with none parked (%.0f MB in all, %.0f MB resident at the peak); the limit is %.0f",
		extra/1e6, heap/1e6, resident/1e6, parkingLimit/1e6)
	return nil
}
