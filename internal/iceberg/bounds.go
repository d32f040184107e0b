package iceberg

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/twmb/avro/ocf"
)

// mendingFS corrects manifest lists as they are written. When a partition value is the empty string,
// the library writes that bound as null, which readers take for "every value is null": a query
// with a filter then skips the whole manifest, and misses its rows in silence.
type mendingFS struct {
	icebergio.WriteFileIO
	// textual has, by spec id, the positions of the partition fields that hold strings or bytes.
	textual map[int32][]int
}

// mending returns fs itself if the table has no such field.
func mending(fs icebergio.WriteFileIO, metadata table.Metadata) icebergio.WriteFileIO {
	textual := map[int32][]int{}
	for _, spec := range metadata.PartitionSpecs() {
		for i, field := range spec.PartitionType(metadata.CurrentSchema()).FieldList {
			if field.Type == iceberg.PrimitiveTypes.String || field.Type == iceberg.PrimitiveTypes.Binary {
				textual[int32(spec.ID())] = append(textual[int32(spec.ID())], i)
			}
		}
	}
	if len(textual) == 0 {
		return fs
	}
	return &mendingFS{fs, textual}
}

func (m *mendingFS) Create(name string) (icebergio.FileWriter, error) {
	file, err := m.WriteFileIO.Create(name)
	if err != nil || !strings.HasPrefix(path.Base(name), "snap-") {
		return file, err
	}
	return &manifestList{fs: m, file: file}, nil
}

type manifestList struct {
	bytes.Buffer
	fs   *mendingFS
	file io.WriteCloser
}

func (l *manifestList) Close() error { return errors.Join(l.copy(), l.file.Close()) }

func (l *manifestList) copy() error {
	in, err := ocf.NewReader(&l.Buffer)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }() // It reads from memory.
	header := maps.Clone(in.Metadata())
	maps.DeleteFunc(header, func(key string, _ []byte) bool { return strings.HasPrefix(key, "avro.") })
	out, err := ocf.NewWriter(l.file, in.Schema(), ocf.WithMetadata(header), ocf.WithCodec(ocf.DeflateCodec(-1)))
	if err != nil {
		return err
	}
	for {
		var manifest map[string]any
		if err := in.Decode(&manifest); errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return err
		}
		l.fs.mend(manifest)
		if err := out.Encode(manifest); err != nil {
			return err
		}
	}
}

// mend makes each missing bound empty. If the values really are all null, that only costs readers a look.
func (m *mendingFS) mend(manifest map[string]any) {
	spec, _ := manifest["partition_spec_id"].(int32)
	summaries, _ := manifest["partitions"].([]any)
	for i, each := range summaries {
		summary, ok := each.(map[string]any)
		for _, bound := range []string{"lower_bound", "upper_bound"} {
			if ok && slices.Contains(m.textual[spec], i) {
				known, _ := summary[bound].([]byte)
				summary[bound] = append([]byte{}, known...)
			}
		}
	}
}
