package statuspage

import (
	"bytes"
	"fmt"
	"html/template"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/runner"
	"github.com/spillway-streams/spillway/internal/web"
)

// The most rows that a table shows. The JSON has them all.
const (
	maxKinds          = 50
	maxRecentOverview = 8
)

// view is what the page shows: every stream in brief, or chosen ones in detail.
type view struct {
	App, Self          string
	Detailed, Operator bool
	Tabs, Periods      []link
	Totals             []total
	Streams            []streamView
	Charts             []chart
	Recent             []recentView
}

type link struct {
	Label, Href string
	Current     bool
}

type total struct {
	Label string
	Count int64
}

type streamView struct {
	*streamStatus
	Index    int
	Operator bool
	Href     string
	// Troubles has the stream's cause, and its partitions' other causes.
	Troubles []trouble
	Kinds    []failureCount
}

type trouble struct {
	*failure
	Heading, Tone string
	Skippable     bool
}

type recentView struct {
	*failure
	Stream string
	// Tries is the attempt, or for an outage, which uses none, how often the record has lately met it.
	Tries int
}

func (h *handler) page() (http.Handler, error) {
	page, err := template.New("page.html").Funcs(template.FuncMap{
		"head":   func() template.HTML { return web.Head("look/") },
		"words":  func(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") },
		"stamp":  func(t time.Time) string { return t.Format(time.DateTime) + " UTC" },
		"age":    func(t time.Time) string { return span(time.Since(t).Seconds()) },
		"begins": strings.HasPrefix, "span": span, "number": number, "rate": rate, "tone": tone,
	}).ParseFS(files, "templates/*.html")
	return h.choosing(func(w http.ResponseWriter, r *http.Request, streams []*stream) {
		var text bytes.Buffer
		if err := page.Execute(&text, h.view(r.URL.Query(), streams)); err != nil {
			answer(w, http.StatusInternalServerError, err.Error())
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = text.WriteTo(w) // Only a client that has left makes this fail.
	}), err
}

func href(streams []string, which int) string {
	query := url.Values{"stream": streams}
	if which > 0 {
		query.Set("period", periods[which].name)
	}
	return strings.TrimSuffix("./?"+query.Encode(), "?")
}

func (h *handler) view(query url.Values, streams []*stream) *view {
	chosen, status := query["stream"], readStatus(streams)
	which := max(0, slices.IndexFunc(periods[:], func(p period) bool { return p.name == query.Get("period") }))
	v := &view{
		App: status.App, Self: href(chosen, which), Detailed: len(chosen) > 0, Operator: h.token != "",
		Tabs:   []link{{"All streams", href(nil, which), len(chosen) == 0}},
		Totals: totals(status), Charts: drawCharts(streams, which, time.Now()),
	}
	for _, s := range h.streams {
		v.Tabs = append(v.Tabs, link{s.Name(), href([]string{s.Name()}, which), slices.Contains(chosen, s.Name())})
	}
	for i, p := range periods {
		v.Periods = append(v.Periods, link{p.name, href(chosen, i), i == which})
	}
	for i, s := range status.Streams {
		v.Streams = append(v.Streams, streamView{
			streamStatus: s, Index: i, Operator: v.Operator, Href: href([]string{s.Name}, which),
			Troubles: troubles(s, v.Operator && streams[i].CanSkip() == nil), Kinds: s.Failures[:min(len(s.Failures), maxKinds)],
		})
		v.Recent = append(v.Recent, latest(s)...)
	}
	slices.SortStableFunc(v.Recent, func(a, b recentView) int { return b.Time.Compare(a.Time) })
	if !v.Detailed {
		v.Recent = v.Recent[:min(len(v.Recent), maxRecentOverview)]
		for i := range v.Streams {
			v.Streams[i].Troubles = v.Streams[i].Troubles[:min(len(v.Streams[i].Troubles), 1)]
		}
	}
	return v
}

// latest keeps the newest of each record's like failures, so that an outage does not fill the table.
func latest(s *streamStatus) []recentView {
	var rows []recentView
	var counts []int
	for _, f := range s.Recent {
		at := slices.IndexFunc(rows, func(row recentView) bool {
			return sameRecord(row.failure, f) && row.Stage == f.Stage && row.ErrorType == f.ErrorType && row.Destination == f.Destination
		})
		if at < 0 {
			at, rows, counts = len(rows), append(rows, recentView{f, s.Name, f.Attempt}), append(counts, 0)
		}
		counts[at]++
		rows[at].Tries = max(rows[at].Tries, counts[at])
	}
	return rows
}

// sameRecord holds too if neither failure concerns one.
func sameRecord(a, b *failure) bool {
	return a.Record == b.Record || (a.Record != nil && b.Record != nil && *a.Record == *b.Record)
}

func totals(status *status) []total {
	all := []total{{Label: "Processed"}, {Label: "Filtered"}, {Label: "Skipped"}, {Label: "Dead-lettered"}, {Label: "Failed attempts"}, {Label: "Pending"}, {Label: "Lag"}}
	for _, s := range status.Streams {
		var failed int64
		for _, f := range s.Failures {
			failed += f.Count
		}
		o := s.Outcomes
		for i, count := range []int64{o["processed"], o["filtered"], o["skipped"], o["dead_lettered"], failed, s.Pending, s.Lag} {
			all[i].Count += count
		}
		if s.State == runner.Failed {
			all[len(all)-1].Label = "Lag of live streams"
		}
	}
	return all
}

func troubles(s *streamStatus, canSkip bool) []trouble {
	var all []trouble
	add := func(f *failure, heading, tone string) {
		same := func(t trouble) bool { return sameRecord(t.failure, f) }
		if f != nil && !slices.ContainsFunc(all, same) {
			all = append(all, trouble{f, heading, tone, canSkip && f.Record != nil})
		}
	}
	for _, p := range s.Partitions {
		if p.Halted {
			add(p.Cause, "Halted", "bad")
		}
	}
	add(s.Cause, strings.ToUpper(string(s.State[:1]))+string(s.State[1:]), tone(s.State))
	for _, p := range s.Partitions {
		add(p.Cause, "Held up", "warn")
	}
	return all
}

// tone is the colour of a state or a decision.
func tone(name any) string {
	switch fmt.Sprint(name) {
	case string(runner.Running):
		return "good"
	case string(runner.Starting), "retry", "wait":
		return "info"
	case string(runner.Waiting), string(runner.Paused), "continue", "dead_letter":
		return "warn"
	case string(runner.Failed), "fail", "dead_letter_then_fail":
		return "bad"
	}
	return ""
}

// number writes a count with commas.
func number(count any) string {
	text := fmt.Sprint(count)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 9.95 {
		return strconv.FormatFloat(perSecond, 'f', 1, 64)
	}
	return number(int64(math.Round(perSecond)))
}

func span(seconds float64) string {
	for _, unit := range []struct {
		name    string
		seconds float64
	}{{"days", 86400}, {"h", 3600}, {"min", 60}} {
		if seconds >= 2*unit.seconds {
			return fmt.Sprintf("%d %s", int(seconds/unit.seconds), unit.name)
		}
	}
	return fmt.Sprintf("%d s", max(0, int(seconds)))
}
