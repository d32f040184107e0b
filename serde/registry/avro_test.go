package registry_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/avro"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

var sameRat = cmp.Comparer(func(a, b *big.Rat) bool { return a.Cmp(b) == 0 })

func longs(values ...int64) (data []byte) {
	for _, value := range values {
		data = binary.AppendVarint(data, value)
	}
	return data
}

func TestAvroDataHasLogicalTypesAndItsWriterSchema(t *testing.T) {
	server, client := registrytest.New(t)
	data := must(server.Encode("in-value", must(avroOrder().NewValue(orderData()))))
	v := must(registry.AvroValues(client, registry.Options{}).Decode(t.Context(), on("in"), data))

	changed, _ := must(v.Data()).(map[string]any)
	changed["id"] = 2
	if diff := cmp.Diff(any(orderData()), must(v.Data()), sameRat); diff != "" {
		t.Error(diff)
	}
	wantJSON(t, must(v.With(changed)), strings.Replace(orderAsJSON, "9007199254740993", "2", 1))
	fields := v.AvroType().Root().Fields
	if fields[1].Type.LogicalType != "timestamp-micros" || fields[2].Type.Scale != 2 || len(fields[5].Type.Fields) != 1 {
		t.Errorf("writer schema: %s", v.AvroType())
	}
}

func TestAnUnchangedPayloadIsNotEncodedAgain(t *testing.T) {
	// Two blocks, one with its size, and a padded varint: no encoder would write this again.
	payload := append(longs(-1, 1, 5, 1), 0x82, 0x00, 0x00)
	v := must(decodeWith(t, registry.Avro, `{"type":"array","items":"long"}`, payload))
	wantJSON(t, v, "[5,1]")
	if !bytes.Equal(v.Frame(1), framed(1, payload)) {
		t.Errorf("wrote %x", v.Frame(1))
	}
}

func TestAvroAsJSON(t *testing.T) {
	for _, c := range []struct {
		schema string
		data   any
		want   string
	}{
		{`"null"`, nil, `null`},
		{`"boolean"`, true, `true`},
		{`"float"`, float32(0.1), `0.1`},
		{`"double"`, math.NaN(), `"NaN"`},
		{`"double"`, math.Inf(-1), `"-Infinity"`},
		{`"string"`, "a\"\x1b", `"a\"\u001b"`},
		{`"bytes"`, []byte{0xff}, `"/w=="`},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, "B", `"B"`},
		{`{"type":"map","values":"int"}`, map[string]any{"k": -1}, `{"k":-1}`},
		{logical("int", "date"), -1, `"1969-12-31"`},
		{logical("int", "time-millis"), 90 * time.Second, `"00:01:30"`},
		{logical("long", "time-micros"), 25 * time.Hour, `90000000000`},
		{logical("long", "local-timestamp-millis"), 1500, `"1970-01-01T00:00:01.5"`},
		{logical("long", "timestamp-nanos"), 1, `"1970-01-01T00:00:00.000000001Z"`},
		{logical("long", "timestamp-millis"), int64(math.MaxInt64), `9223372036854775807`},
		{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, [16]byte{15: 1}, `"00000000-0000-0000-0000-000000000001"`},
		{`{"type":"fixed","name":"D","size":12,"logicalType":"duration"}`, avro.Duration{Days: 3}, `"P3D"`},
		{`{"type":"fixed","name":"M","size":4,"logicalType":"decimal","precision":6,"scale":3}`, big.NewRat(-1, 8), `-0.125`},
	} {
		wantJSON(t, must(must(registry.Parse(registry.Avro, c.schema)).NewValue(c.data)), c.want)
	}
}

func TestBytesAloneHaveNoLength(t *testing.T) {
	v := must(decodeWith(t, registry.Avro, `"bytes"`, []byte("raw")))
	if data := must(v.Data()); !cmp.Equal(data, []byte("raw")) || string(must(v.With(data)).Payload()) != "raw" {
		t.Errorf("got %q", data)
	}
}

