// Package stored_test opens what releases have stored. A file in testdata is never changed or
// removed: a new form of a format gets a new file, and a new test beside the old one.
package stored_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
)

var writeMissing = flag.Bool("write", false, "write the fixtures that are missing")

// fixture returns a file of testdata. With -write, a missing one is first made by write.
func fixture(t *testing.T, name string, write func() []byte) []byte {
	t.Helper()
	path := mt.Must(filepath.Abs(filepath.Join("testdata", name)))(t)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && *writeMissing {
		mt.Check(t, os.WriteFile(path, write(), 0o644))
	}
	return mt.Must(os.ReadFile(path))(t)
}

// enter makes a copy of a zipped fixture the working directory. write fills an empty one, and uses
// relative paths, so that the fixture opens anywhere.
func enter(t *testing.T, name string, write func()) {
	t.Helper()
	data := fixture(t, name, func() []byte {
		t.Chdir(t.TempDir())
		write()
		var packed bytes.Buffer
		archive := zip.NewWriter(&packed)
		mt.Check(t, errors.Join(archive.AddFS(os.DirFS(".")), archive.Close()))
		return packed.Bytes()
	})
	t.Chdir(t.TempDir())
	mt.Check(t, os.CopyFS(".", mt.Must(zip.NewReader(bytes.NewReader(data), int64(len(data))))(t)))
}

// equal tells null from empty.
func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	strictly := cmp.Comparer(func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) })
	if diff := cmp.Diff(want, got, strictly); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
