package iceberg

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

// Layout is the shape of a table.
type Layout struct {
	// Schema is nil if it is to be inferred.
	Schema      *iceberg.Schema
	PartitionBy []string
	Properties  map[string]string
}

// term is one entry of PartitionBy.
type term struct {
	column    string
	transform iceberg.Transform
	suffix    string
}

var termSyntax = regexp.MustCompile(`^(\w+)\s*\(\s*(?:(\d+)\s*,\s*)?(.+?)(?:\s*,\s*(\d+))?\s*\)$`)

// parseTerm reads "region", "day(at)" or "bucket(16, id)". Spark puts the width first and Trino
// last, and Spark has "days"; all of these are taken.
func parseTerm(text string) (term, error) {
	text = strings.TrimSpace(text)
	if text != "" && !strings.ContainsAny(text, "(),") {
		return term{column: text, transform: iceberg.IdentityTransform{}}, nil
	}
	if parts := termSyntax.FindStringSubmatch(text); parts != nil && (parts[2] == "" || parts[4] == "") {
		name := strings.TrimSuffix(strings.ToLower(parts[1]), "s")
		suffix := "_" + name
		if width := parts[2] + parts[4]; width != "" {
			name, suffix = name+"["+width+"]", suffix+"_"+width
		}
		switch transform, _ := iceberg.ParseTransform(name); transform.(type) {
		case nil, iceberg.UnknownTransform, iceberg.VoidTransform:
		case iceberg.IdentityTransform:
			return term{column: parts[3], transform: transform}, nil
		default:
			return term{column: parts[3], transform: transform, suffix: suffix}, nil
		}
	}
	return term{}, fmt.Errorf("PartitionBy has %q; write a column, or year, month, day or hour(column), or bucket or truncate(width, column)", text)
}

func (t term) name() string { return SafeName(t.column) + t.suffix }

func (l Layout) terms() ([]term, error) {
	var terms []term
	for _, text := range l.PartitionBy {
		next, err := parseTerm(text)
		if err != nil {
			return nil, err
		}
		_, byTime := next.transform.(iceberg.TimeTransform)
		if slices.ContainsFunc(terms, func(other term) bool {
			_, alsoByTime := other.transform.(iceberg.TimeTransform)
			return other.name() == next.name() || other.column == next.column && byTime && alsoByTime
		}) {
			return nil, fmt.Errorf("PartitionBy has %q, which repeats an earlier entry", text)
		}
		terms = append(terms, next)
	}
	return terms, nil
}

// Sources lists the columns that the layout partitions by.
func (l Layout) Sources() []string {
	var columns []string
	terms, _ := l.terms()
	for _, term := range terms {
		columns = append(columns, term.column)
	}
	return columns
}

// times lists the columns that are partitioned by time.
func (l Layout) times() []string {
	var columns []string
	terms, _ := l.terms()
	for _, term := range terms {
		if _, ok := term.transform.(iceberg.TimeTransform); ok {
			columns = append(columns, term.column)
		}
	}
	return columns
}

// ErrNoColumn is among the causes when a partition's source column is missing.
var ErrNoColumn = errors.New("no such column")

func (l Layout) spec(schema *iceberg.Schema) (iceberg.PartitionSpec, error) {
	terms, err := l.terms()
	if err != nil {
		return iceberg.PartitionSpec{}, err
	}
	var options []iceberg.PartitionOption
	for _, term := range terms {
		source, found := reach(schema.Fields(), term.column)
		if !found {
			return iceberg.PartitionSpec{}, fmt.Errorf("partitioning by %q: %w outside lists and maps", term.column, ErrNoColumn)
		}
		if _, primitive := source.Type.(iceberg.PrimitiveType); !primitive || !term.transform.CanTransform(source.Type) {
			return iceberg.PartitionSpec{}, fmt.Errorf("partitioning by %q: %s does not apply to its type %s", term.column, term.transform, source.Type.Type())
		}
		options = append(options, iceberg.AddPartitionFieldBySourceID(source.ID, term.name(), term.transform, schema, nil))
	}
	return iceberg.NewPartitionSpecOpts(options...)
}

// reach finds a column by its dotted path, through structs only.
func reach(fields []iceberg.NestedField, path string) (iceberg.NestedField, bool) {
	for _, field := range fields {
		if field.Name == path {
			return field, true
		}
		if rest, below := strings.CutPrefix(path, field.Name+"."); below {
			if inner, ok := field.Type.(*iceberg.StructType); ok {
				if found, ok := reach(inner.FieldList, rest); ok {
					return found, true
				}
			}
		}
	}
	return iceberg.NestedField{}, false
}

// Check says why no table could have the layout.
func (l Layout) Check() error {
	if _, err := l.terms(); err != nil {
		return err
	}
	for key := range l.Properties {
		if strings.HasPrefix(key, "spillway.") {
			return fmt.Errorf("the property %q is Spillway's own", key)
		}
	}
	if l.Schema != nil {
		if _, _, err := l.draft(l.Properties); err != nil {
			return err
		}
	}
	return tryProperties(l.Properties)
}

// tryProperties writes one row to memory. The library finds a bad codec or size only when it writes,
// and that would look like an outage with no end.
func tryProperties(properties map[string]string) error {
	if len(properties) == 0 {
		return nil
	}
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "trial", Type: iceberg.PrimitiveTypes.Int64})
	metadata, err := table.NewMetadata(schema, nil, table.UnsortedSortOrder, "mem://trial/table", properties)
	if err != nil {
		return err
	}
	var trial Table
	trial.adopt(table.New(nil, metadata, "", nil, nil))
	var doc rows.Document
	if err := errors.Join(trial.Check(), doc.Load(`{"trial":1}`)); err != nil {
		return err
	}
	row, err := trial.Schema.Encode(&doc, nil)
	if err == nil {
		_, err = trial.writeFiles(context.Background(), icebergio.NewMemFS(), []rows.Row{row})
	}
	if err != nil {
		return fmt.Errorf("no file can be written with its properties: %w", err)
	}
	return nil
}

// draft builds the table in memory. It returns the schema and spec with the ids that they get there,
// so a given schema needs no ids of its own.
func (l Layout) draft(properties map[string]string) (*iceberg.Schema, iceberg.PartitionSpec, error) {
	var spec iceberg.PartitionSpec
	if err := rows.NewSchema(l.Schema, rows.Options{}).Check(); err != nil {
		return nil, spec, err
	}
	schema, err := iceberg.AssignFreshSchemaIDs(l.Schema, nil)
	if err != nil {
		return nil, spec, err
	}
	if spec, err = l.spec(schema); err != nil {
		return nil, spec, err
	}
	metadata, err := table.NewMetadata(schema, &spec, table.UnsortedSortOrder, "file:///draft", properties)
	if err != nil {
		return nil, spec, err
	}
	var trial Table
	trial.adopt(table.New(nil, metadata, "", nil, nil))
	return schema, spec, trial.Check()
}
