package icebergsink_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/topology"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func TestNewFieldInAListOfStructs(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, events, icebergtest.Fields(t, "n int", "at timestamptz",
		`items {"type":"list","element-id":8,"element-required":false,"element":{"type":"struct","fields":[{"id":9,"name":"sku","type":"string","required":true}]}}`))
	f := open(t, icebergsink.Config{Catalog: c, Tables: []string{events}, EvolveSchema: true})
	f.add(`{"n":1,"items":[{"sku":"a","gift":null},null]}`).flush()
	f.add(`{"n":2,"at":"2024-02-29T01:02:03.000004Z"}`, `{"n":3,"items":[{"sku":"b","gift":true}]}`, `{"n":1099511627776}`)
	f.refuses(`{"n":5,"SECRET":{}}`, icebergsink.ErrSchemaEvolution, `field "SECRET"`)
	f.refuses(`{"unwanted":1,"n":"SECRET"}`, icebergsink.ErrConversion, `field "n"`)
	wantError(t, f.Add(t.Context(), topology.Record[[]byte, any]{NullValue: true}, f.at), handlers.ClassBadRecord, icebergsink.ErrConversion, "tombstone")
	f.flush()
	wantRows(t, c, events,
		`{"at":null,"items":[{"gift":null,"sku":"a"},null],"n":1}`,
		`{"at":"2024-02-29T01:02:03.000004Z","items":null,"n":2}`,
		`{"at":null,"items":[{"gift":true,"sku":"b"}],"n":3}`,
		`{"at":null,"items":null,"n":1099511627776}`)
}

func TestTwoWritersAddColumnsAtOnce(t *testing.T) {
	plain := icebergtest.Catalog(t)
	c := &icebergtest.Faulty{Catalog: plain}
	icebergtest.Create(t, c, events, icebergtest.Fields(t, "n long"))
	mine := open(t, icebergsink.Config{Catalog: c, Tables: []string{events}, EvolveSchema: true})
	theirs := open(t, icebergsink.Config{Catalog: plain, Tables: []string{events}, EvolveSchema: true})
	theirs.at.Partition = 1
	c.Once(icebergtest.OpCommit, func(call func() error) error { theirs.add(`{"b":"x"}`); return call() })
	mine.add(`{"a":1}`).flush()
	theirs.flush()
	wantRows(t, c, events, `{"a":1,"b":null,"n":null}`, `{"a":null,"b":"x","n":null}`)
}

func TestUnknownFieldIsRefusedUntilItsColumnIsAdded(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, events, icebergtest.Fields(t, "n long"))
	config, row := icebergsink.Config{Catalog: c, Tables: []string{events}}, `{"n":1,"SECRET":true}`
	strict := open(t, config)
	strict.refuses(row, icebergsink.ErrConversion, "no such column")
	config.IgnoreUnknownFields = true
	open(t, config).add(row).flush()
	icebergtest.Alter(t, c, events, func(txn *table.Transaction) error {
		return txn.UpdateSchema(true, false).AddColumn([]string{"SECRET"}, iceberg.PrimitiveTypes.Bool, "", false, nil).Commit()
	})
	kafkatest.Eventually(t, "the column is seen", func() bool { return strict.try(row) == nil })
	strict.flush()
	wantRows(t, c, events, `{"SECRET":null,"n":1}`, `{"SECRET":true,"n":1}`)
}

type order struct {
	ID    int64             `json:"id"`
	Total *big.Rat          `json:"total"`
	At    time.Time         `json:"at"`
	Notes map[string]string `json:"notes"`
}

