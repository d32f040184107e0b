//go:build integration

package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/record"
)

// badNight returns a day's letters from several apps, which ends in an outage.
func badNight() (letters []record.Record) {
	random := rand.New(rand.NewPCG(3, 4))
	add := func(n int, hoursAgo func() float64, topic string, build func(source record.Record) record.Record) {
		for range n {
			source := mt.Order(48210+len(letters), fmt.Sprint("customer-", 1000+random.IntN(9000)))
			source.Topic, source.Partition = topic, random.Int32N(6)
			source.Value = fmt.Appendf(nil, `{"id":"ord-%d","total":%d.90,"currency":"EUR","gift":false,"items":[{"sku":"A-%d","count":2}]}`,
				source.Offset, random.IntN(300), random.IntN(900))
			r := build(source)
			r.Timestamp = time.Now().Add(-time.Duration(hoursAgo() * float64(time.Hour)))
			if l, err := deadletter.FromRecord(r); err == nil {
				l.FailedAt = r.Timestamp
				r = deadletter.ToRecord(l)
			}
			letters = append(letters, r)
		}
	}
	around := func(middle, spread float64) func() float64 {
		return func() float64 { return math.Abs(middle + spread*random.NormFloat64()) }
	}
	allDay := func() float64 { return 23 * random.Float64() }
	own := func(group string, stage handlers.Stage, errorType, format string) func(record.Record) record.Record {
		return func(source record.Record) record.Record {
			l := mt.Letter(source, fmt.Sprintf(format, 1000+random.IntN(9000)), 0)
			l.Group, l.Stage, l.ErrorType = group, stage, errorType
			return deadletter.ToRecord(l)
		}
	}
	add(1240, around(1.2, 1.1), "orders", own("billing.orders", handlers.StageProcess, "*url.Error", `Post "https://pay.example/charge": timeout after %dms`))
	add(410, around(13, 1.2), "shipments", func(source record.Record) record.Record {
		r := record.Record{Key: source.Key, Value: source.Value[:20], Headers: source.Headers}
		for _, h := range [][2]string{
			{"topic", source.Topic}, {"partition", "0"}, {"offset", fmt.Sprint(source.Offset)}, {"connector.name", "warehouse"}, {"stage", "VALUE_CONVERTER"},
			{"exception.class.name", "org.apache.kafka.connect.errors.DataException"}, {"exception.message", "Conversion failed"},
			{"exception.stacktrace", "DataException\nCaused by: com.fasterxml.jackson.core.io.JsonEOFException: Unexpected end-of-input"},
		} {
			r.Headers.Add("__connect.errors."+h[0], []byte(h[1]))
		}
		return r
	})
	add(286, allDay, "refunds", func(source record.Record) record.Record {
		return mt.Streams(source, fmt.Sprintf("no account for %s in region 'eu'", source.Key))
	})
	add(93, around(7, 2), "products", own("search.products", handlers.StageDeserialize, "unknown_schema", "schema %d is not in the registry"))
	add(17, allDay, "orders", own("billing.orders", handlers.StageProduce, "too_large", "the record has 1%d00 bytes, and the topic allows 1048588"))
	return letters
}
