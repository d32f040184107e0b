// Package payload turns a key or a value into something that a person can read. Whatever the bytes
// are, it returns text; it never changes them.
package payload

import (
	"bytes"
	"context"
	"encoding/hex"
	"unicode"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
)

// The most bytes that a View shows as text, and as hex.
const (
	maxText = 256 << 10
	maxHex  = 16 << 10
)

// View is a key or a value as it is shown.
type View struct {
	Kind      string `json:"kind" enum:"null,empty,json,text,avro,protobuf,json-schema,binary"`
	Text      string `json:"text" doc:"Indented JSON, text, or a hex dump."`
	Size      int    `json:"size"`
	Truncated bool   `json:"truncated,omitempty"`
	Schema    string `json:"schema,omitempty"`
	Note      string `json:"note,omitempty" doc:"Why it could not be decoded."`
}

// Decoded is a payload that a schema registry explained.
type Decoded struct {
	Kind, Schema string
	JSON         []byte
}

// Decoder reads data in a registry's framing, and changes nothing. It is nil if there is no registry.
type Decoder func(ctx context.Context, field serde.Field, data []byte) (Decoded, error)

func part(r record.Record, isKey bool) (data []byte, framed bool) {
	data, header := r.Value, "__value_schema_id"
	if isKey {
		data, header = r.Key, "__key_schema_id"
	}
	_, framed = r.Headers.Get(header)
	return data, data != nil && (framed || len(data) >= 5 && data[0] == 0)
}

// JSON returns r's value as JSON, or nil if it has no such form.
func (d Decoder) JSON(ctx context.Context, r record.Record) ([]byte, error) {
	data, framed := part(r, false)
	if framed && d != nil {
		decoded, err := d(ctx, serde.Field{Topic: r.Topic, Headers: &r.Headers}, data)
		return decoded.JSON, err
	}
	if IsJSON(data) {
		return data, nil
	}
	return nil, nil
}

// Show returns r's key or value as it is shown.
func (d Decoder) Show(ctx context.Context, r record.Record, isKey bool) View {
	data, framed := part(r, isKey)
	view := View{Size: len(data)}
	if framed && d != nil {
		decoded, err := d(ctx, serde.Field{Topic: r.Topic, IsKey: isKey, Headers: &r.Headers}, data)
		if err == nil {
			view.Kind, view.Schema = decoded.Kind, decoded.Schema
			return view.withText(indent(decoded.JSON))
		}
		view.Note = "It could not be decoded: " + names.Cut(err.Error(), 500)
	} else if framed && !isKey {
		view.Note = "It may be in a schema registry's framing. Give the manager a registry to decode it."
	}
	switch {
	case data == nil:
		view.Kind = "null"
	case len(data) == 0:
		view.Kind = "empty"
	case !IsText(data):
		view.Kind, view.Text, view.Truncated = "binary", hex.Dump(data[:min(len(data), maxHex)]), len(data) > maxHex
	case IsJSON(data):
		view.Kind = "json"
		return view.withText(indent(data))
	default:
		view.Kind = "text"
		return view.withText(data)
	}
	return view
}

func (v View) withText(text []byte) View {
	v.Text, v.Truncated = names.Cut(string(text), maxText), len(text) > maxText
	return v
}

// IsText reports whether data is UTF-8 with no control character but tabs and line breaks.
func IsText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t'
	})
}

// Glimpse returns about the first limit bytes of data: as they are if they are text, else in hex.
func Glimpse(data []byte, limit int) string {
	text := names.Cut(string(data[:min(len(data), limit+1)]), limit)
	shown := len(text)
	if !IsText([]byte(text)) {
		shown = min(len(data), limit/2)
		text = "0x" + hex.EncodeToString(data[:shown])
	}
	if shown < len(data) {
		text += "…"
	}
	return text
}
