package dashboards_test

import (
	"encoding/json"
	"image"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/metrics/dashboards"
)

type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query, AllValue string }
	}
	Panels []struct {
		ID          int
		Type, Title string
		GridPos     struct{ X, Y, W, H int }
		Targets     []struct{ Expr, LegendFormat string }
	}
}

func readDashboard(t *testing.T) dashboard {
	t.Helper()
	var d dashboard
	if err := json.Unmarshal(dashboards.Grafana(), &d); err != nil {
		t.Fatal(err)
	}
	return d
}

// matches returns the first group of each match.
func matches(pattern, text string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestPanelsHaveTheirOwnPlacesAndFollowTheVariables(t *testing.T) {
	d := readDashboard(t)
	var variables []string
	for _, v := range d.Templating.List {
		variables = append(variables, v.Name)
	}
	if want := []string{"datasource", "app", "topic", "partition", "message_type"}; !slices.Equal(variables, want) {
		t.Errorf("the variables are %q, want %q", variables, want)
	}
	places := map[int]image.Rectangle{}
	for _, p := range d.Panels {
		at := p.GridPos
		place := image.Rect(at.X, at.Y, at.X+at.W, at.Y+at.H)
		for id, other := range places {
			if id == p.ID || place.Overlaps(other) {
				t.Errorf("%q has the id or the place of panel %d", p.Title, id)
			}
		}
		if places[p.ID] = place; place.Empty() || place.Max.X > 24 {
			t.Errorf("%q is at %v, off the grid", p.Title, place)
		}
		if p.Type != "row" && len(p.Targets) == 0 {
			t.Errorf("%q has no query", p.Title)
		}
		for _, target := range p.Targets {
			if !strings.Contains(target.Expr, `"$app"`) || !strings.Contains(target.Expr, `"$topic"`) {
				t.Errorf("%q ignores the chosen app or topic: %s", p.Title, target.Expr)
			}
		}
	}
}

func TestEachAlertLinksToItsPartOfTheRunbook(t *testing.T) {
	runbook, err := os.ReadFile("../../docs/runbook.md")
	if err != nil {
		t.Fatal(err)
	}
	var anchors []string
	for _, heading := range matches(`(?m)^## (.+)`, string(runbook)) {
		anchors = append(anchors, strings.ReplaceAll(strings.ToLower(heading), " ", "-"))
	}
	alerts := strings.Split(string(dashboards.Alerts()), "- alert: ")[1:]
	if len(alerts) == 0 {
		t.Fatal("there are no alerts")
	}
	for _, alert := range alerts {
		links := matches(`runbook_url: https://\S+/docs/runbook\.md#(\S+)`, alert)
		if len(links) != 1 || !slices.Contains(anchors, links[0]) {
			t.Errorf("%s links to %q, and the runbook has %q", strings.Fields(alert)[0], links, anchors)
		}
	}
}

func TestThePackageLinksNothingButItsFiles(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", ".").Output()
	if linked := strings.Fields(string(out)); err != nil || len(linked) != 1 {
		t.Fatalf("it links %q (%v)", linked, err)
	}
}
