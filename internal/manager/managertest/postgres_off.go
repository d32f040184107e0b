//go:build !integration

package managertest

import "testing"

// Postgres returns nil. With the integration tag it starts a server.
func Postgres(*testing.T) func(*testing.T) string { return nil }
