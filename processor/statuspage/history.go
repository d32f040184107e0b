package statuspage

import (
	"sync"
	"time"
)

const (
	// bars is the number of steps in a chart.
	bars = 60
	// rateSamples is the number of samples, a second apart, that a rate is taken over.
	rateSamples = 6
)

// period is a length of time that the charts can show, as bars of step seconds.
type period struct {
	name, barName string
	step          int64
}

var periods = [...]period{{"5m", "5 s", 5}, {"1h", "minute", 60}}

// measure is what one chart shows.
type measure int

const (
	outcomes measure = iota
	failuresByStage
	failuresByType
	lag
	retryQueue
	parked
	// unknownLag has no chart. It is 1 in each bar in which the lag was not known.
	unknownLag
)

// layer is one series of one chart.
type layer struct {
	measure measure
	label   string
}

// bar holds what the counters gained in a step, and the highest that the gauges were.
type bar struct {
	number int64 // The step's, counted from the epoch.
	values map[layer]int64
}

type nodeSample struct {
	at    time.Time
	nodes []*node
}

// history is what is remembered of one stream's figures. Its size is bounded as the tally's labels are.
type history struct {
	mu      sync.Mutex
	rings   [len(periods)][bars]bar
	counted map[layer]int64 // nil until the first sample
	samples []nodeSample
	lost    losses
}

// streakGap is how long a stream must go without losing a record before the page stops pointing at it.
const streakGap = time.Minute

// streak is records that ended badly, with no long gap between them.
type streak struct {
	since, last time.Time
	count       int64
}

func (s *streak) add(now time.Time, count int64) {
	if now.Sub(s.last) > streakGap {
		*s = streak{since: now}
	}
	if count > 0 {
		s.last, s.count = now, s.count+count
	}
}

// losses is what has lately gone wrong in a stream that keeps running.
type losses struct {
	deadLettered, skipped streak
	// parkedSince is zero while no record is parked.
	parkedSince time.Time
}

func (h *history) losses(now time.Time) losses {
	h.mu.Lock()
	defer h.mu.Unlock()
	lost := h.lost
	lost.deadLettered.add(now, 0)
	lost.skipped.add(now, 0)
	return lost
}

func (h *history) noteLosses(now time.Time, counted map[layer]int64, parked int64) {
	for outcome, run := range map[string]*streak{"dead_lettered": &h.lost.deadLettered, "skipped": &h.lost.skipped} {
		run.add(now, counted[layer{outcomes, outcome}]-h.counted[layer{outcomes, outcome}])
	}
	if parked == 0 {
		h.lost.parkedSince = time.Time{}
	} else if h.lost.parkedSince.IsZero() {
		h.lost.parkedSince = now
	}
}

func (h *history) add(now time.Time, f *figures) {
	counted := map[layer]int64{}
	for outcome, count := range f.Outcomes {
		counted[layer{outcomes, outcome}] = count
	}
	for _, failed := range f.Failures {
		counted[layer{failuresByStage, string(failed.Stage)}] += failed.Count
		counted[layer{failuresByType, failed.MessageType}] += failed.Count
	}
	gauges := map[layer]int64{{measure: lag}: f.Lag, {measure: retryQueue}: f.RetryQueue, {measure: parked}: f.Parked}
	if !f.LagKnown {
		gauges[layer{measure: lag}] = 0
		// Every stream starts with a moment of not knowing, which is no gap in its chart.
		if f.Rebalances > 0 || len(f.Failures) > 0 {
			gauges[layer{measure: unknownLag}] = 1
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.counted == nil {
		h.counted = counted // What came before the first sample happened at no known time.
	}
	for i, p := range periods {
		number := now.Unix() / p.step
		b := &h.rings[i][number%bars]
		if b.number != number || b.values == nil {
			*b = bar{number, map[layer]int64{}}
		}
		for l, count := range counted {
			if gained := count - h.counted[l]; gained > 0 {
				b.values[l] += gained
			}
		}
		for l, value := range gauges {
			if value > b.values[l] {
				b.values[l] = value
			}
		}
	}
	h.noteLosses(now, counted, f.Parked)
	h.counted = counted
	h.samples = append(h.samples[max(0, len(h.samples)+1-rateSamples):], nodeSample{now, f.Nodes})
}

// setRates fills in the rates of nodes, which are the stream's.
func (h *history) setRates(nodes []*node) {
	h.mu.Lock()
	defer h.mu.Unlock()
	first, last := h.samples[0], h.samples[len(h.samples)-1]
	seconds := last.at.Sub(first.at).Seconds()
	for i := 0; seconds > 0 && i < len(nodes); i++ {
		nodes[i].Rate = float64(last.nodes[i].Records-first.nodes[i].Records) / seconds
		nodes[i].FailureRate = float64(last.nodes[i].Failures-first.nodes[i].Failures) / seconds
	}
}

// firstBar returns the number of the oldest bar, when the newest is the one that now falls in.
func (p period) firstBar(now time.Time) int64 { return now.Unix()/p.step - bars + 1 }

// addTo adds the bars of periods[which] to layers. A gauge has no label of its own, and takes name.
func (h *history) addTo(layers map[layer][]int64, which int, now time.Time, name string) {
	first := periods[which].firstBar(now)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, b := range &h.rings[which] {
		if b.number < first || b.number >= first+bars {
			continue
		}
		for l, value := range b.values {
			if l.measure >= lag {
				l.label = name
			}
			if layers[l] == nil {
				layers[l] = make([]int64, bars)
			}
			layers[l][b.number-first] += value
		}
	}
}
