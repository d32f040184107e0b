package serde_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// decimalCodec is written as a goka user would.
type decimalCodec struct{}

func (*decimalCodec) Encode(value any) ([]byte, error) {
	number, ok := value.(int64)
	if !ok {
		return nil, fmt.Errorf("%T is no int64", value)
	}
	return strconv.AppendInt(nil, number, 10), nil
}

func (*decimalCodec) Decode(data []byte) (any, error) { return strconv.ParseInt(string(data), 10, 64) }

func ExampleGoka() {
	counts := serde.Goka[int64](new(decimalCodec))
	count, err := counts.Decode(context.Background(), serde.Field{}, []byte("41"))
	if err != nil {
		panic(err)
	}
	data, err := counts.Encode(context.Background(), serde.Field{}, count+1)
	fmt.Println(string(data), err)
	// Output: 42 <nil>
}

type scriptedCodec struct {
	value any
	data  []byte
	err   error
}

func (c scriptedCodec) Encode(any) ([]byte, error) { return c.data, c.err }
func (c scriptedCodec) Decode([]byte) (any, error) { return c.value, c.err }

func TestAGokaCodecsErrorsBlameTheRecordUnlessMarked(t *testing.T) {
	cause := errors.New("scripted")
	for returned, want := range map[error]handlers.Class{cause: handlers.ClassBadRecord, handlers.Outage(cause): handlers.ClassOutage} {
		s := serde.Goka[string](scriptedCodec{err: returned})
		_, decodeErr := s.Decode(t.Context(), serde.Field{}, []byte("x"))
		_, encodeErr := s.Encode(t.Context(), serde.Field{}, "x")
		for _, err := range []error{decodeErr, encodeErr} {
			if !errors.Is(err, cause) || handlers.ClassOf(err) != want {
				t.Errorf("got %v of class %s, want class %s", err, handlers.ClassOf(err), want)
			}
		}
	}
}

func TestAGokaCodecOfAnotherTypeIsFatal(t *testing.T) {
	_, err := serde.Goka[string](new(decimalCodec)).Decode(t.Context(), serde.Field{}, []byte("8675309"))
	if handlers.ClassOf(err) != handlers.ClassFatal || !strings.Contains(err.Error(), "use serde.Goka[int64]") || strings.Contains(err.Error(), "8675309") {
		t.Errorf("got %v", err)
	}
	if value, err := serde.Goka[any](new(decimalCodec)).Decode(t.Context(), serde.Field{}, []byte("7")); err != nil || value != int64(7) {
		t.Errorf("as any, got %v and %v", value, err)
	}
}

func TestAGokaCodecsNilIsAValueOnlyWhereTheTypeHasOne(t *testing.T) {
	if value, err := serde.Goka[*int](scriptedCodec{}).Decode(t.Context(), serde.Field{}, []byte{}); value != nil || err != nil {
		t.Errorf("as a pointer, got %v and %v", value, err)
	}
	if _, err := serde.Goka[int](scriptedCodec{}).Decode(t.Context(), serde.Field{}, []byte{}); !errors.Is(err, serde.ErrMalformed) {
		t.Errorf("as an int, got %v", err)
	}
}

func TestAGokaCodecSharesNoBytes(t *testing.T) {
	buffer := []byte("first")
	s := serde.Goka[string](scriptedCodec{data: buffer})
	data, err := s.Encode(t.Context(), serde.Field{}, "")
	if copy(buffer, "later"); err != nil || string(data) != "first" {
		t.Errorf("got %q and %v", data, err)
	}
	if zerocopy.IsReader(s) {
		t.Error("the codec would be given the source bytes themselves")
	}
}

func TestANilGokaCodecIsAWiringMistake(t *testing.T) {
	b := topology.New()
	topology.Source(b, "in", serde.String(), serde.Goka[string](nil)).To("copy", "out", serde.String(), serde.String())
	if _, err := b.Build(); err == nil || !strings.Contains(err.Error(), "serde") {
		t.Errorf("got %v", err)
	}
}
