package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/record"
)

const headersVersion = 1

// encodeHeaders writes a version, then each key and value after its length. Null has length -1.
func encodeHeaders(headers record.Headers) []byte {
	list := zerocopy.Headers(headers).List()
	out := make([]byte, 1, 1+4*len(list)+record.Record{Headers: headers}.Size())
	out[0] = headersVersion
	for _, h := range list {
		out = append(binary.AppendVarint(out, int64(len(h.Key))), h.Key...)
		if h.Value == nil {
			out = binary.AppendVarint(out, -1)
		} else {
			out = append(binary.AppendVarint(out, int64(len(h.Value))), h.Value...)
		}
	}
	return out
}

func decodeHeaders(data []byte) (record.Headers, error) {
	damaged := errors.New("stored headers are damaged, or from a newer Spillway")
	if len(data) == 0 || data[0] != headersVersion {
		return record.Headers{}, damaged
	}
	var list []zerocopy.Header
	for data = data[1:]; len(data) > 0; {
		var parts [2][]byte
		for i := range parts {
			length, n := binary.Varint(data)
			if n <= 0 || length > int64(len(data)-n) {
				return record.Headers{}, damaged
			}
			data = data[n:]
			if length >= 0 {
				parts[i], data = data[:length:length], data[length:]
			}
		}
		list = append(list, zerocopy.Header{Key: string(parts[0]), Value: parts[1]})
	}
	return record.Headers(zerocopy.Wrap(list)), nil
}

// recordRow returns the columns first, and then stamp, key, value and headers.
func recordRow(r record.Record, first ...any) []any {
	return append(append(make([]any, 0, len(first)+4), first...), r.Timestamp.UnixMilli(), r.Key, r.Value, encodeHeaders(r.Headers))
}

// storedRecord reads what recordRow wrote.
type storedRecord struct {
	stamp               int64
	key, value, headers []byte
}

func (r *storedRecord) columns() []any { return []any{&r.stamp, &r.key, &r.value, &r.headers} }

func (r *storedRecord) record() (record.Record, error) {
	headers, err := decodeHeaders(r.headers)
	return record.Record{Key: r.key, Value: r.value, Headers: headers, Timestamp: time.UnixMilli(r.stamp)}, err
}

// stateCode is a state as it is stored: its place in letter.States, or -1.
func stateCode(state letter.State) int { return slices.Index(letter.States(), state) }

// scanner reads a column through a function.
type scanner[T any] func(T) error

func (s scanner[T]) Scan(value any) error {
	typed, ok := value.(T)
	if !ok {
		return fmt.Errorf("a column holds %T, not %T", value, typed)
	}
	return s(typed)
}

// asTime leaves the zero time for 0.
func asTime(into *time.Time) any {
	return scanner[int64](func(ms int64) error {
		*into = (time.Time{})
		if ms != 0 {
			*into = time.UnixMilli(ms).UTC()
		}
		return nil
	})
}

func asState(into *letter.State) any {
	return scanner[int64](func(code int64) error {
		states := letter.States()
		if code < 0 || code >= int64(len(states)) {
			return fmt.Errorf("unknown state %d", code)
		}
		*into = states[code]
		return nil
	})
}

// asJSON leaves the zero value for empty text.
func asJSON[T any](into *T) any {
	return scanner[string](func(text string) error {
		*into = *new(T)
		if text == "" {
			return nil
		}
		return json.Unmarshal([]byte(text), into)
	})
}

func toJSON(value any) string {
	text, _ := json.Marshal(value) // Only plain structs and maps of text are stored.
	return string(text)
}
