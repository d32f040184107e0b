package dashboards_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/spillway-streams/spillway/metrics/dashboards"
)

// A team that provisions Grafana from Go can give the dashboard a name of its own.
func ExampleGrafana() {
	var dashboard map[string]any
	if err := json.Unmarshal(dashboards.Grafana(), &dashboard); err != nil {
		log.Fatal(err)
	}
	dashboard["title"] = fmt.Sprint(dashboard["title"], " in production")
	fmt.Println(dashboard["uid"], "-", dashboard["title"])
	// Output: spillway - Spillway in production
}
