package deadletter_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/dev/sinktest"
	"github.com/spillway-streams/spillway/record"
)

// The topic sink passes the same suite in package processor, on a stream's real producer.

func ExampleFromRecord() {
	inTopic := deadletter.ToRecord(handlers.Letter{
		ID: "4f2a", Stage: handlers.StageDeserialize, Record: record.Record{Topic: "orders", Offset: 5, Value: []byte("{oops")},
	})

	letter, err := deadletter.FromRecord(inTopic)
	fmt.Printf("%s %s %s %v\n", letter.Record.Origin(), letter.Stage, letter.Record.Value, err)
	// Output: orders[0]@5 deserialize {oops <nil>
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) (letters []handlers.Letter, errs []error) {
	data, err := os.ReadFile(path)
	must(t, err)
	for letter, err := range deadletter.ReadLines(bytes.NewReader(data)) {
		if err != nil {
			errs = append(errs, err)
		} else {
			letters = append(letters, letter)
		}
	}
	return letters, errs
}

// files returns a subject whose sink is made of two files.
func files(combine func(a, b handlers.Sink) handlers.Sink) func(*testing.T) sinktest.Subject {
	return func(t *testing.T) sinktest.Subject {
		dir := filepath.Join(t.TempDir(), "letters")
		must(t, os.Mkdir(dir, 0o700))
		return sinktest.Subject{
			Sink: combine(deadletter.File(filepath.Join(dir, "a")), deadletter.File(filepath.Join(dir, "b"))),
			Read: func() (all []handlers.Letter) {
				paths, _ := filepath.Glob(filepath.Join(dir, "*"))
				for _, path := range paths {
					letters, errs := readFile(t, path)
					must(t, errors.Join(errs...))
					all = append(all, letters...)
				}
				return all
			},
			Break: func() func() {
				must(t, os.Rename(dir, dir+".away"))
				return func() { must(t, os.Rename(dir+".away", dir)) }
			},
		}
	}
}

func isOdd(l handlers.Letter) bool { return l.Record.Offset%2 == 1 }

// scripted answers each letter as answer says, and passes on those that it does not refuse.
type scripted struct {
	answer func(handlers.Letter) error
	next   handlers.Sink
	handlers.SinkWriter
}

func (s scripted) Open(ctx context.Context, env handlers.SinkEnv) (_ handlers.SinkWriter, err error) {
	s.SinkWriter, err = s.next.Open(ctx, env)
	return s, err
}

func (s scripted) Write(ctx context.Context, letters []handlers.Letter) error {
	each := make(handlers.BatchError, len(letters))
	for i, l := range letters {
		each[i] = s.answer(l)
	}
	if err := s.SinkWriter.Write(ctx, slices.DeleteFunc(slices.Clone(letters), func(l handlers.Letter) bool { return s.answer(l) != nil })); err != nil {
		return err
	}
	return each
}

func refusing(next handlers.Sink, which func(handlers.Letter) bool, err error) handlers.Sink {
	return scripted{next: next, answer: func(l handlers.Letter) error {
		if which(l) {
			return err
		}
		return nil
	}}
}

var errRefused = handlers.BadRecord(handlers.ErrTooLarge)

func TestConformance(t *testing.T) {
	for name, combine := range map[string]func(a, b handlers.Sink) handlers.Sink{
		"File": func(a, _ handlers.Sink) handlers.Sink { return a },
		"Route": func(a, b handlers.Sink) handlers.Sink {
			return deadletter.Route(a, deadletter.Case{When: isOdd, Sink: b})
		},
		"Fallback": func(a, b handlers.Sink) handlers.Sink { return deadletter.Fallback(refusing(a, isOdd, errRefused), b) },
	} {
		t.Run(name, func(t *testing.T) { sinktest.Run(t, files(combine)) })
	}
}

func write(t *testing.T, sink handlers.Sink, count int) error {
	w, err := sink.Open(t.Context(), handlers.SinkEnv{})
	must(t, err)
	defer func() { must(t, w.Close()) }()
	letters := make([]handlers.Letter, count)
	for i := range letters {
		letters[i] = sinktest.Letter(i)
	}
	return w.Write(t.Context(), letters)
}

func offsets(t *testing.T, path string) string {
	letters, _ := readFile(t, path)
	var all []int64
	for _, l := range letters {
		all = append(all, l.Record.Offset)
	}
	return fmt.Sprint(all)
}

func TestRouteTakesTheFirstMatchAndReportsEachLetter(t *testing.T) {
	dir := t.TempDir()
	file := func(name string) handlers.Sink { return deadletter.File(filepath.Join(dir, name)) }
	down := errors.New("down")
	err := write(t, deadletter.Route(file("rest"),
		deadletter.Case{When: isOdd, Sink: refusing(file("odd"), func(l handlers.Letter) bool { return l.Record.Offset == 3 }, down)},
		deadletter.Case{When: func(l handlers.Letter) bool { return l.Record.Offset < 3 }, Sink: file("low")},
	), 6)
	each, _ := errors.AsType[handlers.BatchError](err)
	got := offsets(t, dir+"/odd") + offsets(t, dir+"/low") + offsets(t, dir+"/rest")
	if got != "[1 5][0 2][4]" || !slices.Equal(each, handlers.BatchError{nil, nil, nil, down, nil, nil}) {
		t.Errorf("stored %s, with %v", got, err)
	}
}