func TestCreatedTableHasItsLayout(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := icebergsink.Config{
		Catalog: c, Namespace: "a.b", Tables: []string{"given", "inferred"}, Create: true,
		Layout: icebergsink.Layout{PartitionBy: []string{"days(at)", " bucket(id, 4) "}},
		Layouts: map[string]icebergsink.Layout{"given": {Properties: map[string]string{"owner": "sales"}, Schema: iceberg.NewSchema(0,
			iceberg.NestedField{Name: "id", Type: iceberg.PrimitiveTypes.Int32, Required: true},
			iceberg.NestedField{Name: "total", Type: iceberg.DecimalTypeOf(9, 2)},
			iceberg.NestedField{Name: "at", Type: iceberg.PrimitiveTypes.TimestampTz},
			iceberg.NestedField{Name: "notes", Type: &iceberg.MapType{KeyType: iceberg.PrimitiveTypes.String, ValueType: iceberg.PrimitiveTypes.String}},
		)}},
	}
	f := open(t, config)
	if owner := icebergtest.Load(t, c, "a.b.given").Properties()["owner"]; owner != "sales" {
		t.Errorf("owner is %q", owner)
	}
	f.refuses(`{"id":1}`, icebergsink.ErrTableCreation, `partitioning by "at"`)
	f.add(order{ID: 1, Total: big.NewRat(5, 4), At: time.Unix(1, 0), Notes: map[string]string{"k": "v"}}).flush()
	for _, name := range []string{"a.b.given", "a.b.inferred"} {
		wantRows(t, c, name, `{"at":"1970-01-01T00:00:01Z","id":1,"notes":[{"key":"k","value":"v"}],"total":"1.25"}`)
	}
	if got := partitioning(t, c, "a.b.inferred"); got != "at_day id_bucket_4" {
		t.Errorf("partitioned by %s", got)
	}
}

func partitioning(t *testing.T, c icebergtable.Catalog, name string) string {
	var names []string
	spec := icebergtest.Load(t, c, name).Spec()
	for _, field := range spec.Fields() {
		names = append(names, field.Name)
	}
	return strings.Join(names, " ")
}

func TestPartitionSpecEvolves(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := creating(c)
	config.EvolveSchema, config.EvolvePartitions = true, true
	for offset, step := range []struct{ by, row, want string }{
		{"month(at)", `{"at":"2024-01-01T00:00:00Z"}`, "at_month"},
		{"day(at)", `{"at":"2024-01-02T00:00:00Z"}`, "at_day"},
		{"region", `{"region":"eu"}`, "region"},
		{"month(at)", `{"region":"us"}`, "at_month"},
	} {
		config.Layout.PartitionBy = []string{step.by}
		f := open(t, config)
		if step.by == "region" {
			f.at.Offset = int64(offset)
			f.refuses(`{"at":null}`, icebergsink.ErrPartitionEvolution, `"region"`)
		}
		f.at.Offset = int64(offset)
		f.add(step.row).flush()
		if got := partitioning(t, c, events); got != step.want {
			t.Errorf("partitioned by %s, want %s", got, step.want)
		}
	}
	if rows := icebergtest.Rows(t, c, events); len(rows) != 4 {
		t.Errorf("rows: %s", rows)
	}
}

func TestAnyPartitionValueGivesAPlainPath(t *testing.T) {
	c := icebergtest.Catalog(t)
	config := creating(c)
	config.Layout.PartitionBy = []string{"k"}
	f := open(t, config)
	want := []string{`{"k":"a/b"}`, `{"k":"a b"}`, `{"k":"../.."}`, `{"k":"é%"}`, `{"k":""}`, `{"k":null}`, fmt.Sprintf(`{"k":"%05000d"}`, 0)}
	for _, row := range want {
		f.add(row)
	}
	f.flush()
	wantRows(t, c, events, want...)
	tasks, err := icebergtest.Load(t, c, events).Scan(table.WithRowFilter(iceberg.EqualTo(iceberg.Reference("k"), "a/b"))).PlanFiles(t.Context())
	if err != nil || len(tasks) != 1 || !strings.Contains(tasks[0].File.FilePath(), "/data/k=a_b/") {
		t.Errorf("got %v, %v", tasks, err)
	}
}

