package icebergtable

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	tables "github.com/spillway-streams/spillway/internal/iceberg"
	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

const (
	schemaVersion = "1"
	customVersion = "custom"
	// customID is the column of a user's own schema that Spillway fills with the letter's id.
	customID = "letter_id"
)

// Schema returns the default schema, for teams that create their tables by hand.
func Schema() *iceberg.Schema {
	types, id := iceberg.PrimitiveTypes, 0
	next := func() int { id++; return id }
	required := func(name string, t iceberg.Type, doc string) iceberg.NestedField {
		return iceberg.NestedField{ID: next(), Name: name, Type: t, Required: true, Doc: doc}
	}
	optional := func(name string, t iceberg.Type, doc string) iceberg.NestedField {
		return iceberg.NestedField{ID: next(), Name: name, Type: t, Doc: doc}
	}
	listOf := func(t iceberg.Type) iceberg.Type {
		return &iceberg.ListType{ElementID: next(), Element: t, ElementRequired: true}
	}
	return iceberg.NewSchema(0,
		required("id", types.String, "The letter's id. No two rows have the same."),
		required("sequence", types.Int64, "Grows with each row committed, with gaps."),
		required("failed_at", types.TimestampTz, ""),
		required("consumer_group", types.String, ""),
		required("stream", types.String, ""),
		required("node", types.String, ""),
		required("stage", types.String, ""),
		optional("part", types.String, "key or value, if a serde failed."),
		required("class", types.String, ""),
		optional("destination", types.String, ""),
		required("error_type", types.String, ""),
		required("error_message", types.String, ""),
		required("error_chain", listOf(types.String), "Outermost first."),
		optional("stack", types.String, ""),
		optional("trace_parent", types.String, "The W3C trace context of the failure."),
		required("trimmed", types.Bool, "Whether another sink shortened the diagnostics."),
		required("attempts", types.Int64, ""),
		required("redrives", types.Int64, ""),
		optional("redrive_topic", types.String, ""),
		required("message_type", types.String, ""),
		required("topic", types.String, ""),
		required("partition", types.Int32, ""),
		required("offset", types.Int64, ""),
		optional("timestamp", types.TimestampTz, "Null if timestamp_ms is outside the years 1 to 9999."),
		required("timestamp_ms", types.Int64, "The source record's timestamp, as Kafka had it."),
		optional("key", types.Binary, ""),
		optional("value", types.Binary, ""),
		required("headers", listOf(&iceberg.StructType{FieldList: []iceberg.NestedField{
			required("key", types.String, ""),
			optional("value", types.Binary, ""),
			optional("raw_key", types.Binary, "The key's bytes, if they are not UTF-8."),
		}}), "In the record's order."),
	)
}

// defaultProperties keep bounds only for the columns that people filter on, and so payloads out of manifests.
func defaultProperties() map[string]string {
	properties := map[string]string{table.DefaultWriteMetricsModeKey: "none"}
	for _, column := range []string{"id", "sequence", "failed_at", "consumer_group", "stage", "topic", "partition", "offset"} {
		properties[table.MetricsModeColumnConfPrefix+"."+column] = "full"
	}
	return properties
}

// checkSchema says why t cannot hold whole letters. It may have further optional columns.
func checkSchema(t *table.Table) error {
	if version, marked := t.Properties()[tables.LettersKey]; version == customVersion {
		return errors.New("it has a schema of its own, which does not hold whole letters")
	} else if marked && version != schemaVersion {
		return fmt.Errorf("its schema has version %q, and this Spillway knows version %s; upgrade Spillway", version, schemaVersion)
	}
	want, have := Schema(), t.Schema()
	for id := 1; id <= want.HighestFieldID(); id++ {
		name, _ := want.FindColumnName(id)
		wanted, _ := want.FindFieldByID(id)
		found, ok := have.FindFieldByName(name)
		if !ok || found.Type.Type() != wanted.Type.Type() || found.Required && !wanted.Required {
			return fmt.Errorf("it lacks the column %s of icebergtable.Schema, or has it in another form; give the sink a table of its own", name)
		}
	}
	for _, field := range have.Fields() {
		if _, ours := want.FindFieldByName(field.Name); !ours && field.Required && field.WriteDefault == nil {
			return fmt.Errorf("its column %q is required, and a letter has nothing to put there", field.Name)
		}
	}
	return nil
}

