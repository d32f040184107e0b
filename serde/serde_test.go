package serde_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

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
	broken := []string{"", " ", `{"a":`, `{"a":1} x`, `{"a":1}{}`, "{\"a\":\"\xff\"}", "\ufeff{}", strings.Repeat("[", 1_000_000)}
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
type plain struct {
	S       string `json:"s,omitempty"`
	Kind    handlers.Class
	I       int8
	U       uint16
	F       float32
	D       float64
	B       bool
	T       time.Time
	P       **int
	L       []*struct{ A, B int }
	M       [][]string
	Ignored int `json:"-"`
	hidden  int
}

type upper string

func (u *upper) UnmarshalText(text []byte) error {
	*u = upper(strings.ToUpper(string(text)))
	return nil
}

type embedded struct{ I int }

func agrees[T any](t *testing.T) func([]byte) {
	s := serde.JSON[T]()
	return func(data []byte) {
		var want T
		wantErr := json.Unmarshal(data, &want)
		got, err := s.Decode(t.Context(), serde.Field{}, data)
		if !utf8.Valid(data) && err != nil {
			return
		}
		if !reflect.DeepEqual(got, want) || (err == nil) != (wantErr == nil) || err != nil && !strings.HasSuffix(err.Error(), wantErr.Error()) {
			t.Fatalf("%q gave %#v, %v; encoding/json gives %#v, %v", data, got, err, want, wantErr)
		}
	}
}

func FuzzJSONAgreesWithEncodingJSON(f *testing.F) {
	for i, document := range []string{
		` { "s" : "é" , "kind":"a\"\u00e9\ud800\\","I":-128,"U":65535,"F":1.5e+38,"D":-0.0,"B":true,"T":"2026-01-02T03:04:05.6Z"} `,
		`{"P":1,"L":[{"A":1},null,{"b":2}],"M":[[],["a",null],null],"-":1,"Ignored":2,"hidden":3,"B":false}`,
		`{"other":{"a":[1,-2.5E-3,"\n",true,false,null,{}],"b":[]},"ſ":"folded","\u0049":1,"s":null,"T":null,"P":null,"L":[]}`,
		`{"L":[{"A":1}],"l":[{"B":2}],"B":true,"b":false}`, `{"I":1,"i":2,"S":"3"}`, `{"S":"YQ==","I":"4"}`, `[1,2]`, `null`, `"a"`, `10`,
		`{"other":` + strings.Repeat("[", 10_000) + strings.Repeat("]", 10_000) + `}`,
	} {
		f.Add([]byte(document), uint64(i))
	}
	pieces := append(strings.Split(`{}[]",:\019-+.eEu_x é`+"\x00\t\f\xff", ""), "", "null", "true", `"s":"b",`)
	f.Fuzz(func(t *testing.T, document []byte, seed uint64) {
		checks := []func([]byte){
			agrees[plain](t), agrees[*plain](t), agrees[[]uint](t), agrees[string](t), agrees[float64](t), agrees[struct{}](t),
			// These have rules of their own in encoding/json.
			agrees[struct{ embedded }](t), agrees[struct{ S upper }](t), agrees[struct{ S []byte }](t), agrees[struct{ S json.Number }](t),
			agrees[struct {
				I int `json:",string"`
			}](t),
			agrees[struct {
				I     int
				Other int `json:"i"`
			}](t),
		}
		random, data := rand.New(rand.NewPCG(seed, 0)), document
		for range 1 + 100_000/(len(document)+100) {
			for _, check := range checks {
				check(data)
			}
			if random.IntN(2) == 0 {
				data = document
			}
			at := random.IntN(len(data) + 1)
			data = slices.Concat(data[:at], []byte(pieces[random.IntN(len(pieces))]), data[min(at+random.IntN(3), len(data)):])
		}
	})
}

func TestJSONReadsAPlainStructWithoutEncodingJSON(t *testing.T) {
	s, data := serde.JSON[plain](), []byte(`{"I": 1, "other": [{}], "B": true}`)
	allocations := testing.AllocsPerRun(100, func() {
		if got, err := s.Decode(t.Context(), serde.Field{}, data); err != nil || got.I != 1 || !got.B || got.hidden != 0 {
			t.Fatal(got, err)
		}
	})
	if allocations > 1 {
		t.Errorf("it made %v allocations, and needs only that of the value", allocations)
	}
}
