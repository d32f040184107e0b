// Package saramaclient runs an app on IBM/sarama, for teams that have a *sarama.Config already.
// Only an app that imports it links sarama.
//
// Every at-least-once guarantee holds. ExactlyOnce and Policy.Parking need the default client.
package saramaclient

import (
	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/internal/kafka"
	saramaport "github.com/spillway-streams/spillway/internal/kafka/sarama"
	"github.com/spillway-streams/spillway/processor"
)

// New returns the value for processor.Config.Client. It copies config, and never changes it.
// Nil means sarama.NewConfig(). processor.New reports any mistakes in it.
//
// The config supplies networking, TLS, SASL, compression, the group's time-outs, the instance id and
// the metric registry. Acknowledgements, retries, commits, isolation and rebalancing are Spillway's
// to set. So are two choices where its defaults differ from sarama's: to keep keys on the partitions
// that sarama's hash partitioner gives them, set Config.Partitioner to processor.FNV1a, and to start
// a new group at the newest offset, set Config.StartAt to processor.Latest.
func New(config *sarama.Config) *processor.Client {
	return (*processor.Client)(kafka.Wrap(saramaport.NewDialer(config)))
}
