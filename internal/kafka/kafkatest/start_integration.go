//go:build integration

package kafkatest

import "testing"

// Start returns Apache Kafka. Without the integration tag it returns a new embedded broker.
func Start(t testing.TB) *Cluster {
	t.Helper()
	return Apache(t)
}