func TestDataKeepsTheBranchOfEveryUnion(t *testing.T) {
	const twin = `{"type":"record","name":%q,"fields":[{"name":"n","type":["null","int"]}]}`
	schema := `{"type":"record","name":"R","namespace":"x","fields":[{"name":"wide","type":["null",` +
		fmt.Sprintf(twin, "A") + "," + fmt.Sprintf(twin, "B") + `]},{"name":"narrow","type":["null",{"type":"map","values":"string"}]}]}`
	payload := append(longs(2, 1, 7, 1, 1, 3), "map\x02v\x00"...)
	v := must(decodeWith(t, registry.Avro, schema, payload))
	want := map[string]any{"wide": map[string]any{"x.B": map[string]any{"n": int32(7)}}, "narrow": map[string]any{"map": "v"}}
	if diff := cmp.Diff(any(want), must(v.Data())); diff != "" {
		t.Error(diff)
	}
	if again := must(v.With(want)).Payload(); !bytes.Equal(again, payload) {
		t.Errorf("encoded again as %x, want %x", again, payload)
	}
}

func TestAUnionOfReferencesHoldsSeveralEventTypes(t *testing.T) {
	server, client := registrytest.New(t)
	events := must(registry.Parse(registry.Avro, `["shop.Order","Click"]`,
		registry.Reference{Name: "shop.Order", Schema: avroOrder()}, registry.Reference{Name: "Click", Schema: click("").Schema()}))
	data := must(server.Encode("in-value", must(events.NewNamedValue("Click", map[string]any{"page": "home"}))))

	v := must(registry.AvroValues(client, registry.Options{}).Decode(t.Context(), on("in"), data))
	if v.Name() != "Click" || v.AvroType().Root().Name != "Click" || v.Payload()[0] != 2 {
		t.Errorf("got %s, %x", v.Name(), v.Payload())
	}
	wantJSON(t, must(v.With(must(v.Data()))), `{"page":"home"}`)
	wantJSON(t, must(v.Schema().NewValue(orderData())), orderAsJSON)

	type Click struct {
		Page string `avro:"page"`
	}
	if got := must(must(registry.AvroOf[Click](client, nil, registry.Options{})).Decode(t.Context(), on("in"), data)); got.Page != "home" {
		t.Errorf("got %v", got)
	}
	if _, err := registry.AvroOf[Click](client, events, registry.Options{}); err == nil {
		t.Error("a struct was given a union to write")
	}
}

func TestStructsAreReadBySchemaResolution(t *testing.T) {
	type visit struct {
		URL   string  `avro:"url"`
		Count float64 `avro:"count"`
		Lang  string  `avro:"lang"`
	}
	server, client := registrytest.New(t)
	record := func(name, fields string) *registry.Schema {
		return must(registry.Parse(registry.Avro, `{"type":"record","name":"`+name+`","fields":[`+fields+`]}`))
	}
	visits := must(registry.AvroOf[visit](client, record("Visit", `{"name":"url","aliases":["page"],"type":"string"},
		{"name":"count","type":"double"},{"name":"lang","type":"string","default":"en"}`), registry.Options{}))
	older := record("Visit", `{"name":"count","type":"int"},{"name":"dropped","type":"boolean"},{"name":"page","type":"string"}`)

	data := must(server.Encode("in-value", must(older.NewValue(map[string]any{"count": 3, "dropped": true, "page": "home"}))))
	got := must(visits.Decode(t.Context(), on("in"), data))
	if got != (visit{"home", 3, "en"}) {
		t.Errorf("got %v", got)
	}
	if again := must(visits.Decode(t.Context(), on("out"), must(visits.Encode(t.Context(), on("out"), got)))); again != got {
		t.Errorf("got %v", again)
	}
	_, err := visits.Decode(t.Context(), on("in"), must(server.Encode("other", click("home"))))
	wantError(t, err, handlers.ClassBadRecord, registry.ErrWrongType, "Click")
	_, err = visits.Encode(t.Context(), on("out"), visit{URL: "SECRET\xff"})
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue, "UTF-8", "url")
	wantNotLogged(t, err, "SECRET")
}

func TestAStructThatCannotFitIsRefusedAtOnce(t *testing.T) {
	_, client := registrytest.New(t)
	_, lacking := registry.AvroOf[struct{ Page string }](client, click("").Schema(), registry.Options{})
	_, mistyped := registry.AvroOf[struct {
		Page int `avro:"page"`
	}](client, click("").Schema(), registry.Options{})
	_, foreign := registry.AvroOf[string](client, jsonOrder(), registry.Options{})
	for word, err := range map[string]error{"missing field page": lacking, "field page: cannot use int": mistyped, "AVRO": foreign} {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want %q", err, word)
		}
	}
}

