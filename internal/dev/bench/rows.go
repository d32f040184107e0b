package main

import (
	"math"
	"time"
)

const (
	partitions = 8
	keys       = 10_000
	// residentLimit is what a process may take for each stream that has the default BufferBytes.
	residentLimit = 200e6
)

// row is a piece of work, and the targets for it.
type row struct {
	name, work string
	targets    []target
}

// target bounds a figure. The figure is that of one trial, or its ratio to or excess over another's in the same round.
type target struct {
	what     string
	figure   figure
	of, over *trial
	excess   bool
	bound    bound
	limit    float64
}

// bound is how a figure must stand to its limit.
type bound string

const (
	atMost  bound = "at most"
	atLeast bound = "at least"
	under   bound = "under"
	above   bound = "above"
)

func (b bound) holds(value, limit float64) bool {
	return map[bound]bool{atMost: value <= limit, atLeast: value >= limit, under: value < limit, above: value > limit}[b] && !math.IsInf(value, 0)
}

// figure is one thing that a trial measures, in the unit in which it is shown.
type figure struct {
	unit     string
	decimals int
	read     func(result) float64
}

var (
	cpu         = figure{" µs", 2, func(r result) float64 { return r.cpu * 1e6 }}
	efficiency  = figure{"", 0, func(r result) float64 { return 1 / r.cpu }}
	throughput  = figure{"/s", 0, func(r result) float64 { return 1 / r.elapsed }}
	allocations = figure{"", 2, func(r result) float64 { return r.allocations }}
	resident    = figure{" MB", 0, func(r result) float64 { return r.resident / 1e6 }}
	peakHeap    = figure{" MB", 0, func(r result) float64 { return r.peakHeap / 1e6 }}
	lastHeap    = figure{" MB", 0, func(r result) float64 { return r.lastHeap / 1e6 }}
	idleCPU     = figure{"%", 1, func(r result) float64 { return r.idleCPU * 100 }}
	p50         = figure{" ms", 1, func(r result) float64 { return r.p50 * 1e3 }}
	p99         = figure{" ms", 1, func(r result) float64 { return r.p99 * 1e3 }}
	compiling   = figure{"%", 0, func(r result) float64 { return r.compiling * 100 }}
	collecting  = figure{"%", 0, func(r result) float64 { return r.collecting * 100 }}
	retries     = figure{"", 0, func(r result) float64 { return r.retries }}
)

