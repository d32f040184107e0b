package stored_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

// lake opens the embedded catalog in the working directory.
func lake(t *testing.T) *icebergtable.Connection {
	return icebergtest.Open(t, icebergtable.CatalogConfig{Dir: ".", Warehouse: "warehouse"})
}

func TestDeadLetterTableV1(t *testing.T) {
	const name = "shop.dead_letters"
	enter(t, "dead-letter-table-v1.zip", func() {
		c := lake(t)
		sink := icebergtable.New(icebergtable.Config{Catalog: c})
		deliver(t, sink, letters()[:2]...)
		_, cursor := icebergtest.Letters(t, c, name, "")
		mt.Check(t, os.WriteFile("cursor", []byte(cursor), 0o600))
		deliver(t, sink, letters()[2])
		mt.Check(t, c.Close())
	})
	c := lake(t)
	read := func(after icebergtable.Cursor) []handlers.Letter {
		got, _ := icebergtest.Letters(t, c, name, after)
		slices.SortFunc(got, func(a, b handlers.Letter) int { return strings.Compare(a.ID, b.ID) })
		return got
	}
	equal(t, "the letters", letters(), read(""))

	// A later release leaves out what the table holds, and goes on from a stored cursor.
	later := letters()[1]
	later.ID, later.Record.Offset = "00000000000000000000000000000004", 2
	deliver(t, icebergtable.New(icebergtable.Config{Catalog: c}), append(letters(), later)...)
	equal(t, "the letters after a repeat", append(letters(), later), read(""))
	equal(t, "the letters after the cursor", []handlers.Letter{letters()[2], later}, read(icebergtable.Cursor(mt.Must(os.ReadFile("cursor"))(t))))
}

func TestTableFenceV1(t *testing.T) {
	const name = "shop.events"
	row := func(partition int32, offset int64) string { return fmt.Sprintf(`{"o":%d,"p":%d}`, offset, partition) }
	// feed writes each partition from its first offset up to an end. The names need escaping in a fence.
	feed := func(c icebergtable.Catalog, ends ...int64) (rows []string) {
		b := topology.New()
		icebergsink.To(topology.Source(b, "events", serde.Bytes(), serde.JSON[json.RawMessage]()), "to/table",
			icebergsink.Config{Catalog: c, Tables: []string{name}, Create: true})
		node := (*graph.Topology)(mt.Must(b.Build())(t)).Streams()[0].Nodes(graph.ToSink)[0]
		writer := mt.Must(node.Sink.Open(t.Context(), graph.SinkEnv{App: "shop", Stream: "events", Group: "shop events"}))(t)
		for partition, end := range ends {
			for offset := range end {
				at := graph.Position{Origin: record.Origin{Topic: "events", Partition: int32(partition), Offset: offset}, TopicID: "6d1f0c2a"}
				rows = append(rows, row(at.Partition, offset))
				mt.Check(t, writer.Add(t.Context(), topology.Record[[]byte, json.RawMessage]{Value: []byte(row(at.Partition, offset))}, at))
			}
		}
		mt.Check(t, writer.Flush(t.Context()))
		mt.Check(t, writer.Close())
		return slices.Sorted(slices.Values(rows))
	}
	enter(t, "table-fence-v1.zip", func() {
		c := lake(t)
		feed(c, 3, 1)
		mt.Check(t, c.Close())
	})
	c := lake(t)
	rows := func() []string { return slices.Sorted(slices.Values(icebergtest.Rows(t, c, name))) }
	equal(t, "the rows", []string{row(0, 0), row(1, 0), row(0, 1), row(0, 2)}, rows())

	// A later release reads the source from its start, and adds only what is past each fence.
	want := feed(c, 5, 2, 1)
	equal(t, "the rows after a replay", want, rows())
	equal(t, "the age of snapshots", "10800000", icebergtest.Load(t, c, name).Properties()["history.expire.max-snapshot-age-ms"])
}
