// Ledger books payments. It is an app as a user would write it: outside the module, with a handler,
// sinks and a meter provider of its own.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spillway-streams/spillway/processor"
)

func main() {
	broker := flag.String("broker", "localhost:9092", "a Kafka broker")
	dir := flag.String("dir", ".", "where the books are kept")
	limit := flag.Int64("limit", 1000, "the largest payment, in cents")
	flag.Parse()
	if err := run(*broker, *dir, *limit); err != nil {
		log.Fatal(err)
	}
}

func run(broker, dir string, limit int64) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// The provider is never shut down, so the last totals appear only if Spillway flushes it.
	topo, config, err := build(dir, limit, newMeters(filepath.Join(dir, "totals")))
	if err != nil {
		return err
	}
	config.Brokers = []string{broker}
	app, err := processor.New(topo, config)
	if err != nil {
		return err
	}
	return app.Run(ctx)
}