type letterRow struct {
	ID           string      `iceberg:"id"`
	Sequence     int64       `iceberg:"sequence"`
	FailedAt     time.Time   `iceberg:"failed_at"`
	Group        string      `iceberg:"consumer_group"`
	Stream       string      `iceberg:"stream"`
	Node         string      `iceberg:"node"`
	Stage        string      `iceberg:"stage"`
	Part         *string     `iceberg:"part"`
	Class        string      `iceberg:"class"`
	Destination  *string     `iceberg:"destination"`
	ErrorType    string      `iceberg:"error_type"`
	ErrorMessage string      `iceberg:"error_message"`
	ErrorChain   []string    `iceberg:"error_chain"`
	Stack        *string     `iceberg:"stack"`
	TraceParent  *string     `iceberg:"trace_parent"`
	Trimmed      bool        `iceberg:"trimmed"`
	Attempts     int         `iceberg:"attempts"`
	Redrives     int         `iceberg:"redrives"`
	RedriveTopic *string     `iceberg:"redrive_topic"`
	MessageType  string      `iceberg:"message_type"`
	Topic        string      `iceberg:"topic"`
	Partition    int32       `iceberg:"partition"`
	Offset       int64       `iceberg:"offset"`
	Timestamp    *time.Time  `iceberg:"timestamp"`
	TimestampMs  int64       `iceberg:"timestamp_ms"`
	Key          []byte      `iceberg:"key"`
	Value        []byte      `iceberg:"value"`
	Headers      []headerRow `iceberg:"headers"`
}

type headerRow struct {
	Key    string `iceberg:"key"`
	Value  []byte `iceberg:"value"`
	RawKey []byte `iceberg:"raw_key"`
}

// valid makes diagnostics fit a string column. An error's text can quote any bytes.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return new(valid(text))
}

func rowOf(l *handlers.Letter, sequence int64) *letterRow {
	row := &letterRow{
		ID: l.ID, Sequence: sequence, FailedAt: l.FailedAt.Truncate(time.Microsecond),
		Group: valid(l.Group), Stream: valid(l.Stream), Node: valid(l.Node),
		Stage: valid(string(l.Stage)), Part: unlessEmpty(string(l.Part)), Class: valid(string(l.Class)),
		Destination: unlessEmpty(l.Destination), ErrorType: valid(l.ErrorType), ErrorMessage: valid(l.ErrorMessage),
		ErrorChain: []string{}, Stack: unlessEmpty(l.Stack), TraceParent: unlessEmpty(l.TraceParent), Trimmed: l.Trimmed,
		Attempts: l.Attempts, Redrives: l.Redrives, RedriveTopic: unlessEmpty(l.RedriveTopic), MessageType: valid(l.MessageType),
		Topic: l.Record.Topic, Partition: l.Record.Partition, Offset: l.Record.Offset, TimestampMs: l.Record.Timestamp.UnixMilli(),
		Key: l.Record.Key, Value: l.Record.Value, Headers: []headerRow{},
	}
	if stamp := time.UnixMilli(row.TimestampMs); rows.Storable(stamp) {
		row.Timestamp = &stamp
	}
	for _, line := range l.ErrorChain {
		row.ErrorChain = append(row.ErrorChain, valid(line))
	}
	for _, h := range l.Record.Headers.All() {
		header := headerRow{Key: valid(h.Key), Value: h.Value}
		if !utf8.ValidString(h.Key) {
			header.RawKey = []byte(h.Key)
		}
		row.Headers = append(row.Headers, header)
	}
	return row
}
