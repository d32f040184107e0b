package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/metrics/dashboards"
)

func TestTheEmbeddedDashboardIsTheGeneratedOne(t *testing.T) {
	want, err := render()
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), string(dashboards.Grafana())); diff != "" {
		t.Fatalf("grafana.json is out of step; run go generate ./metrics/dashboards:\n%s", diff)
	}
}
