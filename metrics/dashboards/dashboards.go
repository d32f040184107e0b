// Package dashboards has a Grafana dashboard and Prometheus alert rules for any Spillway app.
// They are the files grafana.json and alerts.yml in its directory; import it to provision them from Go.
// It links nothing but the two files.
package dashboards

import _ "embed"

//go:generate go run ./internal/generate grafana.json

var (
	//go:embed grafana.json
	grafana string
	//go:embed alerts.yml
	alerts string
)

// Grafana returns the dashboard, in the JSON that Grafana imports.
func Grafana() []byte { return []byte(grafana) }

// Alerts returns a Prometheus rule file.
func Alerts() []byte { return []byte(alerts) }