func TestFiltersFindRowsUnderEveryKindOfPartition(t *testing.T) {
	c := icebergtest.Catalog(t)
	for i, test := range []struct {
		column, by string
		values     []any
	}{
		{"string", "v", []any{"", "a"}},
		{"string", "truncate(1, v)", []any{"", "éa", "b"}},
		{"string", "bucket(3, v)", []any{"", "a"}},
		{"binary", "v", []any{[]byte{}, []byte{0xff}}},
		{"binary", "truncate(1, v)", []any{[]byte{}, []byte{0xff, 1}}},
		{"fixed[1]", "v", []any{[]byte{0}, []byte{0xff}}},
		{"boolean", "v", []any{false, true}},
		{"int", "v", []any{math.MinInt32, 0}},
		{"long", "truncate(10, v)", []any{-1, math.MaxInt64}},
		{"double", "v", []any{-0.5, 1e300}},
		{"decimal(9,2)", "v", []any{"-0.01", "0.00", "1234567.89"}},
		{"decimal(38,2)", "truncate(50, v)", []any{"-0.01", "10.65"}},
		{"uuid", "v", []any{"00000000-0000-0000-0000-000000000000", "7fffffff-0000-0000-0000-000000000001"}},
		{"date", "v", []any{"0001-01-01", "9999-12-31"}},
		{"date", "year(v)", []any{"1969-12-31", "1970-01-01"}},
		{"time", "v", []any{"00:00:00", "23:59:59.999999"}},
		{"timestamptz", "v", []any{"1969-12-31T23:59:59.999999Z", "2024-01-01T00:00:00Z"}},
		{"timestamptz", "hour(v)", []any{"0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z", "9999-12-31T23:59:59Z"}},
		{"timestamp", "day(v)", []any{"0001-01-01T00:00:00", "1969-12-31T23:59:59.999999", "9999-12-31T23:59:59"}},
	} {
		name := fmt.Sprintf("lake.t%d", i)
		f := open(t, icebergsink.Config{Catalog: c, Tables: []string{name}, Create: true, Layout: icebergsink.Layout{
			Schema: icebergtest.Fields(t, "v "+test.column), PartitionBy: []string{test.by},
			Properties: map[string]string{table.ManifestMinMergeCountKey: "2"},
		}})
		for commit, value := range append(test.values, nil) { // Every commit but the first merges manifests.
			f.add(map[string]any{"v": value}).flush()
			for _, wanted := range test.values[:min(commit+1, len(test.values))] {
				if found := matching(t, icebergtest.Load(t, c, name), wanted); found != 1 {
					t.Errorf("%s by %s, commit %d: %d rows have %v", test.column, test.by, commit, found, wanted)
				}
			}
		}
	}
}

// matching counts the rows that a scan for v = value would read and keep.
func matching(t *testing.T, in *table.Table, value any) (rows int64) {
	var literal iceberg.Literal
	switch value := value.(type) {
	case string:
		literal = iceberg.NewLiteral(value)
	case []byte:
		literal = iceberg.NewLiteral(value)
	case bool:
		literal = iceberg.NewLiteral(value)
	case int:
		literal = iceberg.NewLiteral(int64(value))
	case float64:
		literal = iceberg.NewLiteral(value)
	}
	found, err := in.Scan(table.WithRowFilter(iceberg.LiteralPredicate(iceberg.OpEQ, iceberg.Reference("v"), literal))).ToArrowTable(t.Context())
	if err != nil {
		t.Errorf("%s: %v", in.Schema().Field(0), err)
		return 0
	}
	defer found.Release()
	return found.NumRows()
}

func TestCatalogErrorsHaveTheirClass(t *testing.T) {
	for _, test := range []struct {
		op    icebergtest.Op
		cause error
		class handlers.Class
		kind  error
	}{
		{icebergtest.OpLoad, &url.Error{Op: "Get", URL: "SECRET", Err: io.EOF}, handlers.ClassOutage, icebergsink.ErrUnavailable},
		{icebergtest.OpLoad, rest.ErrRESTError, handlers.ClassOutage, icebergsink.ErrUnavailable},
		{icebergtest.OpLoad, rest.ErrOAuthError, handlers.ClassOutage, icebergsink.ErrUnavailable},
		{icebergtest.OpLoad, rest.ErrUnauthorized, handlers.ClassFatal, handlers.ErrUnauthorized},
		{icebergtest.OpLoad, rest.ErrBadRequest, handlers.ClassBadRecord, icebergsink.ErrIllegalRoute},
		{icebergtest.OpCreate, rest.ErrBadRequest, handlers.ClassBadRecord, icebergsink.ErrTableCreation},
		{icebergtest.OpCreate, rest.ErrForbidden, handlers.ClassFatal, icebergsink.ErrTableCreation},
		{icebergtest.OpCreate, errors.New("quota"), handlers.ClassOutage, icebergsink.ErrTableCreation},
		{icebergtest.OpCommit, rest.ErrBadRequest, handlers.ClassBadRecord, icebergsink.ErrSchemaEvolution},
		{icebergtest.OpCommit, rest.ErrCommitStateUnknown, handlers.ClassOutage, icebergsink.ErrUnavailable},
	} {
		c := &icebergtest.Faulty{Catalog: icebergtest.Catalog(t)}
		f := open(t, icebergsink.Config{Catalog: c, Namespace: "lake", RouteField: "to", Create: true, EvolveSchema: true})
		c.Set(func(op icebergtest.Op, call func() error) error {
			if op == test.op {
				return fmt.Errorf("SECRET: %w", test.cause)
			}
			return call()
		})
		err := f.try(`{"to":"a"}`)
		if err == nil {
			err = f.try(`{"to":"a","n":1}`)
		}
		wantError(t, err, test.class, test.kind, "SECRET")
		if !errors.Is(err, test.cause) {
			t.Errorf("%v hides its cause from Policy.Classify", err)
		}
		c.Set(nil)
		f.add(`{"to":"a","n":1}`).flush()
	}
}

