package icebergtable

import (
	"fmt"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/record"
)

// FromRow turns one row of a scan of the default schema back into a letter, whose Record is the
// source record byte for byte. The letter shares no memory with batch. The error matches
// deadletter.ErrNotLetter.
func FromRow(batch arrow.RecordBatch, row int) (handlers.Letter, error) {
	if row < 0 || int64(row) >= batch.NumRows() {
		return handlers.Letter{}, notLetter(fmt.Errorf("the batch has no row %d", row))
	}
	var err error
	r := cells{row: row, err: &err, column: func(name string) arrow.Array {
		if found := batch.Schema().FieldIndices(name); len(found) == 1 {
			return batch.Column(found[0])
		}
		return nil
	}}
	l := handlers.Letter{
		ID: r.text("id"), MessageType: r.text("message_type"),
		Record: record.Record{
			Topic: r.text("topic"), Partition: int32(r.number("partition")), Offset: r.number("offset"),
			Key: r.bytes("key"), Value: r.bytes("value"), Headers: r.headers(), Timestamp: time.UnixMilli(r.number("timestamp_ms")),
		},
		Group: r.text("consumer_group"), Stream: r.text("stream"), Node: r.text("node"),
		Stage: handlers.Stage(r.text("stage")), Part: handlers.Part(r.text("part")), Class: handlers.Class(r.text("class")),
		Destination: r.text("destination"), ErrorType: r.text("error_type"), ErrorMessage: r.text("error_message"),
		Stack: r.text("stack"), TraceParent: r.text("trace_parent"), Trimmed: r.number("trimmed") != 0,
		Attempts: int(r.number("attempts")), FailedAt: time.UnixMicro(r.number("failed_at")),
		Redrives: int(r.number("redrives")), RedriveTopic: r.text("redrive_topic"),
	}
	for _, line := range r.items("error_chain") {
		l.ErrorChain = append(l.ErrorChain, line.text("error_chain"))
	}
	if l.ID == "" {
		r.lacks("id")
	}
	if err != nil {
		return handlers.Letter{}, notLetter(err)
	}
	return l, nil
}

func notLetter(why error) error {
	return handlers.BadRecord(errinfo.Plain(fmt.Errorf("%w: %w", deadletter.ErrNotLetter, why)))
}

// cells reads one row by column name, and keeps the first mistake in err.
type cells struct {
	column func(name string) arrow.Array
	row    int
	err    *error
}

func (c cells) lacks(name string) {
	if *c.err == nil {
		*c.err = fmt.Errorf("its column %s is missing, empty or of another type", name)
	}
}

func (c cells) text(name string) string {
	column, ok := c.column(name).(array.StringLike)
	if !ok {
		c.lacks(name)
	} else if column.IsValid(c.row) {
		return strings.Clone(column.Value(c.row))
	}
	return ""
}

func (c cells) bytes(name string) []byte {
	column, ok := c.column(name).(arrow.TypedArray[[]byte])
	if !ok {
		c.lacks(name)
	} else if column.IsValid(c.row) {
		return append([]byte{}, column.Value(c.row)...)
	}
	return nil
}

func (c cells) number(name string) int64 {
	if column := c.column(name); column != nil && column.IsValid(c.row) {
		switch column := column.(type) {
		case *array.Int64:
			return column.Value(c.row)
		case *array.Int32:
			return int64(column.Value(c.row))
		case *array.Timestamp:
			return column.Value(c.row).ToTime(column.DataType().(*arrow.TimestampType).Unit).UnixMicro()
		case *array.Boolean:
			if column.Value(c.row) {
				return 1
			}
			return 0
		}
	}
	c.lacks(name)
	return 0
}

// items returns the items of a list. An item's columns are its fields if it is a struct, else itself.
func (c cells) items(name string) []cells {
	list, ok := c.column(name).(array.ListLike)
	if !ok {
		c.lacks(name)
		return nil
	}
	column := func(field string) arrow.Array {
		fields, ok := list.ListValues().(*array.Struct)
		if !ok {
			return list.ListValues()
		}
		if i, found := fields.DataType().(*arrow.StructType).FieldIdx(field); found {
			return fields.Field(i)
		}
		return nil
	}
	var items []cells
	for i, end := list.ValueOffsets(c.row); i < end; i++ {
		items = append(items, cells{column: column, row: int(i), err: c.err})
	}
	return items
}

func (c cells) headers() record.Headers {
	var list []record.Header
	for _, item := range c.items("headers") {
		header := record.Header{Key: item.text("key"), Value: item.bytes("value")}
		if raw := item.bytes("raw_key"); raw != nil {
			header.Key = string(raw)
		}
		list = append(list, header)
	}
	if list == nil {
		return record.Headers{}
	}
	return record.NewHeaders(list...)
}
