package icebergtable

import (
	"context"
	"math"
	"net/url"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
)

// marks holds, by property name, the highest offset with a letter in each group's source partition.
// An id is made from those coordinates, so a letter above its mark is new, and costs no scan.
type marks map[string]int64

func markKey(l *handlers.Letter) string {
	return "spillway.letters.v1.offset." + url.PathEscape(l.Group) + "/" + url.PathEscape(l.Record.Topic) + "/" + strconv.Itoa(int(l.Record.Partition))
}

func (m marks) raise(l *handlers.Letter) {
	key := markKey(l)
	m[key] = max(m[key], l.Record.Offset)
}

func (m marks) save(stored, into iceberg.Properties) {
	for key, offset := range m {
		if offset > markOf(stored, key) {
			into[key] = strconv.FormatInt(offset, 10)
		}
	}
}

// markOf takes a damaged mark for the highest possible, which costs scans and lets no repeat in.
func markOf(stored iceberg.Properties, key string) int64 {
	offset, err := strconv.ParseInt(stored.Get(key, "-1"), 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return offset
}

// held returns the ids of those letters that the table has.
func (w *writer) held(ctx context.Context, stored iceberg.Properties, letters []handlers.Letter) (map[string]bool, error) {
	held, suspects := map[string]bool{}, map[string]bool{}
	lowest, highest := int64(math.MaxInt64), int64(math.MinInt64)
	for i := range letters {
		if l := &letters[i]; l.Record.Offset <= markOf(stored, markKey(l)) {
			suspects[l.ID] = true
			lowest, highest = min(lowest, l.Record.Offset), max(highest, l.Record.Offset)
		}
	}
	if len(suspects) == 0 {
		return held, nil
	}
	column, filter := customID, iceberg.BooleanExpression(iceberg.AlwaysTrue{})
	if !w.custom() {
		column, filter = "id", iceberg.NewAnd(
			iceberg.GreaterThanEqual(iceberg.Reference("offset"), lowest), iceberg.LessThanEqual(iceberg.Reference("offset"), highest))
	}
	_, batches, err := w.table.Current.Scan(table.WithSelectedFields(column), table.WithRowFilter(filter)).ToArrowRecords(ctx)
	if err != nil {
		return nil, err
	}
	for batch, err := range batches {
		if err != nil {
			return nil, err
		}
		ids := batch.Column(0).(array.StringLike)
		for i := range ids.Len() {
			if suspects[ids.Value(i)] {
				held[strings.Clone(ids.Value(i))] = true
			}
		}
		batch.Release()
	}
	// A scan that is cancelled can end early with no error.
	return held, ctx.Err()
}