func TestSettingsThatNoRecordCouldSatisfyFailAtStart(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, events, icebergtest.Fields(t, "id long"))
	icebergtest.Create(t, c, "lake.strict", icebergtest.Fields(t, "other long!"))
	icebergtest.Create(t, c, "lake.orc", icebergtest.Fields(t, "id long"), catalog.WithProperties(iceberg.Properties{table.WriteFormatDefaultKey: "orc"}))
	type config = icebergsink.Config
	partitionBy := func(entries ...string) func(*config) {
		return func(c *config) { c.EvolvePartitions, c.Layout.PartitionBy = true, entries }
	}
	for want, change := range map[string]func(*config){
		"needs a Catalog":        func(c *config) { c.Catalog = nil },
		"Tables or a RouteField": func(c *config) { c.Tables = nil },
		"no namespace;":          func(c *config) { c.Tables = []string{"events"} },
		"is no namespace":        func(c *config) { c.Namespace = "a b" },
		"or set Create":          func(c *config) { c.Tables = []string{"lake.missing"} },
		`"other" is required`:    func(c *config) { c.Tables = []string{"lake.strict"} },
		"only parquet":           func(c *config) { c.Tables = []string{"lake.orc"} },
		"Matches need":           func(c *config) { c.Matches = []icebergsink.Match{{Table: events}} },
		"missing closing":        func(c *config) { c.RouteField, c.Matches = "id", []icebergsink.Match{{Pattern: "(", Table: events}} },
		"to route by":            func(c *config) { c.RouteField = "kind" },
		"choose one":             func(c *config) { c.EvolveSchema, c.IgnoreUnknownFields = true, true },
		"EpochUnit":              func(c *config) { c.EpochUnit = time.Hour },
		"MaxTables is negative":  func(c *config) { c.MaxTables = -1 },
		"no effect without":      func(c *config) { c.Layout.Schema = icebergtest.Fields(t, "id long") },
		"no record goes":         func(c *config) { c.Layouts = map[string]icebergsink.Layout{"lake.typo": {}} },
		"struct with no fields":  func(c *config) { c.Create, c.Layout.Schema = true, icebergtest.Fields(t) },
		"format version":         func(c *config) { c.Create, c.Layout.Properties = true, map[string]string{"format-version": "x"} },
		"no file can be written": func(c *config) {
			c.Create, c.Layout.Properties = true, map[string]string{table.DefaultWriteMetricsModeKey: "some"}
		},
		"with its properties": func(c *config) {
			c.Create, c.Layout.Properties = true, map[string]string{table.ParquetCompressionKey: "lzo"}
		},
		`partitions by "when"`:     func(c *config) { c.Create, c.Layout.PartitionBy = true, []string{"day(when)"} },
		"needs a Layout with":      partitionBy(),
		`has "week(at)"`:           partitionBy("week(at)"),
		`has "bucket(0, id)"`:      partitionBy("bucket(0, id)"),
		"repeats an earlier":       partitionBy("day(at)", "hour(at)"),
		"no such column":           partitionBy("at"),
		"does not apply to its ty": partitionBy("day(id)"),
	} {
		settings := config{Catalog: c, Tables: []string{events}}
		change(&settings)
		_, err := icebergsink.NewSink[order]("table", settings, nil).Open(t.Context(), env)
		wantError(t, err, handlers.ClassFatal, icebergsink.ErrMisconfigured, want)
	}
	_, err := icebergsink.NewSink[int]("table", creating(c), nil).Open(t.Context(), env)
	wantError(t, err, handlers.ClassFatal, icebergsink.ErrMisconfigured, "cannot be a row")
}
