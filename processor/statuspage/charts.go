package statuspage

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/web"
)

type chart struct {
	Title, Note string
	// Data has no series if everything was zero.
	Data web.Chart
	// Gaps are the streams whose figure was unknown at some time in the period.
	Gaps []string
}

// standing are the layers whose place and colour never change.
var standing = map[measure][]web.Series{
	outcomes: {{Label: "processed", Colour: 3}, {Label: "filtered", Colour: 0}, {Label: "skipped", Colour: 2}, {Label: "dead_lettered", Colour: 5}},
	failuresByStage: {
		{Label: "deserialize", Colour: 4}, {Label: "process", Colour: 2}, {Label: "serialize", Colour: 6},
		{Label: "produce", Colour: 5}, {Label: "write", Colour: 1}, {Label: "dead_letter", Colour: 3}, {Label: "runtime", Colour: 0},
	},
}

// drawCharts adds up the streams' histories over periods[which].
func drawCharts(streams []*stream, which int, now time.Time) []chart {
	layers := map[layer][]int64{}
	for _, s := range streams {
		s.history.addTo(layers, which, now, s.Name())
	}
	p := periods[which]
	each, highest := "per "+p.barName, "highest in each "+p.barName
	charts := []chart{
		outcomes:        {Title: "Outcomes", Note: each},
		failuresByStage: {Title: "Failures by stage", Note: each},
		failuresByType:  {Title: "Failures by message type", Note: each},
		lag:             {Title: "Lag", Note: highest},
		retryQueue:      {Title: "Retry queue", Note: highest},
		parked:          {Title: "Parked records", Note: highest},
	}
	for i := range charts {
		charts[i].Data = web.Chart{Start: p.firstBar(now) * p.step, Step: p.step, Series: seriesOf(measure(i), layers)}
	}
	for _, s := range streams {
		if layers[layer{unknownLag, s.Name()}] != nil {
			charts[lag].Gaps = append(charts[lag].Gaps, s.Name())
		}
	}
	return charts
}

func seriesOf(m measure, layers map[layer][]int64) []web.Series {
	var all []web.Series
	if known, found := standing[m]; found {
		for _, series := range known {
			series.Values = layers[layer{m, series.Label}]
			if series.Values != nil {
				series.Label = web.Words(series.Label)
				all = append(all, series)
			}
		}
		return all
	}
	for l, values := range layers {
		if l.measure == m {
			if m == failuresByType {
				l.label = web.TypeName(l.label)
			}
			all = append(all, web.Series{Label: l.label, Values: values})
		}
	}
	return colourLargest(all)
}

// colourLargest gives the largest series a colour each, and folds the rest into one. Colours go by
// name and not by size, so that they stay put from one refresh to the next.
func colourLargest(all []web.Series) []web.Series {
	byLabel := func(a, b web.Series) int { return cmp.Compare(a.Label, b.Label) }
	slices.SortFunc(all, func(a, b web.Series) int { return cmp.Or(cmp.Compare(sum(b.Values), sum(a.Values)), byLabel(a, b)) })
	count := min(len(all), web.Colours)
	largest := slices.SortedFunc(slices.Values(all[:count]), byLabel)
	for i := range largest {
		largest[i].Colour = i + 1
	}
	if count == len(all) {
		return largest
	}
	rest := web.Series{Label: "the rest", Values: make([]int64, bars)}
	for _, series := range all[count:] {
		for i, value := range series.Values {
			rest.Values[i] += value
		}
	}
	return append(largest, rest)
}

func sum(values []int64) (total int64) {
	for _, value := range values {
		total += value
	}
	return total
}
