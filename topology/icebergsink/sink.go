// Package icebergsink ends a stream in Apache Iceberg tables. Each record is in each of its tables
// exactly once, through crashes, rebalances and rival writers.
//
// A row is the record's value: JSON as json.RawMessage, []byte or string; a registry.Value or a
// connectjson.Value; or a struct or map. A value that has a schema is stored as the schema means it.
//
// The sink must never change a value to make it fit, nor blame a record for an outage.
// What it refuses goes to the production handler as stage write.
package icebergsink

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/iceberg"
	"github.com/spillway-streams/spillway/topology"
)

// Causes, for errors.Is. Those about a record have the class bad record.
var (
	// ErrMissingRoute means that a record names or matches no table, and Config.Tables is empty.
	ErrMissingRoute = errinfo.Sentinel("missing_route", "record has no table")
	// ErrIllegalRoute means that a record names a table that cannot exist or may not be written.
	ErrIllegalRoute = iceberg.ErrIllegalTable
	// ErrUnknownTable means that a record names a table that does not exist, and Config.Create is not set.
	ErrUnknownTable = iceberg.ErrUnknownTable
	// ErrTableCreation means that a record's table could not be created.
	ErrTableCreation = iceberg.ErrTableCreation
	// ErrConversion means that a value could not be stored as it is. The text names the field.
	ErrConversion = iceberg.ErrConversion
	// ErrSchemaEvolution means that a record needs a column that could not be added or widened.
	ErrSchemaEvolution = iceberg.ErrSchemaEvolution
	// ErrPartitionEvolution means that a record's table could not be given its Layout's partitioning.
	ErrPartitionEvolution = iceberg.ErrPartitionEvolution

	// ErrUnavailable means that the catalog or the storage failed. It is an outage.
	ErrUnavailable = iceberg.ErrUnavailable
	// ErrMisconfigured means that no record could be written with these settings. It is fatal.
	ErrMisconfigured = iceberg.ErrMisconfigured
)

// To ends a stream in the tables that config chooses. Build reports the mistakes in config; those
// that only the catalog can show fail the stream when it starts.
//
// A table remembers how far it has been written by consumer group and by this node's name.
func To[K, V any](s *topology.Stream[K, V], name string, config Config) {
	s.ToSink(name, newSink[K, V](name, config, false, nil), config.options())
}

// ToRouted is To with a function that names each record's tables. If it names none, the record goes
// to config.Tables. Its errors go to the production handler. It must give the same answer each time.
func ToRouted[K, V any](s *topology.Stream[K, V], name string, route func(context.Context, topology.Record[K, V]) ([]string, error), config Config) {
	s.ToSink(name, newSink(name, config, true, route), config.options())
}

// options makes batches large, since each is a snapshot and at least one file.
func (c *Config) options() topology.SinkConfig {
	return topology.SinkConfig{
		MaxRecords: cmp.Or(c.MaxRecords, 100_000), MaxBytes: cmp.Or(c.MaxBytes, 16<<20), MaxAge: cmp.Or(c.MaxAge, 10*time.Second),
		InOffsetOrder: true,
	}
}

type sink[K, V any] struct {
	*settings
	route    func(context.Context, topology.Record[K, V]) ([]string, error)
	mistakes error
}

func newSink[K, V any](node string, config Config, routed bool, route func(context.Context, topology.Record[K, V]) ([]string, error)) *sink[K, V] {
	checked, err := config.check(node, reflect.TypeFor[V](), routed)
	if routed && route == nil {
		err = errors.Join(err, errors.New("ToRouted has no function"))
	}
	return &sink[K, V]{settings: checked, route: route, mistakes: iceberg.Misconfigured(err)}
}

// Validate reports the mistakes that need no catalog to find.
func (s *sink[K, V]) Validate() error { return s.mistakes }

func (s *sink[K, V]) Open(ctx context.Context, env topology.SinkEnv) (topology.SinkWriter[K, V], error) {
	if s.mistakes != nil {
		return nil, s.mistakes
	}
	w := newWriter(s.settings, env)
	if err := w.openFixed(ctx); err != nil {
		return nil, err
	}
	return typedWriter[K, V]{w, s.route}, nil
}

type typedWriter[K, V any] struct {
	*writer
	route func(context.Context, topology.Record[K, V]) ([]string, error)
}

func (w typedWriter[K, V]) Add(ctx context.Context, r topology.Record[K, V], at topology.Position) error {
	var named []string
	if w.route != nil {
		var err error
		if named, err = w.route(ctx, r); err != nil {
			return err
		}
	}
	if r.NullValue {
		return errTombstone
	}
	return w.add(ctx, r.Value, named, at)
}
