package stored_test

import (
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

// What the fixtures of version 1 hold. Like them, it never changes.

const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

var failedAt = time.UnixMilli(1_767_225_600_456)

// records has binary bytes, nulls, empties, repeated headers, and a header in Spillway's own prefix.
func records() []record.Record {
	return []record.Record{
		{
			Topic: "orders", Partition: 3, Offset: 1 << 40, Key: []byte("k\x00\xff"), Value: []byte("{\"note\":\"é\"\n\xfe"),
			Timestamp: time.UnixMilli(1_767_225_000_123),
			Headers: record.NewHeaders(record.Text("a", "1"), record.Header{Key: "null"}, record.Text("a", ""),
				record.Text("\xff", "\x00"), record.Text("spillway.id", "theirs")),
		},
		{Topic: "orders", Offset: 0, Value: []byte{}, Timestamp: time.UnixMilli(-1)},
		{Topic: "orders", Offset: 1, Key: []byte{}, Timestamp: time.UnixMilli(1_767_225_000_124)},
	}
}

// letters sets every field in at least one letter.
func letters() []handlers.Letter {
	r := records()
	return []handlers.Letter{
		{
			ID: "00000000000000000000000000000001", Record: r[0], MessageType: "OrderPlaced",
			Group: "shop.orders", Stream: "orders", Node: "publish", Destination: "orders.paid",
			Stage: "serialize", Part: "value", Class: "bad_record",
			ErrorType: "malformed", ErrorMessage: "encoding: \"é\"\nis cut short",
			ErrorChain: []string{"*fmt.wrapError: encoding", "*errors.errorString: is cut short"},
			Stack:      "goroutine 1 [running]:\nmain.main()", Attempts: 3, FailedAt: failedAt,
			Redrives: 2, RedriveTopic: "shop.orders.redrive", TraceParent: traceParent,
		},
		{
			ID: "00000000000000000000000000000002", Record: r[1], MessageType: "N/A",
			Group: "shop.orders", Stream: "orders", Node: "source", Stage: "deserialize", Part: "key", Class: "unknown",
			ErrorType: "error", ErrorMessage: "no key", Attempts: 1, FailedAt: failedAt, Trimmed: true,
		},
		{
			ID: "00000000000000000000000000000003", Record: r[2], MessageType: "N/A",
			Group: "shop.orders", Stream: "orders", Node: "charge", Stage: "process", Class: "outage",
			ErrorType: "error", ErrorMessage: "the gateway is down", Attempts: 1, FailedAt: failedAt.Add(24 * time.Hour),
		},
	}
}
