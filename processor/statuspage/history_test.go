package statuspage

import (
	"fmt"
	"testing"
	"time"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func after(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }

func layersAt(h *history, which int, now time.Time) map[layer][]int64 {
	layers := map[layer][]int64{}
	h.addTo(layers, which, now, "orders")
	return layers
}

func TestBarsHoldWhatCountersGainedAndTheHighestOfGauges(t *testing.T) {
	h := new(history)
	for second := range 10 {
		h.add(after(second), &figures{Outcomes: map[string]int64{"processed": int64(1000 + 3*second)}, Lag: int64(second % 7), LagKnown: true, Parked: 2})
	}
	layers := layersAt(h, 0, after(9))
	equal(t, "layers", len(layers), 3)
	equal(t, "processed", layers[layer{outcomes, "processed"}][bars-3:], []int64{0, 12, 15})
	equal(t, "lag", layers[layer{lag, "orders"}][bars-3:], []int64{0, 4, 6})
	equal(t, "parked", layers[layer{parked, "orders"}][bars-3:], []int64{0, 2, 2})
	equal(t, "processed by the minute", layersAt(h, 1, after(9))[layer{outcomes, "processed"}][bars-1], 27)

	h.add(after(300), &figures{Outcomes: map[string]int64{"processed": 1028}})
	processed := layersAt(h, 0, after(300))[layer{outcomes, "processed"}]
	equal(t, "once the ring has come round", []int64{processed[0], processed[bars-1], sum(processed)}, []int64{15, 1, 16})
	equal(t, "layers two hours on", len(layersAt(h, 1, after(7200))), 0)
	equal(t, "layers once the clock is set back", len(layersAt(h, 0, after(-60))), 0)
}

func TestARateIsOverTheLastFiveSeconds(t *testing.T) {
	h, nodes := new(history), []*node{{}}
	for second := range 20 {
		h.add(after(second), &figures{Nodes: []*node{{Records: int64(second * second), Failures: int64(second / 17)}}})
	}
	h.setRates(nodes)
	equal(t, "rates", []float64{nodes[0].Rate, nodes[0].FailureRate}, []float64{(19*19 - 14*14) / 5, 0.2})
}

func TestTheSmallestTypesAreFoldedAndNothingIsLeftOut(t *testing.T) {
	h, f := new(history), &figures{LagKnown: true}
	h.add(noon, f)
	for i := range 9 {
		f.Failures = append(f.Failures, failureCount{failureKind{Stage: "process", MessageType: fmt.Sprint("type", i)}, int64(i + 1)})
	}
	h.add(after(1), f)
	var got []string
	for _, m := range []measure{failuresByType, failuresByStage} {
		for _, series := range seriesOf(m, layersAt(h, 0, after(1))) {
			got = append(got, fmt.Sprint(series.Label, " ", sum(series.Values)))
		}
	}
	equal(t, "series", got, []string{"type3 4", "type4 5", "type5 6", "type6 7", "type7 8", "type8 9", "the rest 6", "process 45"})
}

func TestAStreakOfLettersEndsAfterAQuietMinute(t *testing.T) {
	h := new(history)
	for second, count := range []int64{7, 7, 9, 9, 10} {
		h.add(after(30*second), &figures{Outcomes: map[string]int64{"dead_lettered": count}})
	}
	run := h.losses(after(150)).deadLettered
	equal(t, "the streak", []any{run.since, run.count}, []any{after(60), int64(3)})
	equal(t, "letters a minute after the last", h.losses(after(181)).deadLettered.count, 0)
}

func TestALagThatIsUnknownIsNotCharted(t *testing.T) {
	h := new(history)
	h.add(noon, &figures{Lag: 5, Rebalances: 1})
	layers := layersAt(h, 0, noon)
	equal(t, "the lag", layers[layer{lag, "orders"}], nil)
	equal(t, "the gap", layers[layer{unknownLag, "orders"}][bars-1], 1)
}
