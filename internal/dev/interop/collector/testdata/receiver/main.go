// Receiver runs the OpenTelemetry Collector's OTLP receiver on a free loopback port, for the protocol
// that its argument names: grpc or http. It is a module of its own, so that the library never
// requires the Collector.
//
// It prints its address, and then a line of JSON for each export. It ends when its input does.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"

	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: receiver grpc|http")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, protocol string) error {
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	chosen := map[string]any{protocol: map[string]any{"endpoint": "127.0.0.1:0", "include_metadata": true}}
	if err := confmap.NewFromStringMap(map[string]any{"protocols": chosen}).Unmarshal(config); err != nil {
		return err
	}

	var printing sync.Mutex
	out := json.NewEncoder(os.Stdout)
	printer, err := consumer.NewMetrics(func(ctx context.Context, metrics pmetric.Metrics) error {
		text, err := new(pmetric.JSONMarshaler).MarshalMetrics(metrics)
		if err != nil {
			return err
		}
		printing.Lock()
		defer printing.Unlock()
		return out.Encode(map[string]any{"tenant": client.FromContext(ctx).Metadata.Get("x-tenant"), "request": json.RawMessage(text)})
	})
	if err != nil {
		return err
	}

	// The receiver tells only its log which port it took.
	core, logged := observer.New(zap.InfoLevel)
	settings := receivertest.NewNopSettings(factory.Type())
	settings.Logger = zap.New(core)
	receiver, err := factory.CreateMetrics(ctx, settings, config, printer)
	if err != nil {
		return err
	}
	if err := receiver.Start(ctx, componenttest.NewNopHost()); err != nil {
		return err
	}
	started := logged.FilterFieldKey("endpoint").All()
	if len(started) != 1 {
		return errors.New("the receiver did not log one address")
	}
	if err := out.Encode(started[0].ContextMap()["endpoint"]); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, receiver.Shutdown(ctx))
}
