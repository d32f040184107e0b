package icebergsink_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"
	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

// awkwardNames collide with each other, or with the names that Parquet and Iceberg give to nested parts.
var awkwardNames = []string{"a", "A", "b", "a.b", "a b", "a_x20b", "1", "_1", "é", "list", "element", "a.element", "a.list.element", "key_value", ".", "a.", "*", "`", `"`}

func randomValue(random *rand.Rand, depth int) any {
	switch kind := random.IntN(8); {
	case depth == 0 || kind < 2 && depth < 4:
		object := map[string]any{}
		for range random.IntN(3) {
			object[awkwardNames[random.IntN(len(awkwardNames))]] = randomValue(random, depth+1)
		}
		return object
	case kind < 4 && depth < 4:
		list := []any{}
		for range random.IntN(3) {
			list = append(list, randomValue(random, depth+1))
		}
		return list
	}
	return []any{nil, "", "x", 1, 2.5, true}[random.IntN(6)]
}

// withoutNulls returns a JSON object as text that is the same whether a field is null or absent.
func withoutNulls(t *testing.T, text string) string {
	var value any
	must(t, json.Unmarshal([]byte(text), &value))
	var prune func(any)
	prune = func(value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				if prune(inner); inner == nil {
					delete(value, key)
				}
			}
		case []any:
			for _, inner := range value {
				prune(inner)
			}
		}
	}
	prune(value)
	pruned, err := json.Marshal(value)
	must(t, err)
	return string(pruned)
}

// A row that Add accepts and Flush cannot write would hold its stream up for ever.
func TestWhateverIsAcceptedIsWrittenAndReadBack(t *testing.T) {
	c := icebergtest.Catalog(t)
	for seed := range uint64(25) {
		random, name := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint("lake.t", seed)
		config := icebergsink.Config{Catalog: c, Tables: []string{name}, Create: true, EvolveSchema: true}
		config.Layout.PartitionBy = []string{"bucket(2, n)"}
		f := open(t, config)
		var want, got []string
		for n := range 60 {
			row := randomValue(random, 0).(map[string]any)
			row["n"] = n
			text, err := json.Marshal(row)
			must(t, err)
			if err := f.try(text); err == nil {
				want = append(want, withoutNulls(t, string(text)))
			} else if handlers.ClassOf(err) != handlers.ClassBadRecord {
				t.Fatalf("seed %d: %s: %v", seed, text, err)
			}
			if n%30 == 29 {
				if err := f.Flush(t.Context()); err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
			}
		}
		for _, row := range icebergtest.Rows(t, c, name) {
			got = append(got, withoutNulls(t, row))
		}
		slices.Sort(got)
		if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" || len(want) < 10 {
			t.Fatalf("seed %d, %d rows: %s", seed, len(want), diff)
		}
	}
}

func TestTablesOfOtherOwnersInEveryForm(t *testing.T) {
	c := icebergtest.Catalog(t)
	schema := icebergtest.Fields(t, "n long!", "f double", `in {"type":"struct","fields":[{"id":9,"name":"k","type":"string","required":true}]}`)
	by := func(id int) catalog.CreateTableOpt {
		return catalog.WithPartitionSpec(new(iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{id}, FieldID: 1000, Name: "p", Transform: iceberg.IdentityTransform{}})))
	}
	sorted, err := table.NewSortOrder(1, []table.SortField{{SourceIDs: []int{1}, Transform: iceberg.IdentityTransform{}, Direction: table.SortDESC, NullOrder: table.NullsLast}})
	must(t, err)
	for name, option := range map[string]catalog.CreateTableOpt{
		"lake.v1":      catalog.WithProperties(iceberg.Properties{"format-version": "1"}),
		"lake.v3":      catalog.WithProperties(iceberg.Properties{"format-version": "3"}),
		"lake.hashed":  catalog.WithProperties(iceberg.Properties{table.ObjectStoreEnabledKey: "true"}),
		"lake.sorted":  catalog.WithSortOrder(sorted),
		"lake.floats":  by(2),
		"lake.structs": by(9),
	} {
		t.Run(name, func(t *testing.T) {
			icebergtest.Create(t, c, name, schema, option)
			f := open(t, icebergsink.Config{Catalog: c, Tables: []string{name}, EvolveSchema: true})
			f.add(`{"n":0,"f":0,"in":{"k":""}}`, `{"n":1,"f":-0.0}`, map[string]any{"n": 2, "f": math.NaN()}, map[string]any{"n": 3, "f": math.NaN()}).flush()
			f.add(`{"n":4,"new":1}`).flush()
			got := icebergtest.Rows(t, c, name, "n", "f")
			slices.Sort(got)
			if diff := cmp.Diff([]string{`{"f":"NaN","n":2}`, `{"f":"NaN","n":3}`, `{"f":-0,"n":1}`, `{"f":0,"n":0}`, `{"f":null,"n":4}`}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
