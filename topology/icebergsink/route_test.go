package icebergsink_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func TestPatternsChooseTables(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := icebergsink.Config{Catalog: c, Namespace: "lake", Create: true, RouteField: "a.k", Matches: []icebergsink.Match{
		{Pattern: "x|xy", Table: "x"}, {Pattern: ".*y", Table: "y"}, {Pattern: "xy", Table: "y"},
	}}
	x, xy, neither := `{"a":{"k":"x"}}`, `{"a":{"k":"xy"}}`, `{"a":{"k":"xSECRET"}}`
	f := open(t, config).add(x, xy)
	f.refuses(neither, icebergsink.ErrMissingRoute, "matches no pattern")
	f.refuses(`{"a":{"k":null}}`, icebergsink.ErrMissingRoute, "absent, null or empty")
	f.refuses(`{"a":{"k":{}}}`, icebergsink.ErrIllegalRoute, "an object")
	f.flush()
	config.Tables = []string{"rest"}
	open(t, config).add(x, xy, neither, `{}`).flush()
	wantRows(t, c, "lake.x", x, xy)
	wantRows(t, c, "lake.y", xy)
	wantRows(t, c, "lake.rest", neither, `{"a":null}`)
}

func TestFieldNamesTables(t *testing.T) {
	c := icebergtest.Catalog(t)
	_, err := icebergtable.New(icebergtable.Config{Catalog: c}).Open(t.Context(), handlers.SinkEnv{App: "lake"})
	must(t, err)
	f := open(t, icebergsink.Config{Catalog: c, Namespace: "lake", Create: true, RouteField: "to"})
	both := `{"to":["a","lake.b","a"]}`
	f.add(both, `{"to":7}`)
	for _, name := range []string{"SECRET name", "../SECRET", "SECRET.a", "lake..a", "é", fmt.Sprintf("%0300d", 0), "dead_letters", "dead_letters"} {
		f.refuses(map[string]any{"to": name}, icebergsink.ErrIllegalRoute, "")
	}
	f.refuses(map[string]any{"to": slices.Repeat([]string{"a"}, 101)}, icebergsink.ErrIllegalRoute, "at most 100")
	f.refuses(`{"to":""}`, icebergsink.ErrMissingRoute, `"to"`)
	f.flush()
	wantRows(t, c, "lake.a", both)
	wantRows(t, c, "lake.b", both)
	wantRows(t, c, "lake.7", `{"to":7}`)
}

func TestFunctionNamesTables(t *testing.T) {
	c, own := icebergtest.Catalog(t), errors.New("no idea")
	routes := [][]string{{"lake.a"}, nil, {"invented.a"}, {"bare"}}
	f := openSink(t, icebergsink.NewSink("table", creating(c), func(context.Context, topology.Record[[]byte, any]) (names []string, _ error) {
		if len(routes) == 0 {
			return nil, own
		}
		names, routes = routes[0], routes[1:]
		return names, nil
	}), env)
	icebergtest.Create(t, c, "lake.a", icebergtest.Fields(t, "n long"))
	f.count(0, 2)
	f.refuses(`{"n":2}`, icebergsink.ErrTableCreation, "namespace does not exist")
	f.refuses(`{"n":3}`, icebergsink.ErrIllegalRoute, "no namespace")
	if err := f.try(`{"n":4}`); !errors.Is(err, own) {
		t.Errorf("got %v", err)
	}
	f.flush()
	wantRows(t, c, "lake.a", `{"n":0}`)
	wantRows(t, c, events, `{"n":1}`)
}

func TestRecordThatOneTableRefusesIsInNone(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, "lake.wide", icebergtest.Fields(t, "n long"))
	icebergtest.Create(t, c, "lake.narrow", icebergtest.Fields(t, "n int"))
	f := open(t, icebergsink.Config{Catalog: c, Tables: []string{"lake.wide", "lake.narrow"}})
	f.refuses(`{"n":1099511627776}`, icebergsink.ErrConversion, `table lake.narrow: field "n"`)
	f.count(1, 2).flush()
	wantRows(t, c, "lake.wide", `{"n":1}`)
}

func TestMissingTableIsLookedUpRarelyAndFoundOnceCreated(t *testing.T) {
	plain, loads := icebergtest.Catalog(t), 0
	c := &icebergtest.Faulty{Catalog: plain}
	c.Set(func(_ icebergtest.Op, call func() error) error { loads++; return call() })
	f := open(t, icebergsink.Config{Catalog: c, RouteField: "to"})
	const row = `{"to":"lake.SECRET"}`
	for range 10_000 {
		f.refuses(row, icebergsink.ErrUnknownTable, "set Create")
	}
	if loads > 100 {
		t.Errorf("%d look-ups", loads)
	}
	icebergtest.Create(t, plain, "lake.SECRET", icebergtest.Fields(t, "to string"))
	kafkatest.Eventually(t, "the table is found", func() bool { return f.try(row) == nil })
}

func TestCapOnTablesHoldsAcrossRestarts(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, "lake.theirs", icebergtest.Fields(t, "to string"))
	config := icebergsink.Config{Catalog: c, Namespace: "lake", Create: true, RouteField: "to", MaxTables: 2}
	open(t, config).add(`{"to":"a"}`, `{"to":"b"}`).flush()
	f := open(t, config)
	f.at.Offset = 2
	for i := range 300 { // Enough to make the writer forget idle tables.
		f.add(`{"to":"a"}`).refuses(fmt.Sprintf(`{"to":"t%d"}`, i), icebergsink.ErrTableCreation, "raise MaxTables")
	}
	f.add(`{"to":"theirs"}`).flush()
	wantRows(t, c, "lake.a", slices.Repeat([]string{`{"to":"a"}`}, 301)...)
}
