package icebergsink

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	tables "github.com/spillway-streams/spillway/internal/iceberg"
	"github.com/spillway-streams/spillway/topology"
)

// A table takes no part in Kafka's commits, so it keeps its own: for each source partition, a property
// with the next offset that it wants. That is the fence. Rows and fence change in one commit, and
// a record below the fence is left out.
const fencePrefix = "spillway.offsets.v1."

type partition struct {
	topic, topicID string
	number         int32
}

// source stands for a partition. Key is the name of its fence.
type source struct{ key string }

func (w *writer) sourceOf(at topology.Position) *source {
	p := partition{topic: at.Topic, topicID: at.TopicID, number: at.Partition}
	found := w.sources[p]
	if found == nil {
		// The node is in the name because two nodes of a stream may write to one table, in separate commits.
		parts := []string{w.env.Group, w.node, p.topic, p.topicID, strconv.Itoa(int(p.number))}
		for i, part := range parts {
			parts[i] = url.PathEscape(part)
		}
		found = &source{key: fencePrefix + strings.Join(parts, "/")}
		w.sources[p] = found
	}
	return found
}

// fences caches the fences of one version of a table.
type fences struct {
	of      *table.Table
	stored  iceberg.Properties
	offsets map[*source]int64
}

// holds reports whether the table, as last seen, has the record at offset or has passed it.
// Fences only rise, so a yes is final.
func (t *target) holds(from *source, offset int64) (bool, error) {
	if t.fences.of != t.Current {
		t.fences = fences{of: t.Current, stored: t.Current.Properties(), offsets: map[*source]int64{}}
	}
	fence, known := t.fences.offsets[from]
	if !known {
		var err error
		if fence, err = strconv.ParseInt(t.fences.stored.Get(from.key, "0"), 10, 64); err != nil {
			return false, tables.Misconfigured(fmt.Errorf("the property %s of table %s is not an offset", from.key, t.Name))
		}
		t.fences.offsets[from] = fence
	}
	return offset < fence, nil
}
