package check

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// series is one key's records on one source partition. Kafka orders nothing between partitions, so a
// key that added partitions have moved is two series.
type series struct {
	key    string
	newest int
	// ends has the last write on each output partition. There are several if the key moved there.
	ends []end
	// highest is the greatest number written so far. late is one that first appeared after a greater one, or -1.
	highest, late int
}

type end struct {
	partition  int32
	number     int
	offset, at int64
}

type seriesID struct {
	key       string
	partition int32
}

// keys follows the order of each key's outputs.
type keys struct {
	index map[seriesID]int32
	all   []series
}

// sent returns the series of a source record, or -1 for a null key, which has no order.
func (k *keys) sent(r *kgo.Record, number int) int32 {
	if r.Key == nil {
		return -1
	}
	if k.index == nil {
		k.index = map[seriesID]int32{}
	}
	id := seriesID{string(r.Key), r.Partition}
	i, known := k.index[id]
	if !known {
		i = int32(len(k.all))
		k.index[id], k.all = i, append(k.all, series{key: id.key, late: -1})
	}
	k.all[i].newest = number
	return i
}

func (k *keys) written(i int32, number int, r *kgo.Record, first bool) {
	if i < 0 {
		return
	}
	s := &k.all[i]
	if first && number < s.highest {
		s.late = number
	}
	s.highest = max(s.highest, number)
	s.ends = slices.DeleteFunc(s.ends, func(e end) bool { return e.partition == r.Partition })
	s.ends = append(s.ends, end{r.Partition, number, r.Offset, r.Timestamp.UnixMilli()})
}

func (k *keys) judge(l *ledger) {
	partitions, moved := map[string]int{}, map[string]bool{}
	for _, s := range k.all {
		partitions[s.key]++
		if partitions[s.key] > 1 || len(s.ends) > 1 {
			moved[s.key] = true
		}
		newest := &l.entries[s.newest]
		switch {
		case len(s.ends) == 0: // All of it is lost, and reported so.
		case !slices.ContainsFunc(s.ends, func(e end) bool { return e.number == s.newest }):
			last, written := s.ends[len(s.ends)-1], "never"
			if newest.outputs > 0 {
				written = clock(newest.written)
			}
			l.report.Stale.add("key %q ends on %s, written to %s/%d@%d at %s; its newest is %s, first written %s", s.key,
				l.name(last.number), l.run.Outputs[newest.topic], last.partition, last.offset, clock(last.at), l.name(s.newest), written)
		case s.late >= 0 && len(s.ends) == 1:
			l.report.Reordered.add("key %q has %s first written at %s, after a newer one", s.key, l.name(s.late), clock(l.entries[s.late].written))
		}
	}
	l.report.Keys, l.report.Moved = len(partitions), len(moved)
}
