// Package e2e tests the manager as its users meet it: through its command line, its API and a
// browser, with real frameworks writing the letters. It holds only tests.
package e2e
