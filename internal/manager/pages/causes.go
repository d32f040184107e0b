package pages

import (
	"cmp"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/web"
)

type causesPage struct {
	State     letter.State
	Workflow  string
	Workflows []string
	// Kept is the rest of the query, for the menu of workflows.
	Kept          url.Values
	States, Spans []link
	Active        []store.Job
	Summary       store.Summary
	Causes        []causeRow
	Chart         web.Chart
	InSpan        int64
	All           string
}

type causeRow struct {
	store.Group
	Colour int
	// Spark is an SVG path in a square of 100.
	Spark string
	Query template.URL
}

func (s *site) causes(w http.ResponseWriter, r *http.Request) error {
	ctx, values := r.Context(), filterValues(r)
	page := causesPage{State: letter.State(cmp.Or(values.Get("state"), "new")), Workflow: values.Get("workflow"), Kept: filterValues(r, "workflow")}
	filter := store.Filter{State: []string{string(page.State)}}
	if page.Workflow != "" {
		filter.Workflow = []string{page.Workflow}
	}
	spanName := cmp.Or(values.Get("span"), "24h")
	span, err := store.ParseAge(spanName)
	if err != nil {
		return store.Errorf(store.ErrInvalid, "span: %v", err)
	}
	if page.Summary, err = s.Store.Summarise(ctx, filter, 100); err != nil {
		return err
	}
	line, err := s.Store.Timeline(ctx, filter.Workflow, span)
	if err != nil {
		return err
	}
	totals, err := s.Store.Totals(ctx)
	if err != nil {
		return err
	}
	if page.Active, err = s.Store.ActiveJobs(ctx); err != nil {
		return err
	}

	page.Active, page.All = page.Active[:min(len(page.Active), 3)], address("/letters", filter.Values())
	byState, workflows := map[letter.State]int64{}, map[string]bool{}
	for _, workflow := range s.Workflows {
		workflows[workflow.Name] = true
	}
	for _, total := range totals {
		workflows[total.Workflow] = true
		if page.Workflow == "" || page.Workflow == total.Workflow {
			byState[total.State] += total.Count
		}
	}
	page.Workflows = slices.Sorted(maps.Keys(workflows))
	for _, state := range letter.States() {
		page.States = append(page.States, link{state.Label(), address("/", values, "state", string(state)), state == page.State, byState[state]})
	}
	for _, name := range []string{"1h", "6h", "24h", "7d", "30d"} {
		page.Spans = append(page.Spans, link{Label: name, Link: address("/", values, "span", name), Current: name == spanName})
	}
	page.draw(line, filter)
	return s.render(w, r, http.StatusOK, "causes", "Causes", page)
}

// draw gives the largest causes a colour each in the chart, and the rest one grey layer.
func (p *causesPage) draw(line store.Timeline, filter store.Filter) {
	p.Chart = web.Chart{Start: line.Start.Unix(), Step: line.StepSeconds}
	coloured := map[string]bool{}
	for i, group := range p.Summary.Groups {
		filter.Fingerprint = []string{group.Fingerprint}
		counts := line.Causes[group.Fingerprint]
		row := causeRow{Group: group, Spark: spark(counts), Query: query(filter)}
		if i < web.Colours && counts != nil {
			row.Colour, coloured[group.Fingerprint] = i+1, true
			label := cmp.Or(letter.Gist(group.Pattern), web.ErrorName(group.ErrorType))
			p.Chart.Series = append(p.Chart.Series, web.Series{Label: label, Colour: row.Colour, Values: counts})
		}
		p.Causes = append(p.Causes, row)
	}
	rest := make([]int64, line.Steps)
	for fingerprint, counts := range line.Causes {
		for step, n := range counts {
			p.InSpan += n
			if !coloured[fingerprint] {
				rest[step] += n
			}
		}
	}
	p.Chart.Series = append(p.Chart.Series, web.Series{Label: "other causes", Values: rest})
}

func spark(counts []int64) string {
	if len(counts) == 0 {
		return ""
	}
	var path strings.Builder
	width, tallest := 100/float64(len(counts)), float64(slices.Max(counts))
	for i, n := range counts {
		if n > 0 {
			height := max(6, 100*float64(n)/tallest)
			fmt.Fprintf(&path, "M%.1f 100v-%.0fh%.1fV100z", float64(i)*width, height, 0.8*width)
		}
	}
	return path.String()
}
