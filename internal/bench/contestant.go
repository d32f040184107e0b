package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/readout"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

const (
	retryInterval = 5 * time.Second
	parkingLimit  = 128 << 20
)

// trial is one contestant's run.
type trial struct {
	Brokers         []string
	App, Source     string
	Records, Parked int
	Bare, Parking   bool
	Outage          time.Duration
}

// result is what it took, from the first healthy record to the last acknowledgement.
type result struct {
	CPU, Elapsed time.Duration
	Allocations  float64
	// Resident is the process's peak. Heap is what is live at the end.
	Resident, Heap float64
}

// meter measures from the first call of start to stop.
type meter struct {
	once   sync.Once
	began  time.Time
	before result
}

func (m *meter) start() { m.once.Do(func() { m.began, m.before = time.Now(), usage() }) }

func (m *meter) stop() result {
	elapsed, after := time.Since(m.began), usage()
	runtime.GC()
	return result{CPU: after.CPU - m.before.CPU, Elapsed: elapsed, Allocations: after.Allocations - m.before.Allocations, Resident: after.Resident, Heap: usage().Heap}
}

// usage reads /proc. The peak that getrusage gives would include the parent's.
func usage() result {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	number := func(file, pattern string) float64 {
		text, err := os.ReadFile(file)
		match := regexp.MustCompile(pattern).FindSubmatch(text)
		if match == nil {
			panic(fmt.Sprint("the benchmark needs Linux's ", file, ": ", err))
		}
		sum := 0.0
		for _, digits := range match[1:] {
			n, _ := strconv.ParseFloat(string(digits), 64) // The pattern admits only digits.
			sum += n
		}
		return sum
	}
	const tick = 10 * time.Millisecond
	return result{
		CPU:      time.Duration(number("/proc/self/stat", `\) (?:\S+ ){11}(\d+) (\d+)`)) * tick,
		Resident: number("/proc/self/status", `VmHWM:\s+(\d+) kB`) * 1024, Allocations: float64(memory.Mallocs), Heap: float64(memory.HeapAlloc),
	}
}

// contend runs a trial in this process, and prints its result. SPILLWAY_BENCH_PROFILE names a file for Spillway's CPU profile.
func contend(t trial) error {
	run := spillway
	if path := os.Getenv("SPILLWAY_BENCH_PROFILE"); t.Bare {
		run = bareLoop
	} else if path != "" {
		file, err := os.Create(path)
		if err := errors.Join(err, pprof.StartCPUProfile(file)); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	measured, err := run(context.Background(), t)
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(measured))
}

// bareLoop is the least that a program can do: it reuses each record, and commits without regard to
// acknowledgements. Acks, idempotence and compression are as Spillway's.
func bareLoop(ctx context.Context, t trial) (result, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.Brokers...), kgo.ConsumerGroup(t.App), kgo.ConsumeTopics(t.Source),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return result{}, err
	}
	defer client.Close()
	var m meter
	var failed error
	note := func(_ *kgo.Record, err error) {
		if err != nil {
			failed = err
		}
	}
	for routed := 0; routed < t.Records; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return result{}, err
		}
		m.start()
		fetches.EachRecord(func(r *kgo.Record) {
			for _, h := range r.Headers {
				if h.Key == "message-type" {
					r.Topic += "." + string(h.Value)
				}
			}
			client.Produce(ctx, r, note)
			routed++
		})
	}
	err = client.Flush(ctx)
	return m.stop(), errors.Join(err, failed)
}

var errFailing = errors.New("this record always fails")

func spillway(ctx context.Context, t trial) (result, error) {
	var m meter
	b := topology.New()
	topology.Source(b, t.Source, serde.View(), serde.View()).ToRouted("split", func(_ context.Context, r topology.Record[[]byte, []byte]) (string, error) {
		if r.MessageType == failing {
			return "", errFailing
		}
		m.start()
		return r.Origin.Topic + "." + r.MessageType, nil
	}, serde.View(), serde.View())
	topo, err := b.Build()
	if err != nil {
		return result{}, err
	}
	reader := sdkmetric.NewManualReader()
	config := processor.Config{
		AppID: t.App, Brokers: t.Brokers, Policy: handlers.Recommended(deadletter.Topic(deadletter.TopicConfig{})), Logger: slog.New(slog.DiscardHandler),
		Metrics: metrics.Config{Provider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))},
	}
	if t.Parking {
		config.Policy.Inner, config.Policy.Parking = handlers.Retry(retryInterval), &handlers.Parking{MaxBytes: parkingLimit}
	}
	app, err := processor.New(topo, config)
	if err != nil {
		return result{}, err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- app.Run(running) }()
	if err := awaitEnd(ctx, app, reader, t, ended); err != nil {
		return result{}, err
	}
	measured := m.stop()
	stop()
	return measured, <-ended
}

// awaitEnd collects the metrics every second, as an exporter might, until the backlog is gone.
func awaitEnd(ctx context.Context, app *processor.App, reader sdkmetric.Reader, t trial, ended <-chan error) error {
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		select {
		case err := <-ended:
			return errors.Join(errors.New("the app stopped early"), err)
		case <-ticker.C:
		}
		behind := partitions
		for _, p := range app.Status().Streams[0].Partitions {
			if p.Lag == 0 {
				behind--
			}
		}
		if behind > 0 && tick%100 != 0 {
			continue
		}
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(ctx, &collected); err != nil {
			return err
		}
		if points := readout.Of(&collected); points.Sum(metrics.Records) == int64(t.Records) && points.Sum(metrics.Parked) == int64(t.Parked) {
			return nil
		}
	}
}
