package icebergsink_test

import (
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func TestBuildReportsEveryMistakeInTheConfig(t *testing.T) {
	b := topology.New()
	icebergsink.To(topology.Source(b, "in", serde.Bytes(), serde.Bytes()), "table", icebergsink.Config{Tables: []string{"events"}})
	_, err := b.Build()
	for _, want := range []string{`node "table"`, "needs a Catalog", "no namespace"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %s", err, want)
		}
	}
}