func TestSchemasThatRegistriesAcceptAreRead(t *testing.T) {
	const blemished = `{"type":"record","name":"R","namespace":"my-shop","fields":[
		{"name":"a","type":"string","default":null,"order":"ASCENDING"},
		{"name":"b","type":"long","logicalType":"timestamp-millis"},
		{"name":"c","type":{"type":"bytes","logicalType":"decimal","precision":2,"scale":5}}]}`
	server, client := registrytest.New(t)
	server.Script(registrytest.Script{Method: "GET", Answer: text(200, fmt.Sprintf(`{"schema":%q}`, blemished))})
	values := registry.AvroValues(client, registry.Options{})
	v := must(values.Decode(t.Context(), on("in"), framed(1, longs(0, 7, 0))))
	if diff := cmp.Diff(any(map[string]any{"a": "", "b": int64(7), "c": []byte{}}), must(v.Data())); diff != "" || v.Schema().Text() != blemished {
		t.Errorf("%s: %s", v.Schema().Text(), diff)
	}
	must(values.Encode(t.Context(), on("out"), v))

	_, err := registry.Parse(registry.Avro, blemished)
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidSchema, "default")
}

func TestUndecodableAvroIsABadRecord(t *testing.T) {
	whole := must(avroOrder().NewValue(orderData()))
	for cut := range len(whole.Payload()) {
		_, err := decodeWith(t, registry.Avro, whole.AvroType().String(), whole.Payload()[:cut])
		wantError(t, err, handlers.ClassBadRecord, serde.ErrMalformed, "ends early, in field")
	}
	for words, c := range map[string]struct {
		schema  string
		payload []byte
	}{
		"follow":       {`"int"`, longs(1, 1)},
		"32 bits":      {`"int"`, longs(1 << 31)},
		"64 bits":      {`"long"`, bytes.Repeat([]byte{0xff}, 11)},
		"boolean":      {`"boolean"`, []byte{2}},
		"negative":     {`"string"`, longs(-1)},
		"UTF-8":        {`"string"`, []byte{2, 0xff}},
		"out of range": {`{"type":"enum","name":"E","symbols":["A"]}`, longs(1)},
		"no branch":    {`["null","int"]`, longs(2)},
		"size":         {`{"type":"array","items":"int"}`, longs(-1, 2, 1, 0)},
		"ends early":   {`{"type":"array","items":"int"}`, longs(math.MaxInt64, 1)},
	} {
		_, err := decodeWith(t, registry.Avro, c.schema, c.payload)
		wantError(t, err, handlers.ClassBadRecord, serde.ErrMalformed, words)
	}
}

func TestAvroLimits(t *testing.T) {
	const list = `{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}`
	nested := func(levels int) []byte { return append(bytes.Repeat([]byte{2}, levels-1), 0) }
	must(must(decodeWith(t, registry.Avro, list, nested(100))).Data())
	for words, c := range map[string]struct {
		schema  string
		payload []byte
	}{
		"100 levels":     {list, nested(101)},
		"levels":         {`{"type":"record","name":"L","fields":[{"name":"next","type":"L"}]}`, nil},
		"expands":        {`{"type":"array","items":{"type":"array","items":"null"}}`, append(longs(1000), bytes.Repeat(longs(4096, 0), 1000)...)},
		"take no bytes":  {`{"type":"array","items":"null"}`, longs(math.MaxInt64)},
		"1000000 values": {`{"type":"array","items":"int"}`, append(longs(1_000_000), make([]byte, 1_000_001)...)},
	} {
		_, err := decodeWith(t, registry.Avro, c.schema, c.payload)
		wantError(t, err, handlers.ClassBadRecord, registry.ErrOverLimit, words)
	}

	server := start(t, registrytest.Config{})
	id := must(server.Register("in-value", must(registry.Parse(registry.Avro, list))))
	deep := registry.Values(newClient(t, registry.Config{URL: server.URL(), MaxDepth: 300}), registry.Options{})
	v := must(deep.Decode(t.Context(), on("in"), framed(id, nested(300))))
	must(v.With(must(v.Data())))
}

func TestPassingThroughAllocatesOnlyTheOutput(t *testing.T) {
	server, client := registrytest.New(t)
	values, in, out := registry.AvroValues(client, registry.Options{}), on("in"), on("out")
	data := must(server.Encode("in-value", must(avroOrder().NewValue(orderData()))))
	if allocations := testing.AllocsPerRun(1000, func() {
		must(values.Encode(t.Context(), out, must(values.Decode(t.Context(), in, data))))
	}); allocations > 1 {
		t.Errorf("%v allocations", allocations)
	}
}
