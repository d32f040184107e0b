package connectjson_test

import (
	"context"
	"fmt"

	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/connectjson"
)

func ExampleValues() {
	event, err := connectjson.Values().Decode(context.Background(), serde.Field{}, []byte(`{
		"schema": {"type": "struct", "name": "shop.orders.Envelope", "fields": [
			{"field": "op", "type": "string"},
			{"field": "after", "type": "struct", "name": "shop.orders.Value", "optional": true, "fields": [
				{"field": "placed", "type": "int64", "name": "io.debezium.time.MicroTimestamp"}]}]},
		"payload": {"op": "c", "after": {"placed": 1741089600000001}}}`))
	if err != nil {
		panic(err)
	}
	// A table stores this row's "placed" as a timestamp.
	if row, found := event.Field("after"); found {
		fmt.Println(row.Name(), string(row.Payload()))
	}
	// Output: shop.orders.Value {"placed": 1741089600000001}
}
