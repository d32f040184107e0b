package deadletter_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/dev/sinktest"
)

// withRoom runs write while the file can grow by only so many bytes. A write past that is cut short, as on a full disk.
// The limit holds for the whole process, so these tests are not parallel, and their letters are larger than go test's own files.
func withRoom(t *testing.T, path string, room int64, write func()) {
	info, err := os.Stat(path)
	must(t, err)
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(info.Size() + room), Max: usual.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()
	write()
}

// lineBytes is about the length of a line of largeLetters.
const lineBytes = 400_000

func largeLetters(first, count int) []handlers.Letter {
	letters := make([]handlers.Letter, count)
	for i := range letters {
		letters[i] = sinktest.Letter(first + i)
		letters[i].Record.Value = make([]byte, lineBytes*3/4)
	}
	return letters
}

func openFile(t *testing.T) (string, handlers.SinkWriter) {
	path := filepath.Join(t.TempDir(), "letters.jsonl")
	w, err := deadletter.File(path).Open(t.Context(), handlers.SinkEnv{})
	must(t, err)
	return path, w
}

func TestAFileStoresWhatFitsAndLeavesNoPartOfALine(t *testing.T) {
	path, w := openFile(t)
	letters := largeLetters(0, 5)
	var err error
	withRoom(t, path, 2*lineBytes+lineBytes/2, func() { err = w.Write(t.Context(), letters) })
	each, _ := errors.AsType[handlers.BatchError](err)
	if len(each) != 5 || each[0] != nil || each[1] != nil || slices.ContainsFunc(each[2:], func(err error) bool { return handlers.ClassOf(err) != handlers.ClassOutage }) {
		t.Fatalf("with room for two letters, the result is %v", err)
	}
	withRoom(t, path, lineBytes/2, func() { err = w.Write(t.Context(), letters[2:]) })
	if handlers.ClassOf(err) != handlers.ClassOutage {
		t.Fatalf("with room for none, the result is %v", err)
	}
	must(t, w.Write(t.Context(), letters[2:]))
	if _, damaged := readFile(t, path); len(damaged) > 0 || offsets(t, path) != "[0 1 2 3 4]" {
		t.Errorf("the file holds %s, and the damaged lines %v", offsets(t, path), damaged)
	}
}

func TestStreamsThatShareAFullFileKeepEachOthersLetters(t *testing.T) {
	path, w := openFile(t)
	stored := make([]bool, 64)
	withRoom(t, path, 3*lineBytes+lineBytes/2, func() {
		var writers sync.WaitGroup
		for i := range stored {
			letters := largeLetters(i, 1)
			if i%2 == 1 {
				letters[0].Record.Value = nil // These still fit once the large ones do not.
			}
			writers.Go(func() { stored[i] = w.Write(t.Context(), letters) == nil })
		}
		writers.Wait()
	})
	letters, damaged := readFile(t, path)
	found := make([]bool, len(stored))
	for _, letter := range letters {
		found[letter.Record.Offset] = true
	}
	if len(damaged) > 0 || len(letters) != len(stored)/2+3 || fmt.Sprint(found) != fmt.Sprint(stored) {
		t.Errorf("reported as stored: %v\nfound: %v\ndamaged: %v", stored, found, damaged)
	}
}
