package iceberg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

// chunkWeight is how much is turned into Arrow at once.
const chunkWeight = 64 << 20

// writeFiles writes Parquet files. It keeps one open at a time, however many partitions the rows touch.
func (t *Table) writeFiles(ctx context.Context, fs icebergio.IO, all []rows.Row) ([]iceberg.DataFile, error) {
	target := t.through(fs, plainPaths{withAvroNames(t.Current.Metadata())})
	var files []iceberg.DataFile
	for len(all) > 0 {
		count, weight := 1, all[0].Weight
		for ; count < len(all) && weight+all[count].Weight <= chunkWeight; count++ {
			weight += all[count].Weight
		}
		batch, err := t.Schema.Build(all[:count])
		if err != nil {
			return nil, err
		}
		once := func(yield func(arrow.RecordBatch, error) bool) { yield(batch, nil) }
		written := 0
		for file, err := range table.WriteRecords(ctx, target, batch.Schema(), once, table.WithClusteredWrite()) {
			if err != nil {
				return nil, err
			}
			files, written = append(files, file), written+int(file.Count())
		}
		if written != count {
			return nil, errors.Join(fmt.Errorf("%d of %d rows were written", written, count), ctx.Err())
		}
		all = all[count:]
	}
	return files, nil
}

// through returns the current table with other metadata, and with fs for its files.
func (t *Table) through(fs icebergio.IO, metadata table.Metadata) *table.Table {
	open := func(context.Context) (icebergio.IO, error) { return fs, nil }
	return table.New(t.identifier(), metadata, t.Current.MetadataLocation(), open, t.Catalog)
}

// plainPaths is metadata under which partition directories get short names that need no escaping.
// Otherwise one long value would fail every flush, and an escaped one gives a path that readers
// resolve differently. The names are only for people: readers take partition values from manifests.
type plainPaths struct{ table.Metadata }

func (m plainPaths) PartitionSpecs() []iceberg.PartitionSpec {
	return changeFields(m.Metadata.PartitionSpecs(), func(field *iceberg.PartitionField) {
		switch field.Transform.(type) {
		case iceberg.IdentityTransform, iceberg.TruncateTransform:
			field.Transform = plainTransform{field.Transform}
		}
	})
}

// changeFields returns a copy of specs in which change has been applied to each field.
func changeFields(specs []iceberg.PartitionSpec, change func(*iceberg.PartitionField)) []iceberg.PartitionSpec {
	specs = slices.Clone(specs)
	for i, spec := range specs {
		var fields []iceberg.PartitionField
		for _, field := range spec.Fields() {
			change(&field)
			fields = append(fields, field)
		}
		specs[i] = iceberg.NewPartitionSpecID(spec.ID(), fields...)
	}
	return specs
}

type plainTransform struct{ iceberg.Transform }

func (p plainTransform) ToHumanStrType(t iceberg.Type, value any) string {
	return SafeName(names.Cut(p.Transform.ToHumanStrType(t, value), 64))
}

// avroNames is metadata whose partition fields have names that Avro allows. The library puts them in a
// manifest's schema as they are, and fails on a name such as "parcel-kind". Readers match the fields by id.
type avroNames struct{ table.Metadata }

// withAvroNames returns metadata itself if its names need no change.
func withAvroNames(metadata table.Metadata) table.Metadata {
	for _, spec := range metadata.PartitionSpecs() {
		for _, field := range spec.Fields() {
			if avroName(field) != field.Name {
				return avroNames{metadata}
			}
		}
	}
	return metadata
}

func avroName(field iceberg.PartitionField) string {
	name := strings.ReplaceAll(SafeName(field.Name), "-", "_")
	if name == field.Name && strings.IndexAny(name, "0123456789") != 0 {
		return name
	}
	return fmt.Sprintf("_%s_%d", name, field.FieldID)
}

func (m avroNames) PartitionSpecs() []iceberg.PartitionSpec {
	return changeFields(m.Metadata.PartitionSpecs(), func(field *iceberg.PartitionField) { field.Name = avroName(*field) })
}

// trackedFS remembers the files that it creates, so that an abandoned attempt can be cleared away.
type trackedFS struct {
	icebergio.WriteFileIO
	mu      sync.Mutex
	created []string
}

func track(ctx context.Context, t *table.Table) (*trackedFS, error) {
	fs, err := t.FS(durable(ctx))
	if err != nil {
		return nil, err
	}
	writable, ok := fs.(icebergio.WriteFileIO)
	if !ok {
		return nil, Misconfigured(errors.New("the table's file system cannot be written"))
	}
	return &trackedFS{WriteFileIO: writable}, nil
}

// fork returns the same file system with a list of its own.
func (f *trackedFS) fork() *trackedFS { return &trackedFS{WriteFileIO: f.WriteFileIO} }

func (f *trackedFS) Create(name string) (icebergio.FileWriter, error) {
	f.mu.Lock()
	f.created = append(f.created, name)
	f.mu.Unlock()
	return f.WriteFileIO.Create(name)
}

// removeAll stops at the first trouble: an orphan file does no harm, and storage may be down.
func (f *trackedFS) removeAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = remove(f.WriteFileIO, f.created)
	f.created = nil
}
