// Package sinktest is the conformance suite that every dead-letter sink passes.
package sinktest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

// Subject is a sink with nothing in it.
type Subject struct {
	Sink handlers.Sink
	// Producer is lent to the sink. It may be nil if the sink does not write to Kafka.
	Producer handlers.Producer
	// Read returns every letter that is durable, in any order, without going through the writers.
	Read func() []handlers.Letter
	// Break makes the sink's store unavailable, and returns the function that mends it.
	Break func() (mend func())
}

// Run runs the suite. Each case gets a new subject.
func Run(t *testing.T, subject func(t *testing.T) Subject) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, Subject){
		"a letter comes back whole, before its writer closes": roundTrip,
		"a large batch is stored":                             largeBatch,
		"streams share the sink at once":                      sharing,
		"a new writer keeps what is there":                    reopening,
		"a repeated letter is not refused or lost":            repeating,
		"an outage is no refusal, and passes":                 outage,
		"a cancelled write claims nothing falsely":            cancelled,
	} {
		t.Run(name, func(t *testing.T) { test(t, subject(t)) })
	}
}

// Letter returns a letter with every field set, which differs for each n.
func Letter(n int) handlers.Letter {
	return handlers.Letter{
		ID: fmt.Sprintf("%032x", n),
		Record: record.Record{
			Topic: "orders", Partition: int32(n % 12), Offset: int64(n), Timestamp: time.UnixMilli(1_700_000_000_123),
			Key: fmt.Appendf(nil, "key-%d", n), Value: fmt.Appendf(nil, "value-%d", n), Headers: record.NewHeaders(record.Text("message-type", "created")),
		},
		MessageType: "created", Group: "app.orders", Stream: "orders", Node: "split",
		Stage: handlers.StageSerialize, Part: handlers.PartValue, Class: handlers.ClassBadRecord, Destination: "orders.created",
		ErrorType: "malformed", ErrorMessage: "outer: inner", ErrorChain: []string{"*fmt.wrapError: outer: inner", "*errors.errorString: inner"},
		Stack: "goroutine 1 [running]:\nmain.main()", Attempts: 3, FailedAt: time.Now().Truncate(time.Millisecond),
		Redrives: 2, RedriveTopic: "app.orders.redrive", TraceParent: "00-" + strings.Repeat("a", 32) + "-" + strings.Repeat("b", 16) + "-01",
	}
}

// Awkward returns letters whose records are easy to get wrong.
func Awkward() []handlers.Letter {
	allBytes := make([]byte, 256)
	for i := range allBytes {
		allBytes[i] = byte(i)
	}
	var letters []handlers.Letter
	for n, change := range []func(*handlers.Letter){
		func(*handlers.Letter) {},
		func(l *handlers.Letter) { l.Record.Key, l.Record.Value = nil, nil },
		func(l *handlers.Letter) { l.Record.Key, l.Record.Value = []byte{}, []byte{} },
		func(l *handlers.Letter) { l.Record.Key, l.Record.Value = allBytes, allBytes },
		func(l *handlers.Letter) { l.Record.Value = slices.Repeat(allBytes, 3900) },
		func(l *handlers.Letter) { l.Record.Headers = record.Headers{} },
		func(l *handlers.Letter) {
			l.Record.Headers = record.NewHeaders(record.Text("a", "1"), record.Header{Key: "b"}, record.Text("a", ""),
				record.Header{Key: "", Value: allBytes}, record.Text("a", "1"), record.Text("not\xffUTF-8", "x"))
		},
		func(l *handlers.Letter) {
			l.Record.Headers = record.NewHeaders(record.Text("spillway.id", "theirs"), record.Text("spillway.version", "9"),
				record.Text("spillway.original.offset", "7"), record.Header{Key: "spillway."})
		},
		func(l *handlers.Letter) { l.Record.Timestamp, l.Record.Offset = time.UnixMilli(-1), 1<<62 },
		func(l *handlers.Letter) {
			l.ErrorMessage, l.MessageType, l.Trimmed = "line\nbreak \"quoted\" <b> '); \x1b[31m \u2028 é", "a/b c", true
		},
		func(l *handlers.Letter) {
			l.Part, l.Destination, l.ErrorChain, l.Stack, l.Redrives, l.RedriveTopic, l.TraceParent = "", "", nil, "", 0, "", ""
		},
	} {
		letters = append(letters, Letter(n))
		change(&letters[n])
	}
	return letters
}

