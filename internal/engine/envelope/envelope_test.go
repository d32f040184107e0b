package envelope_test

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/internal/dev/sinktest"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	"github.com/spillway-streams/spillway/record"
)

func TestEveryRecordComesBackWhole(t *testing.T) {
	for i, letter := range sinktest.Awkward() {
		want := envelope.Envelope{TopicID: "id", Record: letter.Record, TraceParent: letter.TraceParent}
		if i%2 == 0 {
			want.Attempts, want.FirstFailure, want.Due = 3, time.UnixMilli(1000), time.UnixMilli(2000)
		}
		data := envelope.Encode(&want)
		got, err := envelope.Decode(data)
		if len(data) > envelope.MaxSize(&want.Record)-200 {
			t.Errorf("%d bytes leave no room for the batch within MaxSize, %d", len(data), envelope.MaxSize(&want.Record))
		}
		if clear(data); err != nil || !cmp.Equal(want, got, sinktest.SameBytes) {
			t.Errorf("%v\n%.2000s", err, cmp.Diff(want, got))
		}
	}
}

func TestVersionOneIsAsDocumented(t *testing.T) {
	data := envelope.Encode(&envelope.Envelope{
		TopicID: "i", Attempts: 2, FirstFailure: time.UnixMilli(3), Due: time.UnixMicro(3001),
		Record: record.Record{Topic: "t", Partition: 1, Offset: 5, Timestamp: time.UnixMilli(-1), Value: []byte("v"), Headers: record.NewHeaders(record.Text("h", ""))},
	})
	if got, want := hex.EncodeToString(data), "01"+"020a01"+"040608"+"02"+"0269"+"0274"+"00"+"01"+"0276"+"026800"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for cut := range data {
		if _, err := envelope.Decode(data[:cut]); err == nil {
			t.Errorf("its first %d bytes were accepted", cut)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(envelope.Encode(&envelope.Envelope{Record: sinktest.Letter(1).Record}))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := envelope.Decode(data)
		if err != nil {
			return
		}
		if second, err := envelope.Decode(envelope.Encode(&first)); err != nil || !cmp.Equal(first.Record, second.Record) {
			t.Fatal(err, cmp.Diff(first, second))
		}
	})
}
