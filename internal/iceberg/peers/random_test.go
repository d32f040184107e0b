//go:build integration

package peers

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

// shape is a type of some format, with a way to draw its values. W is a value as the format writes it.
type shape[W any] struct {
	schema string
	// column is the type that a scalar must get.
	column string
	// draw returns a value, and what read_table.py must print for it.
	draw func() (W, any)
}

// format makes the schemas and the payloads of one format by itself, with none of Spillway's encoders.
type format[W any] struct {
	scalars []shape[W]
	record  func(fields []shape[W]) shape[W]
	// wrappers make a list, a map, a union or an optional value.
	wrappers []func(shape[W]) shape[W]
	// values returns what turns payloads of a record into what a stream would hand to the sink.
	values func(root shape[W]) func(W) any
}

type dice struct {
	*rand.Rand
	names int
}

func pick[T any](d *dice, from ...T) T { return from[d.IntN(len(from))] }

func (d *dice) name() string {
	d.names++
	return fmt.Sprint("N", d.names)
}

// between favours the ends of a range, and zero.
func (d *dice) between(low, high int64) int64 {
	return pick(d, low, high, max(low, 0), low+int64(d.Uint64N(uint64(high-low))), max(low, -1))
}

func (d *dice) long() int64 { return d.between(math.MinInt64, math.MaxInt64) }
func (d *dice) int() int64  { return d.between(math.MinInt32, math.MaxInt32) }
func (d *dice) days() int64 { return d.between(-719162, 2932896) }

func (d *dice) text() string {
	return pick(d, "", "a", "12", "NaN", "é😀\x00\"\\", "2025-03-04T12:00:00Z")
}

func (d *dice) bytes() []byte { return pick(d, []byte{}, []byte{0}, []byte{0xff, byte(d.Int())}) }

// instant returns a count of unit since 1970, and the microseconds that it means.
func (d *dice) instant(unit time.Duration) (count, micros int64) {
	if unit == time.Nanosecond {
		micros = d.between(math.MinInt64/1000, math.MaxInt64/1000)
		return micros * 1000, micros
	}
	step := unit.Microseconds()
	count = d.between(-62135596800e6/step, (253402300800e6-1)/step)
	return count, count * step
}

// clock is instant for a time of day.
func (d *dice) clock(unit time.Duration) (count, micros int64) {
	step := max(unit.Microseconds(), 1)
	micros = d.between(0, 86400e6/step-1) * step
	return micros * 1000 / unit.Nanoseconds(), micros
}

func (d *dice) double(special bool) float64 {
	if special && d.IntN(4) == 0 {
		return pick(d, math.NaN(), math.Inf(1), math.Inf(-1))
	}
	return pick(d, 0, 2, 2.5, -math.MaxFloat64, math.SmallestNonzeroFloat64, d.NormFloat64())
}

func (d *dice) float(special bool) float32 {
	if f := d.double(special); math.IsNaN(f) || math.IsInf(f, 0) {
		return float32(f)
	}
	return pick(d, 0, 2, 0.1, -math.MaxFloat32, math.SmallestNonzeroFloat32, d.Float32())
}

// decimal returns an integer of at most some digits, in two's complement too.
func (d *dice) decimal(digits int) (*big.Int, []byte) {
	n, _ := new(big.Int).SetString(pick(d, "", "-")+pick(d, "0", "128", strings.Repeat("9", digits), strconv.Itoa(d.IntN(10000))), 10)
	size := n.BitLen()/8 + 1
	return n, new(big.Int).Mod(n, new(big.Int).Lsh(big.NewInt(1), uint(8*size))).FillBytes(make([]byte, size))
}

func (d *dice) uuid() string { return fmt.Sprintf("%08x-0000-4000-8000-%012x", d.Uint32(), d.Uint32()) }

// scaled prints n × 10^-scale with some digits after the point.
func scaled(n *big.Int, scale, shown int) string {
	return new(big.Rat).SetFrac(n, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)).FloatString(shown)
}

func midnight(days int64) time.Time { return time.Unix(days*86400, 0).UTC() }
func isoDate(days int64) string     { return midnight(days).Format(time.DateOnly) }

func printedFloat(f float64) any {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	}
	return f
}

// connectType is one of the logical types of Connect and Debezium that are written as an integer or a string.
type connectType struct {
	name, written, column string
	draw                  func() (written, want any)
}

func connectTypes(d *dice) []connectType {
	const connect, debezium = "org.apache.kafka.connect.data.", "io.debezium.time."
	date := func() (any, any) { n := d.days(); return n, isoDate(n) }
	counting := func(draw func(time.Duration) (int64, int64), unit time.Duration) func() (any, any) {
		return func() (any, any) { return draw(unit) }
	}
	stamp := func() (any, any) {
		_, micros := d.instant(time.Microsecond)
		return time.UnixMicro(micros).UTC().Format(time.RFC3339Nano), micros
	}
	return []connectType{
		{connect + "Date", "int32", "date", date},
		{connect + "Time", "int32", "time", counting(d.clock, time.Millisecond)},
		{connect + "Timestamp", "int64", "timestamptz", counting(d.instant, time.Millisecond)},
		{debezium + "Date", "int32", "date", date},
		{debezium + "Time", "int32", "time", counting(d.clock, time.Millisecond)},
		{debezium + "MicroTime", "int64", "time", counting(d.clock, time.Microsecond)},
		{debezium + "NanoTime", "int64", "time", counting(d.clock, time.Nanosecond)},
		{debezium + "Timestamp", "int64", "timestamp", counting(d.instant, time.Millisecond)},
		{debezium + "MicroTimestamp", "int64", "timestamp", counting(d.instant, time.Microsecond)},
		{debezium + "NanoTimestamp", "int64", "timestamp", counting(d.instant, time.Nanosecond)},
		{debezium + "ZonedTimestamp", "string", "timestamptz", stamp},
		{debezium + "IsoTimestamp", "string", "timestamp", stamp},
		{debezium + "IsoDate", "string", "date", func() (any, any) { day := isoDate(d.days()); return day + "Z", day }},
		{debezium + "IsoTime", "string", "time", func() (any, any) {
			_, micros := d.clock(time.Microsecond)
			return time.UnixMicro(micros).UTC().Format("15:04:05.999999Z"), micros
		}},
		{debezium + "ZonedTime", "string", "string", func() (any, any) { return "12:00:00+01:00", "12:00:00+01:00" }},
		{debezium + "MicroDuration", "int64", "long", func() (any, any) { n := d.long(); return n, n }},
		{"io.debezium.data.Uuid", "string", "uuid", func() (any, any) { id := d.uuid(); return id, id }},
	}
}

