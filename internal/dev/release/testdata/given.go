// Package given declares the names that Go code in the docs may use without declaring them. An import
// here says what its name means in the docs, where the module's own files do not.
package given

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net/http"
	"os"
	"testing"

	"go.opentelemetry.io/otel/metric"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/topology"
)

type Order struct {
	ID   int
	Paid bool
}

type Event struct{ Type string }

var (
	ctx    context.Context
	t      *testing.T
	logger *slog.Logger
	mux    *http.ServeMux
	file   *os.File

	b       *topology.Builder
	topo    *topology.Topology
	config  processor.Config
	app     *processor.App
	brokers []string
	build   func() (*topology.Topology, processor.Config)

	events   serde.Serde[Event]
	isWanted func(context.Context, topology.Record[[]byte, []byte]) (bool, error)
	topicFor func(context.Context, topology.Record[[]byte, Event]) (string, error)

	r       record.Record
	f       handlers.Failure
	refunds metric.Int64Counter

	roots             *x509.CertPool
	clientCertificate tls.Certificate

	cursor icebergtable.Cursor
	handle func([]handlers.Letter)

	value                  registry.Value
	addressText, orderText string
)