// plan returns every trial in the order of a round, in which rivals stand close together, and every row.
// Sizes and waits are in proportion to records.
func plan(records int) ([]*trial, []row) {
	share := func(full int) int { return max(int(int64(full)*int64(records)/defaultRecords), 1) }
	wait := func(full time.Duration) time.Duration {
		return time.Duration(share(int(full.Milliseconds()))) * time.Millisecond
	}
	var trials []*trial
	add := func(name, label string, e engine, j job, changes ...func(*trial)) *trial {
		t := &trial{name: name, label: label, setup: setup{Engine: e, Job: j}, in: input{records: records, partitions: partitions, keys: keys}}
		for _, change := range changes {
			change(t)
		}
		trials = append(trials, t)
		return t
	}
	// The JVM gets a longer run-up, of the same records, for its compilers to finish.
	warmed := func(t *trial) { t.runUp, t.in.records = 2*records, 3*records }
	half := func(t *trial) { t.in.records = records / 2 }
	exactlyOnce := func(t *trial) { t.ExactlyOnce = true }
	live := func(backlog int) func(*trial) {
		return func(t *trial) {
			t.LowLatency, t.in.live = true, share(6*liveRate)
			t.in.records = backlog + t.in.live
		}
	}
	waiting := func(concurrency, full int) func(*trial) {
		return func(t *trial) {
			t.Concurrency, t.in = concurrency, input{records: max(share(full), 10), partitions: 1, keys: 1000}
		}
	}
	parking := func(parked int) func(*trial) {
		return func(t *trial) { t.Parking, t.in.parked, t.in.records = true, parked, records*5/2+parked }
	}

	var (
		streamsSplit = add("streams-split", "Split: Kafka Streams", kafkaStreams, splitJob, warmed)
		avro         = add("avro", "Avro split: Spillway", spillway, avroJob, func(t *trial) { t.in.avro = true })
		badSplit     = add("bad-split", "Split, 10% of unknown type: Spillway", spillway, splitJob, func(t *trial) { t.in.flaw = unknownType })
		loop         = add("franz-loop", "Split: bare franz-go loop", franzLoop, splitJob)
		split        = add("split", "Split: Spillway", spillway, splitJob)
		stuck        = add("stuck", "Split beside a stuck stream: Spillway", spillway, splitJob, func(t *trial) {
			t.stuck = input{records: records / 5, partitions: partitions, keys: keys}
		})
		once        = add("exactly-once", "Split, exactly-once: Spillway", spillway, splitJob, exactlyOnce)
		streamsOnce = add("streams-exactly-once", "Split, exactly-once: Kafka Streams", kafkaStreams, splitJob, warmed, exactlyOnce)

		wide = add("partitions", "Split, 80 partitions: Spillway", spillway, splitJob, func(t *trial) { t.in.partitions *= 10 })
		many = add("streams", "Split, 10 streams: Spillway", spillway, splitJob, func(t *trial) {
			t.streams, t.in.records, t.idle = 10, records/4, wait(5*time.Second)
		})
		deep = add("backlog", "Split, ten times the backlog: Spillway", spillway, splitJob, func(t *trial) { t.in.records *= 10 })

		streamsJSON = add("streams-json", "JSON: Kafka Streams", kafkaStreams, jsonJob, warmed)
		json        = add("json", "JSON: Spillway", spillway, jsonJob)
		badJSON     = add("bad-json", "JSON, 10% malformed: Spillway", spillway, jsonJob, func(t *trial) { t.in.flaw = cutJSON })

		bareSarama = add("sarama-loop", "Split: bare sarama loop", saramaLoop, splitJob, half)
		onSarama   = add("sarama", "Split: Spillway on sarama", spillwaySarama, splitJob, half)

		sequential = add("sequential", "5 ms callback: Spillway", spillway, waitJob, waiting(1, 600))
		concurrent = add("concurrent", "5 ms callback, `Concurrency: 64`: Spillway", spillway, waitJob, waiting(64, 40_000))

		loopLatency    = add("franz-loop-latency", "Latency: bare franz-go loop", franzLoop, splitJob, live(records/20))
		latency        = add("latency", "Latency: Spillway", spillway, splitJob, live(records/20))
		streamsLatency = add("streams-latency", "Latency: Kafka Streams", kafkaStreams, splitJob, live(records))

		outage = add("outage", "Split after an outage: Spillway", spillway, splitJob, half, func(t *trial) { t.outage = wait(10 * time.Second) })

		unparked = add("none-parked", "Split, none parked: Spillway", spillway, splitJob, parking(0))
		parked   = add("parked", "Split past parked records: Spillway", spillway, splitJob, parking(share(100_000)))
	)

	ratio := func(what string, f figure, of, over *trial, b bound, limit float64) target {
		return target{what: what, figure: f, of: of, over: over, bound: b, limit: limit}
	}
	memory := func(t *trial) target {
		return target{what: "Peak resident memory", figure: resident, of: t, bound: under, limit: residentLimit / 1e6 * float64(max(t.streams, 1))}
	}
	againstStreams := func(ours, theirs *trial) []target {
		return []target{
			ratio("Records per CPU-second, over Kafka Streams'", efficiency, ours, theirs, atLeast, 1.5),
			ratio("Peak resident memory, over Kafka Streams'", resident, ours, theirs, atMost, 0.25),
		}
	}
	tenfold := func(t *trial) []target {
		return []target{ratio("CPU per record, over the plain split's", cpu, t, split, atMost, 1.3), memory(t)}
	}
	return trials, []row{
		{"split", "Split by header", []target{
			ratio("CPU per record, over the bare franz-go loop's", cpu, split, loop, atMost, 1.25),
			{what: "Allocations per record, beyond the loop's", figure: allocations, of: split, over: loop, excess: true, bound: atMost, limit: 1},
			memory(split),
		}},
		{"sarama", "Split on sarama", []target{ratio("CPU per record, over the bare sarama loop's", cpu, onSarama, bareSarama, atMost, 1.25)}},
		{"streams-split", "Split by header", againstStreams(split, streamsSplit)},
		{"streams-json", "JSON decode, filter, map, encode", againstStreams(json, streamsJSON)},
		{"avro", "Avro split", []target{ratio("Throughput, over the header split's", throughput, avro, split, atLeast, 0.7)}},
		{"bad", "10% bad records, dead-lettered", []target{
			ratio("Throughput of the split, over clean", throughput, badSplit, split, atLeast, 0.8),
			ratio("Throughput of the JSON job, over clean", throughput, badJSON, json, atLeast, 0.8),
		}},
		{"exactly-once", "Exactly-once", []target{ratio("Throughput, over at-least-once", throughput, once, split, atLeast, 0.8)}},
		{"streams-exactly-once", "Exactly-once", []target{ratio("Throughput, over Kafka Streams'", throughput, once, streamsOnce, above, 1)}},
		{"concurrency", "A 5 ms callback, `Concurrency: 64`", []target{ratio("Throughput, over sequential", throughput, concurrent, sequential, atLeast, 50)}},
		{"latency", "Latency at 10,000 records/s", []target{ratio("p99, over the bare franz-go loop's", p99, latency, loopLatency, atMost, 1.5)}},
		{"streams-latency", "Latency at 10,000 records/s", []target{ratio("p99, over Kafka Streams'", p99, latency, streamsLatency, under, 1)}},
		{"stuck", "One stream stuck in an outage", []target{ratio("The other's throughput, over its own alone", throughput, stuck, split, atLeast, 0.95)}},
		{"partitions", "Ten times the partitions", tenfold(wide)},
		{"many-streams", "Ten streams", append(tenfold(many), target{what: "Share of a core when all are idle", figure: idleCPU, of: many, bound: atMost, limit: 1})},
		{"backlog", "Ten times the backlog", tenfold(deep)},
		{"outage", "Every destination down", []target{memory(outage)}},
		{"parking", "Records parked", []target{
			ratio("Throughput of healthy keys, over none parked", throughput, parked, unparked, atLeast, 0.5),
			{what: "Live heap, beyond none parked", figure: lastHeap, of: parked, over: unparked, excess: true, bound: atMost, limit: parkingLimit / 1e6},
		}},
	}
}
