package metrics_test

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/metrics"
)

func ExampleTags() {
	lost, _ := otel.Meter("shop").Int64Counter("shop.orders.lost")
	handler := handlers.Func(func(ctx context.Context, f handlers.Failure) handlers.Decision {
		lost.Add(ctx, 1, metrics.Tags(f))
		return handlers.Continue()
	})
	fmt.Println(handler.Handle(context.Background(), handlers.Failure{}))
	// Output: continue
}
