package serde_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde"
)

func ExampleJSON() {
	type order struct{ Cents int }
	orders := serde.JSON[order]()
	for _, data := range []string{`{"cents": 250}`, `{"cents": 2.5}`} {
		decoded, err := orders.Decode(context.Background(), serde.Field{Topic: "orders"}, []byte(data))
		fmt.Println(decoded, errors.Is(err, serde.ErrMalformed))
	}
	// Output:
	// {250} false
	// {0} true
}

func expectWire[T comparable](t *testing.T, s serde.Serde[T], value T, wire string) {
	t.Helper()
	data, err := s.Encode(t.Context(), serde.Field{}, value)
	back, backErr := s.Decode(t.Context(), serde.Field{}, data)
	if hex.EncodeToString(data) != wire || back != value || err != nil || backErr != nil {
		t.Errorf("%v became %x and then %v: %v, %v", value, data, back, err, backErr)
	}
}

func expectRefused[T any](t *testing.T, s serde.Serde[T], inputs ...string) {
	t.Helper()
	for _, input := range inputs {
		if _, err := s.Decode(t.Context(), serde.Field{}, []byte(input)); !errors.Is(err, serde.ErrMalformed) || handlers.ClassOf(err) != handlers.ClassBadRecord {
			t.Errorf("decoding %.40q gave %v", input, err)
		}
	}
}

func TestIntegersAreJavas(t *testing.T) {
	expectWire(t, serde.Int16(), -2, "fffe")
	expectWire(t, serde.Int32(), 258, "00000102")
	expectWire(t, serde.Int32(), math.MinInt32, "80000000")
	expectWire(t, serde.Int64(), -1, "ffffffffffffffff")
	expectWire(t, serde.Int64(), math.MaxInt64, "7fffffffffffffff")
	expectRefused(t, serde.Int16(), "", "abc")
	expectRefused(t, serde.Int32(), "", "abc", "abcde")
	expectRefused(t, serde.Int64(), "abcd")
}

func TestStringsKeepEveryByte(t *testing.T) { expectWire(t, serde.String(), "é\xff\x00", "c3a9ff00") }

func TestBytesCopyAndAViewDoesNot(t *testing.T) {
	buffer := []byte("value|next record")
	copied, _ := serde.Bytes().Decode(t.Context(), serde.Field{}, buffer[:5])
	encoded, _ := serde.Bytes().Encode(t.Context(), serde.Field{}, buffer[:5])
	viewed, _ := serde.View().Decode(t.Context(), serde.Field{}, buffer[:5])
	longer := append(viewed, "!!!"...)
	buffer[0] = 'V'
	if got := fmt.Sprintf("%s %s %s %s %s", copied, encoded, viewed, longer, buffer); got != "value value Value value!!! Value|next record" {
		t.Error(got)
	}
}

func TestJSONRefusesWhatItWouldChange(t *testing.T) {
	broken := []string{"", " ", `{"a":`, `{"a":1} x`, `{"a":1}{}`, "{\"a\":\"\xff\"}", "\ufeff", "\ufeff\ufeff{}", "\xff\xfe{\x00}\x00", strings.Repeat("[", 1_000_000)}
	expectRefused(t, serde.JSON[json.RawMessage](), broken...)
	expectRefused(t, serde.JSON[any](), broken...)
	expectRefused(t, serde.JSON[struct{ A int8 }](), append(broken, `{"a":300}`, `{"a":"1"}`)...)
	if _, err := serde.JSON[float64]().Encode(t.Context(), serde.Field{}, math.NaN()); handlers.ClassOf(err) != handlers.ClassBadRecord {
		t.Errorf("encoding NaN gave %v", err)
	}
}

func roundTrip[T any](t *testing.T, input string) {
	t.Helper()
	s := serde.JSON[T]()
	value, err := s.Decode(t.Context(), serde.Field{}, []byte(input))
	output, encodeErr := s.Encode(t.Context(), serde.Field{}, value)
	if string(output) != input || err != nil || encodeErr != nil {
		t.Errorf("%s became %s: %v, %v", input, output, err, encodeErr)
	}
}

func TestJSONLosesNothing(t *testing.T) {
	type node struct {
		Next  *node
		Extra []any
	}
	roundTrip[json.RawMessage](t, " {\"b\" : \"<é>\",\n\"a\": 1.50} ")
	roundTrip[map[string]any](t, `{"id":9007199254740993}`)
	roundTrip[node](t, `{"Next":null,"Extra":[9007199254740993]}`)
}

type needsService struct{}

func (*needsService) UnmarshalJSON([]byte) error { return handlers.Outage(errors.New("down")) }

func TestJSONKeepsTheClassThatATypeGives(t *testing.T) {
	if _, err := serde.JSON[needsService]().Decode(t.Context(), serde.Field{}, []byte("{}")); handlers.ClassOf(err) != handlers.ClassOutage {
		t.Errorf("got %v", err)
	}
}

// plain has each kind that the JSON serde reads without encoding/json.
