package iceberg

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"runtime"

	icebergio "github.com/apache/iceberg-go/io"
)

// The library's own local files are never synced, so a power cut could take rows whose offsets are
// committed. A catalog writes a table's metadata itself, and finds its file system only through this
// registry. Calls that are not Spillway's get the library's own, as they did before.
func init() {
	for _, scheme := range []string{"file", ""} {
		icebergio.Unregister(scheme)
		icebergio.Register(scheme, func(ctx context.Context, _ *url.URL, _ map[string]string) (icebergio.IO, error) {
			if ctx.Value(durableKey{}) != nil {
				return syncedFS{}, nil
			}
			return icebergio.LocalFS{}, nil
		})
	}
}

type durableKey struct{}

// durable returns a context under which local files are synced.
func durable(ctx context.Context) context.Context { return context.WithValue(ctx, durableKey{}, true) }

// syncedFS makes a file, and the directories on the way to it, durable when it is closed.
type syncedFS struct{ icebergio.LocalFS }

func (s syncedFS) Create(name string) (icebergio.FileWriter, error) {
	writer, err := s.LocalFS.Create(name)
	if file, ok := writer.(*os.File); ok && err == nil {
		return syncedFile{file}, nil
	}
	return writer, err
}

func (s syncedFS) WriteFile(name string, content []byte) error {
	file, err := s.Create(name)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

type syncedFile struct{ *os.File }

func (f syncedFile) Close() error {
	if err := errors.Join(f.Sync(), f.File.Close()); err != nil {
		return err
	}
	return syncParents(f.Name())
}

// syncParents syncs the directory of path. If path is alone in it, the directory may be new, so its
// own parent is synced as well, and so on.
func syncParents(path string) error {
	if runtime.GOOS == "windows" { // Windows cannot sync a directory.
		return nil
	}
	for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
		opened, err := os.Open(dir)
		if err != nil {
			return err
		}
		entries, _ := opened.Readdirnames(2)
		if err := errors.Join(opened.Sync(), opened.Close()); err != nil || len(entries) > 1 {
			return err
		}
	}
	return nil
}