// several draws the items of a list or a map, which is often empty.
func several[W any](d *dice, item shape[W]) (written []W, list []any, byKey map[string]any) {
	list, byKey = []any{}, map[string]any{}
	for i := range d.IntN(3) {
		w, want := item.draw()
		written, list, byKey[strconv.Itoa(i)] = append(written, w), append(list, want), want
	}
	return written, list, byKey
}

func fieldName(i int) string { return fmt.Sprint("f", i) }

// each draws the fields of a record.
func each[W any](fields []shape[W]) (written []W, want map[string]any) {
	want = map[string]any{}
	for i, field := range fields {
		w, value := field.draw()
		written, want[fieldName(i)] = append(written, w), value
	}
	return written, want
}

// random wraps no wrapper in another, since Protobuf and Avro each forbid some such pairs.
func (f format[W]) random(d *dice, depth int) shape[W] {
	inner := pick(d, f.scalars...)
	if depth > 0 && d.IntN(3) == 0 {
		inner = f.record(f.fields(d, 1+d.IntN(3), depth-1))
	}
	if d.IntN(3) == 0 {
		return inner
	}
	return pick(d, f.wrappers...)(inner)
}

func (f format[W]) fields(d *dice, count, depth int) (fields []shape[W]) {
	for range count {
		fields = append(fields, f.random(d, depth))
	}
	return fields
}

// check sends rows of random schemas through the sink, which makes each table from its first row.
// The first schema has every scalar.
func (f format[W]) check(t *testing.T, d *dice) {
	const schemas, rowsEach = 12, 25
	dir := t.TempDir()
	c := icebergtest.Open(t, icebergtable.CatalogConfig{Dir: dir})
	var tables, sources []string
	var wanted []any
	for i := range schemas {
		fields := f.scalars
		if i > 0 {
			fields = f.fields(d, 8, 2)
		}
		root := f.record(fields)
		valueOf := f.values(root)
		tables = append(tables, fmt.Sprint("lake.t", i))
		feed := icebergtest.NewFeed(t, icebergsink.Config{Catalog: c, Tables: tables[i:], Create: true})
		for range rowsEach {
			written, want := root.draw()
			if err := feed.Try(valueOf(written)); err != nil {
				t.Fatalf("%v\nschema %s\nvalue %v", err, root.schema, want)
			}
			wanted, sources = append(wanted, want), append(sources, root.schema)
		}
		feed.Commit()
		for j, field := range fields {
			if column, _ := icebergtest.Load(t, c, tables[i]).Schema().FindFieldByName(fieldName(j)); field.column != "" && column.Type.String() != field.column {
				t.Errorf("%s has a column of type %s, want %s", field.schema, column.Type, field.column)
			}
		}
	}
	read := json.NewDecoder(bytes.NewReader(pyiceberg(t, embedded(dir), strings.Join(tables, ","))))
	read.UseNumber()
	for i, want := range wanted {
		var got any
		must(t, read.Decode(&got))
		if diff := cmp.Diff(want, typed(got)); diff != "" {
			t.Fatalf("schema %s\n(-sent +read):\n%s", sources[i], diff)
		}
	}
	if read.More() {
		t.Error("pyiceberg read more rows than were sent")
	}
}

// typed turns Python's integers into int64, and its floats into float64.
func typed(value any) any {
	switch value := value.(type) {
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return n
		}
		f, _ := value.Float64()
		return f
	case []any:
		for i := range value {
			value[i] = typed(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = typed(value[key])
		}
	}
	return value
}

func TestPyicebergReadsWhatEachFormatMeant(t *testing.T) {
	for name, check := range map[string]func(*testing.T, *dice){
		"Avro":         func(t *testing.T, d *dice) { avroFormat(t, d).check(t, d) },
		"Protobuf":     func(t *testing.T, d *dice) { protobufFormat(t, d).check(t, d) },
		"JSON Schema":  func(t *testing.T, d *dice) { jsonSchemaFormat(t, d).check(t, d) },
		"Connect JSON": func(t *testing.T, d *dice) { connectFormat(t, d).check(t, d) },
		"Go":           func(t *testing.T, d *dice) { goFormat(d).check(t, d) },
	} {
		t.Run(name, func(t *testing.T) { check(t, &dice{Rand: rand.New(rand.NewPCG(*seed, 0))}) })
	}
}

var seed = flag.Uint64("seed", 1, "the seed of the random schemas and values")
