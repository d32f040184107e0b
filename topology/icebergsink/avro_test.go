package icebergsink_test

import (
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/twmb/avro"

	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func valueOf(t *testing.T, format registry.Format, schema string, data any) registry.Value {
	t.Helper()
	parsed, err := registry.Parse(format, schema)
	must(t, err)
	value, err := parsed.NewValue(data)
	must(t, err)
	return value
}

func TestAvroKeepsItsTypes(t *testing.T) {
	const point = `{"type":"record","name":"Point","fields":[{"name":"x","type":"int"}]}`
	for i, test := range []struct {
		schema       string
		data         any
		column, want string
	}{
		{`"int"`, 1, "long", `1`},
		{`"float"`, float32(0.1), "float", `0.1`},
		{`["null","string"]`, nil, "string", `null`},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, "B", "string", `"B"`},
		{`{"type":"fixed","name":"F","size":1}`, []byte{255}, "binary", `"/w=="`},
		{`{"type":"array","items":"bytes"}`, []any{}, "list<binary>", `[]`},
		{`{"type":"map","values":"long"}`, map[string]any{"k": 1}, "map<string, long>", `[{"key":"k","value":1}]`},
		{`{"type":"bytes","logicalType":"decimal","precision":30,"scale":3}`, big.NewRat(-1, 8), "decimal(30, 3)", `"-0.125"`},
		{`{"type":"int","logicalType":"date"}`, -1, "date", `"1969-12-31"`},
		{`{"type":"int","logicalType":"time-millis"}`, 90 * time.Second, "time", `"00:01:30"`},
		{`{"type":"long","logicalType":"timestamp-micros"}`, 1, "timestamptz", `"1970-01-01T00:00:00.000001Z"`},
		{`{"type":"long","logicalType":"local-timestamp-millis"}`, 1, "timestamp", `"1970-01-01T00:00:00.001"`},
		{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, [16]byte{15: 1}, "uuid", `"00000000-0000-0000-0000-000000000001"`},
		{`{"type":"string","logicalType":"uuid"}`, "00000000-0000-0000-0000-000000000001", "uuid", `"00000000-0000-0000-0000-000000000001"`},
		{`{"type":"fixed","name":"D","size":12,"logicalType":"duration"}`, avro.Duration{Days: 3}, "struct", `{"Days":3,"Milliseconds":0,"Months":0}`},
		{`["null",` + point + `,{"type":"array","items":"Point"},"long"]`, map[string]any{"shop.Point": map[string]any{"x": 1}}, "struct", `{"array":null,"long":null,"shop.Point":{"x":1}}`},
		{`["string",{"type":"long","logicalType":"timestamp-millis"}]`, map[string]any{"long": 1}, "struct", `{"long":"1970-01-01T00:00:00.001Z","string":null}`},
		{`{"type":"record","name":"L","fields":[{"name":"n","type":"int"},{"name":"next","type":["null","L"]}]}`,
			map[string]any{"n": 1, "next": map[string]any{"n": 2, "next": nil}}, "struct", `{"n":1,"next":{"n":2}}`},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			c := icebergtest.Catalog(t)
			schema := `{"type":"record","name":"R","namespace":"shop","fields":[{"name":"v","type":` + test.schema + `}]}`
			open(t, creating(c)).add(valueOf(t, registry.Avro, schema, map[string]any{"v": test.data})).flush()
			wantRows(t, c, events, `{"v":`+test.want+`}`)
			if column := icebergtest.Load(t, c, events).Schema().Field(0).Type.String(); column != test.column && !strings.HasPrefix(column, test.column+"<") {
				t.Errorf("the column is %s", column)
			}
		})
	}
}

func TestRegistryValuesOfSeveralSchemasShareATable(t *testing.T) {
	c := icebergtest.Catalog(t)
	f := open(t, icebergsink.Config{Catalog: c, Namespace: "lake", RouteField: "to", Create: true, EvolveSchema: true})
	record := func(more string) string {
		return `{"type":"record","name":"R","fields":[{"name":"to","type":"string"}` + more + `]}`
	}
	f.add(valueOf(t, registry.Avro, record(""), map[string]any{"to": "events"}),
		valueOf(t, registry.Avro, record(`,{"name":"n","type":"int"}`), map[string]any{"to": "events", "n": 1}),
		valueOf(t, registry.JSONSchema, `{"type":"object"}`, map[string]any{"to": "events", "n": 2}))
	nanos := record(`,{"name":"at","type":{"type":"long","logicalType":"timestamp-nanos"}}`)
	f.refuses(valueOf(t, registry.Avro, nanos, map[string]any{"to": "events", "at": 1}), icebergsink.ErrConversion, `field "at": its time is finer`)
	f.refuses(valueOf(t, registry.Avro, `"long"`, 1), icebergsink.ErrConversion, "must be an object")
	f.flush()
	wantRows(t, c, events, `{"n":null,"to":"events"}`, `{"n":1,"to":"events"}`, `{"n":2,"to":"events"}`)
}
