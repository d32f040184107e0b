package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
)

var limits = Limits{Depth: 20, Values: 10_000}

func compile(f *testing.F, format, text string) Type {
	f.Helper()
	schema, err := Compile(&Source{Format: format, Text: text})
	if err != nil {
		f.Fatal(err)
	}
	first, _ := schema.Named("")
	return first
}

// refused reports whether there is an error, which must blame the record.
func refused(t *testing.T, err error) bool {
	t.Helper()
	if err != nil && handlers.ClassOf(err) != handlers.ClassBadRecord {
		t.Fatalf("%v is not marked as a bad record", err)
	}
	return err != nil
}

func FuzzPrefix(f *testing.F) {
	for _, seed := range []string{"", "\x00\x00\x00\x00\x01", "\x00\xff\xff\xff\xff", "\x00\x7f\xff\xff\xffpayload", `{"id":1}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ref, rest, err := ReadPrefix(data)
		if !refused(t, err) && (ref.ID < 0 || !bytes.Equal(Frame(ref.ID, nil, rest), data)) {
			t.Errorf("%x was read as %v and %x", data, ref, rest)
		}
	})
}

func FuzzHeader(f *testing.F) {
	for _, seed := range []string{"", "\x010123456789abcde", "\x010123456789abcdef", "\x010123456789abcdef\x02\x02"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, header []byte) {
		ref, rest, err := ReadHeader(header)
		if !refused(t, err) && (len(ref.String()) != 36 || !bytes.Equal(slices.Concat([]byte{1}, ref.GUID[:], rest), header)) {
			t.Errorf("%x was read as %v and %x", header, ref, rest)
		}
	})
}

func FuzzIndexes(f *testing.F) {
	for _, seed := range []string{"", "\x00", "\x02\x02", "\x04\x02\x00rest", "\x01", "\xfe\xff\xff\xff\x0f", "\x02\x01"} {
		f.Add([]byte(seed))
	}
	schema, _ := Compile(&Source{Format: Protobuf, Text: `message A { map<int32, A> m = 1; message B {} } message C {}`})
	f.Fuzz(func(t *testing.T, data []byte) {
		indexes, rest, err := ReadIndexes(data)
		if refused(t, err) {
			return
		}
		again, after, err := ReadIndexes(append(encodeIndexes(indexes), rest...))
		if err != nil || !slices.Equal(again, indexes) || !bytes.Equal(after, rest) || !bytes.HasSuffix(data, rest) {
			t.Errorf("%x was read as %v and %x, and then as %v, %v", data, indexes, rest, again, err)
		}
		if found, err := schema.Type(indexes, rest); !refused(t, err) && !bytes.Equal(found.Indexes(), encodeIndexes(indexes)) {
			t.Errorf("%v led to %s", indexes, found.Name())
		}
	})
}

// FuzzAvro holds Check to its promise: what passes it can be decoded, shown and encoded again.
func FuzzAvro(f *testing.F) {
	tree := compile(f, Avro, `{"type":"record","name":"R","fields":[{"name":"all","type":{"type":"array","items":[
		"null","boolean","float","double","string","R",
		{"type":"int","logicalType":"date"},{"type":"long","logicalType":"time-micros"},
		{"type":"bytes","logicalType":"decimal","precision":1000,"scale":2},
		{"type":"enum","name":"E","symbols":["A","B"]},{"type":"fixed","name":"U","size":16,"logicalType":"uuid"},
		{"type":"map","values":["null",{"type":"long","logicalType":"timestamp-millis"}]},{"type":"array","items":"null"}]}}]}`)
	for branch := range byte(13) {
		f.Add([]byte{2, branch * 2, 0, 0})
		f.Add([]byte{2, branch * 2, 2, 0, 0})
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		if refused(t, tree.Check(payload, limits)) {
			return
		}
		if text, err := tree.JSON(payload); err != nil || !json.Valid(text) {
			t.Fatalf("%x as JSON: %s, %v", payload, text, err)
		}
		data, err := tree.Data(payload)
		if err != nil {
			t.Fatalf("%x passed the check: %v", payload, err)
		}
		// Only a decimal past its precision may be read and not written.
		if _, err := tree.Encode(data); err != nil && len(payload) < 400 {
			t.Fatalf("%x cannot be encoded again: %v", payload, err)
		}
	})
}

// FuzzProtobuf compares Check with the real decoder.
func FuzzProtobuf(f *testing.F) {
	tree := compile(f, Protobuf, `syntax = "proto3"; import "google/protobuf/any.proto";
		message T { T child = 1; string s = 2; repeated sint64 v = 3; repeated float f = 4; repeated fixed64 d = 5;
			map<string, T> m = 6; bytes b = 7; oneof o { bool x = 8; T y = 9; } google.protobuf.Any a = 10; }`)
	for _, seed := range []string{"", "\x0a\x03\x12\x01a", "\x1a\x02\x01\x02", "\x22\x04abcd", "\x32\x05\x0a\x01k\x12\x00", "\x5b\x08\x01\x5c", "\x52\x07\x0a\x01T\x12\x02\x40\x01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		checked := tree.Check(payload, limits)
		if errors.Is(checked, ErrOverLimit) {
			return
		}
		if _, err := tree.Data(payload); refused(t, checked) != refused(t, err) {
			t.Fatalf("%x: the check says %v, the decoder %v", payload, checked, err)
		}
		if checked == nil {
			if text, err := tree.JSON(payload); !refused(t, err) && !json.Valid(text) {
				t.Fatalf("%x as JSON: %s", payload, text)
			}
		}
	})
}

func FuzzJSON(f *testing.F) {
	tree, _ := compile(f, JSON, `{"minimum":1,"multipleOf":0.5,"uniqueItems":true,"items":{"$ref":"#"},"additionalProperties":{"$ref":"#"}}`).(*JSONSchema)
	for _, seed := range []string{`1e3`, `[1,{"a":"\"["}]`, `-1E+1001`, `[[`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		if refused(t, tree.Check(payload, limits)) {
			return
		}
		if _, err := tree.Data(payload); err != nil {
			t.Fatalf("%q passed the check: %v", payload, err)
		}
		refused(t, tree.Validate(payload))
	})
}