func open(t *testing.T, s Subject, stream string) handlers.SinkWriter {
	t.Helper()
	writer, err := s.Sink.Open(t.Context(), handlers.SinkEnv{
		App: "app", Stream: stream, Group: "app." + stream, Topic: stream, Logger: slog.New(slog.DiscardHandler), Producer: s.Producer,
	})
	if err != nil {
		t.Fatalf("Open: %v", err)
	}
	return writer
}

func write(t *testing.T, w handlers.SinkWriter, letters ...handlers.Letter) {
	t.Helper()
	if err := w.Write(t.Context(), letters); err != nil {
		t.Errorf("Write: %v", err)
	}
}

func closeWriter(t *testing.T, w handlers.SinkWriter) {
	t.Helper()
	if err := w.Close(); err != nil {
		t.Errorf("Close: %v", err)
	}
}

func sorted(letters []handlers.Letter) []handlers.Letter {
	return slices.SortedFunc(slices.Values(letters), func(a, b handlers.Letter) int { return strings.Compare(a.ID, b.ID) })
}

// SameBytes keeps null and empty apart, and is far quicker than cmp's walk over each byte.
var SameBytes = cmp.Comparer(func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) })

func expect(t *testing.T, got, want []handlers.Letter) {
	t.Helper()
	noChain := cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".ErrorChain" }, cmpopts.EquateEmpty())
	if diff := cmp.Diff(sorted(want), sorted(got), noChain, SameBytes); diff != "" {
		t.Errorf("stored letters differ (-want +got):\n%.4000s", diff)
	}
}

func distinct(letters []handlers.Letter) []handlers.Letter {
	return slices.CompactFunc(sorted(letters), func(a, b handlers.Letter) bool { return a.ID == b.ID })
}

func series(from, count int) []handlers.Letter {
	letters := make([]handlers.Letter, count)
	for i := range letters {
		letters[i] = Letter(from + i)
	}
	return letters
}

func roundTrip(t *testing.T, s Subject) {
	w, letters := open(t, s, "orders"), Awkward()
	defer closeWriter(t, w)
	given := slices.Clone(letters)
	for i := range given {
		given[i].Record = given[i].Record.Clone()
	}
	write(t, w, given...)
	expect(t, s.Read(), letters)
	expect(t, given, letters) // The sink changed nothing that it was given.
}

func largeBatch(t *testing.T, s Subject) {
	w, letters := open(t, s, "orders"), series(0, 2000)
	defer closeWriter(t, w)
	write(t, w, letters...)
	expect(t, s.Read(), letters)
}

func sharing(t *testing.T, s Subject) {
	letters := series(0, 3*4*10)
	var streams sync.WaitGroup
	for i, own := range slices.Collect(slices.Chunk(letters, 4*10)) {
		w := open(t, s, fmt.Sprint("stream", i))
		streams.Go(func() {
			defer closeWriter(t, w)
			for some := range slices.Chunk(own, 10) {
				write(t, w, some...)
			}
		})
	}
	streams.Wait()
	expect(t, s.Read(), letters)
}

func reopening(t *testing.T, s Subject) {
	letters := series(0, 2)
	for _, letter := range letters {
		w := open(t, s, "orders")
		write(t, w, letter)
		closeWriter(t, w)
	}
	expect(t, s.Read(), letters)
}

func repeating(t *testing.T, s Subject) {
	w, letters := open(t, s, "orders"), series(0, 3)
	defer closeWriter(t, w)
	write(t, w, letters[:2]...)
	write(t, w, letters[1:]...)
	expect(t, distinct(s.Read()), letters)
}

func outage(t *testing.T, s Subject) {
	w, letters := open(t, s, "orders"), series(0, 4)
	defer closeWriter(t, w)
	write(t, w, letters[:2]...)
	mend := s.Break()
	err := w.Write(t.Context(), letters[2:])
	mend()
	if class := handlers.ClassOf(err); err == nil || class == handlers.ClassBadRecord || class == handlers.ClassFatal {
		t.Fatalf("Write to a store that is down = %v (%s); want an error that the stream waits out", err, class)
	}
	write(t, w, letters[2:]...)
	expect(t, distinct(s.Read()), letters)
}

func cancelled(t *testing.T, s Subject) {
	w, letters := open(t, s, "orders"), series(0, 2)
	defer closeWriter(t, w)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := w.Write(ctx, letters); handlers.ClassOf(err) == handlers.ClassBadRecord {
		t.Fatalf("Write blamed the letters for a cancellation: %v", err)
	} else if err != nil {
		write(t, w, letters...)
	}
	expect(t, distinct(s.Read()), letters)
}
