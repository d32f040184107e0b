// Package stage runs an example on the embedded broker, and prints what became of its records.
// It is scenery for the demos, and not a pattern for apps.
package stage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/dev/devbroker"
	"github.com/spillway-streams/spillway/internal/observe/metrictest"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/topology"
)

// Topic is a topic that a demo needs.
type Topic struct {
	Name       string
	Partitions int32
	Settings   map[string]string
}

// Play is a demo.
type Play struct {
	Topology *topology.Topology
	Config   processor.Config
	Topics   []Topic
	Records  []record.Record
}

// Run feeds the records, runs the app until each has its outcome, and prints the topology, the
// outcomes, the failures and the first dead letter.
func Run(ctx context.Context, out io.Writer, play Play) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	broker, err := devbroker.Start()
	if err != nil {
		return err
	}
	defer broker.Close()
	for _, topic := range play.Topics {
		if err := broker.CreateTopic(topic.Name, topic.Partitions, topic.Settings); err != nil {
			return err
		}
	}
	connect := []kgo.Opt{kgo.SeedBrokers(broker.ListenAddrs()...)}
	if err := devbroker.Write(ctx, connect, play.Records...); err != nil {
		return err
	}

	reader := sdkmetric.NewManualReader()
	config := play.Config
	config.Brokers, config.Logger = broker.ListenAddrs(), slog.New(slog.DiscardHandler)
	config.Metrics.Provider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	app, err := processor.New(play.Topology, config)
	if err != nil {
		return err
	}
	points, err := runUntilDone(ctx, app, reader, len(play.Records))
	if err != nil {
		return err
	}
	letters, err := readLetters(ctx, connect, app)
	if err != nil {
		return err
	}

	var text strings.Builder
	fmt.Fprintf(&text, "Topology\n\n%s\n", play.Topology.Describe())
	printOutcomes(&text, points)
	printFailures(&text, points)
	if len(letters) > 0 {
		printLetter(&text, &letters[0], len(letters))
	}
	_, err = io.WriteString(out, text.String())
	return err
}

func runUntilDone(ctx context.Context, app *processor.App, reader sdkmetric.Reader, records int) (metrictest.Points, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	result := make(chan error, 1)
	go func() { result <- app.Run(running) }()
	for {
		var collected metricdata.ResourceMetrics
		err := reader.Collect(ctx, &collected)
		if points := metrictest.Of(&collected); err != nil || points.Sum(metrics.Records) >= int64(records) {
			stop()
			return points, errors.Join(err, <-result)
		}
		select {
		case err := <-result:
			return nil, errors.Join(errors.New("the demo stopped early"), err, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func readLetters(ctx context.Context, connect []kgo.Opt, app *processor.App) ([]handlers.Letter, error) {
	var letters []handlers.Letter
	for _, topic := range app.Topics() {
		if !strings.HasSuffix(topic.Name, ".dlq") {
			continue
		}
		records, err := devbroker.Read(ctx, connect, topic.Name)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			letter, err := deadletter.FromRecord(r)
			if err != nil {
				return nil, err
			}
			letters = append(letters, letter)
		}
	}
	return letters, nil
}