func TestFallbackTakesRefusalsAndNotOutages(t *testing.T) {
	all, down := func(handlers.Letter) bool { return true }, errors.New("down")
	for _, test := range []struct {
		first, second error
		want          handlers.Class
	}{
		{down, nil, handlers.ClassUnknown},
		{errRefused, down, handlers.ClassOutage},
		{errRefused, handlers.BadRecord(down), handlers.ClassBadRecord},
	} {
		dir := t.TempDir()
		err := write(t, deadletter.Fallback(refusing(deadletter.File(dir+"/a"), all, test.first), refusing(deadletter.File(dir+"/b"), all, test.second)), 1)
		if handlers.ClassOf(err) != test.want || !errors.Is(err, test.first) || !errors.Is(err, down) || offsets(t, dir+"/b") != "[]" {
			t.Errorf("with %v and %v, got %v of class %s", test.first, test.second, err, handlers.ClassOf(err))
		}
	}
}

func TestAFileSurvivesATornLineAndRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "letters")
	must(t, write(t, deadletter.File(path), 2))
	info, err := os.Stat(path)
	must(t, err)
	must(t, os.Truncate(path, info.Size()-20))
	must(t, write(t, deadletter.File(path), 2))
	if _, errs := readFile(t, path); offsets(t, path) != "[0 0 1]" || len(errs) != 1 || !errors.Is(errs[0], deadletter.ErrNotLetter) || !strings.HasPrefix(errs[0].Error(), "line 2: ") {
		t.Errorf("read %s, with %v", offsets(t, path), errs)
	}
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the file's mode is %v", info.Mode())
	}

	w, err := deadletter.File(path).Open(t.Context(), handlers.SinkEnv{})
	must(t, errors.Join(err, os.Rename(path, path+".1")))
	must(t, w.Write(t.Context(), []handlers.Letter{sinktest.Letter(9)}))
	if got := offsets(t, path); got != "[9]" {
		t.Errorf("after rotation the file has %s", got)
	}
}

func TestALetterOfALetterHasItsOwnHeadersOnce(t *testing.T) {
	first := sinktest.Letter(1)
	second := sinktest.Letter(2)
	second.Record.Headers = deadletter.ToRecord(first).Headers
	stored := deadletter.ToRecord(second)
	seen := map[string]bool{}
	for _, h := range stored.Headers.All() {
		if seen[h.Key] {
			t.Errorf("%s appears twice", h.Key)
		}
		seen[h.Key] = true
	}
	back, err := deadletter.FromRecord(stored)
	if diff := cmp.Diff(second, back); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestWhatIsNoLetterIsRefused(t *testing.T) {
	for _, change := range []record.Header{
		record.Text("spillway.version", "2"), record.Text("spillway.offset", "-1"), record.Text("spillway.partition", "4294967296"),
		{Key: "spillway.timestamp"}, record.Text("spillway.id", ""), record.Text("spillway.error.chain", "{"),
	} {
		r := deadletter.ToRecord(sinktest.Letter(1))
		r.Headers.Set(change.Key, change.Value)
		if _, err := deadletter.FromRecord(r); !errors.Is(err, deadletter.ErrNotLetter) {
			t.Errorf("with %s=%s, got %v", change.Key, change.Value, err)
		}
	}
	if _, err := deadletter.FromRecord(record.Record{}); !errors.Is(err, deadletter.ErrNotLetter) {
		t.Errorf("a plain record gave %v", err)
	}
}

// FuzzFromRecord checks that any header can be on a source record, and that none added to a letter can crash its reader.
func FuzzFromRecord(f *testing.F) {
	for _, key := range []string{"spillway.offset", "spillway.original.", "spillway.error.chain", "__connect.errors.topic", ""} {
		f.Add(key, []byte(`["1"]`))
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		letter := sinktest.Letter(1)
		letter.Record.Headers.Add(key, value)
		stored := deadletter.ToRecord(letter)
		if back, err := deadletter.FromRecord(stored); err != nil || !cmp.Equal(letter, back) {
			t.Fatal(cmp.Diff(letter, back), err)
		}
		stored.Headers.Add(key, value)
		if _, err := deadletter.FromRecord(stored); err != nil && !errors.Is(err, deadletter.ErrNotLetter) {
			t.Fatal(err)
		}
	})
}

// FuzzReadLines checks that every line is a whole letter or an error that gives its number.
func FuzzReadLines(f *testing.F) {
	f.Add("\ufeff" + `{"version":1,"id":"a","topic":"t","key":null,"value":"","headers":[{"key":"h","value":null}]}` + "\r\n\n{")
	f.Fuzz(func(t *testing.T, text string) {
		for letter, err := range deadletter.ReadLines(strings.NewReader(text)) {
			if err != nil && (!errors.Is(err, deadletter.ErrNotLetter) || !strings.HasPrefix(err.Error(), "line ")) {
				t.Fatal(err)
			} else if err == nil && (letter.ID == "" || letter.Record.Offset < 0) {
				t.Fatalf("%+v passed for a letter", letter)
			}
		}
	})
}
