package record_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/record"
)

func Example() {
	r := record.Record{Topic: "orders", Offset: 7, Headers: record.NewHeaders(record.Text("message-type", "created"))}
	changed := r.Headers
	changed.Set("message-type", []byte("shipped"))

	before, _ := r.Headers.Get("message-type")
	after, _ := changed.Get("message-type")
	fmt.Println(r.Origin(), before, after)
	// Output: orders[0]@7 created shipped
}

func sample() []record.Header {
	return []record.Header{record.Text("a", "1"), {Key: "null"}, record.Text("empty", ""), record.Text("a", "2")}
}

func TestNothingDoneToACopyReachesTheOriginal(t *testing.T) {
	given := sample()
	original := record.NewHeaders(given...)
	clear(given[0].Value)
	for _, change := range []func(*record.Headers){
		func(h *record.Headers) { h.Add("a", []byte("3")) },
		func(h *record.Headers) { h.Set("a", nil) },
		func(h *record.Headers) { h.Delete("null") },
		func(h *record.Headers) { clear(h.All()[0].Value) },
		func(h *record.Headers) { value, _ := h.Bytes("a"); clear(value) },
	} {
		own := original
		change(&own)
	}
	if diff := cmp.Diff(sample(), original.All()); diff != "" {
		t.Error(diff)
	}

	// Two additions to copies of one list must not share the room behind it.
	original.Delete("a")
	x, y := original, original
	x.Add("who", []byte("x"))
	y.Add("who", []byte("y"))
	if who, _ := x.Get("who"); who != "x" {
		t.Errorf("x has %q", who)
	}
}

func TestHeadersKeepOrderRepeatsNullAndEmpty(t *testing.T) {
	h := record.NewHeaders(sample()...)
	last, _ := h.Get("a")
	null, hasNull := h.Bytes("null")
	empty, _ := h.Bytes("empty")
	_, hasOther := h.Get("other")
	if last != "2" || null != nil || !hasNull || empty == nil || hasOther {
		t.Errorf("got %q, %v %t, %v, %t", last, null, hasNull, empty, hasOther)
	}
	if record.NewHeaders(record.Header{Key: "k"}).Equal(record.NewHeaders(record.Text("k", ""))) {
		t.Error("null equals empty")
	}
	h.Set("a", []byte("3"))
	if diff := cmp.Diff([]record.Header{{Key: "null"}, record.Text("empty", ""), record.Text("a", "3")}, h.All()); diff != "" {
		t.Error(diff)
	}
}

func TestCloneSharesNothing(t *testing.T) {
	r := record.Record{Key: []byte{}, Value: []byte("value"), Headers: record.NewHeaders(sample()...)}
	clone := r.Clone()
	clear(r.Value)
	if string(clone.Value) != "value" || clone.Key == nil || !clone.Headers.Equal(r.Headers) || clone.Size() != 18 || (record.Record{}).Clone().Value != nil {
		t.Errorf("the clone is %+v, of size %d", clone, clone.Size())
	}
}
