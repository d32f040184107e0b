package kafkatest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Server is the broker that scripts/kafka has started.
type Server struct {
	// Plain needs no credentials. SASL takes user "app" with password "secret", or an unsigned OAuth token.
	// MutualTLS takes the client certificate in Dir.
	Plain, SASL, MutualTLS string
	// Dir has ca.pem, client.pem and client.key.
	Dir string
}

// FindServer looks in SPILLWAY_KAFKA_DIR, or else in .cache/kafka of the module around the working directory.
func FindServer() (Server, error) {
	dir := os.Getenv("SPILLWAY_KAFKA_DIR")
	for root, err := os.Getwd(); dir == "" && err == nil && root != filepath.Dir(root); root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			dir = filepath.Join(root, ".cache", "kafka")
		}
	}
	dir = filepath.Join(dir, "run")
	text, err := os.ReadFile(filepath.Join(dir, "port"))
	port, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	address := func(n int) string { return "127.0.0.1:" + strconv.Itoa(port+n) }
	if err == nil {
		var conn net.Conn
		if conn, err = net.DialTimeout("tcp", address(0), 10*time.Second); err == nil {
			return Server{Plain: address(0), SASL: address(1), MutualTLS: address(2), Dir: dir}, conn.Close()
		}
	}
	return Server{}, fmt.Errorf("found no Apache Kafka; start it with scripts/kafka start: %w", err)
}

// Apache returns Apache Kafka, and fails the test if it is not running.
func Apache(t testing.TB) *Cluster {
	t.Helper()
	server, err := FindServer()
	if err != nil {
		t.Fatal(err)
	}
	return attach(t, []string{server.Plain}, uniquePrefix())
}
