package kafka

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Kafka's timestamps are milliseconds in 64 bits. Both clients convert them through nanoseconds, which overflow
// outside the years 1678 to 2261. A producer that gives microseconds by mistake writes such timestamps.

// maxSeconds is the last whole second since 1970 whose nanoseconds fit in an int64.
const maxSeconds = math.MaxInt64/int64(time.Second) - 1

// ErrTimestampRange refuses a record that a client would write with another time.
var ErrTimestampRange = fmt.Errorf("%w (the client writes only the years 1678 to 2261; were microseconds given as milliseconds?)", kerr.InvalidTimestamp)

// CanWriteTimestamp reports whether a client writes t as it is. The zero time stands for now.
func CanWriteTimestamp(t time.Time) bool {
	seconds := t.Unix()
	return (-maxSeconds <= seconds && seconds <= maxSeconds) || t.IsZero()
}

// RestoreTimestamp undoes the overflow in a timestamp that franz-go has parsed. The result is exact within 2^57
// milliseconds of nearMillis. Near zero, that covers microseconds given by mistake, but not nanoseconds.
func RestoreTimestamp(parsed time.Time, nearMillis int64) time.Time {
	if parsed.IsZero() { // The oldest message format has no timestamp.
		return parsed
	}
	// franz-go multiplies by 10^6 = 2^6 × 15625, modulo 2^64. The first factor loses the top 6 bits,
	// and the second is undone by its inverse.
	const inverseOf15625 = 0x790fb65668c26139
	distance := int64(uint64(parsed.UnixNano()-nearMillis*1e6)*inverseOf15625) >> 6
	return time.UnixMilli(nearMillis + distance)
}
