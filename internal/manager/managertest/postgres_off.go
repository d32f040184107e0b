//go:build !integration

package managertest

import "testing"

// Postgres returns nil. With the integration tag it starts a server.
func Postgres(testing.TB) func(testing.TB) string { return nil }
