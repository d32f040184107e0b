package deadletter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// File appends letters to a JSON Lines file, and syncs it before it reports them stored.
// ReadLines reads them back. The directory must exist. A new file is readable by its owner only.
//
// Several streams may share a file. It is opened anew for each batch, so it can be rotated by renaming.
func File(path string) handlers.Sink { return fileSink{path} }

type fileSink struct{ path string }

func (s fileSink) Open(context.Context, handlers.SinkEnv) (handlers.SinkWriter, error) {
	if err := s.append(nil); err != nil {
		return nil, fmt.Errorf("%w; the dead-letter file needs a directory that exists and is writable", err)
	}
	return s, nil
}

func (s fileSink) Write(ctx context.Context, letters []handlers.Letter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var lines []byte
	each := make(handlers.BatchError, len(letters))
	for i, letter := range letters {
		data, err := encodeLine(&letter)
		if len(data) >= maxLine {
			trim(&letter, 1024)
			data, err = encodeLine(&letter)
		}
		if len(data) >= maxLine {
			err = fmt.Errorf("%w: a line of %s is limited to %d MiB", handlers.ErrTooLarge, s.path, maxLine>>20)
		}
		if each[i] = handlers.BadRecord(err); err == nil {
			lines = append(lines, data...)
		}
	}
	if err := s.append(lines); err != nil {
		return handlers.Outage(errinfo.Plain(err))
	}
	return batch.Join(each)
}

func (fileSink) Close() error { return nil }

// append writes lines with one call, which keeps them together when the file is shared.
func (s fileSink) append(lines []byte) (err error) {
	file, err := os.OpenFile(s.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		// A new file survives a power cut only once its directory is synced too.
		if err := syncDir(filepath.Dir(s.path)); err != nil {
			return err
		}
	} else if len(lines) > 0 {
		// A crash or a full disk may have left half a line, which must not swallow the next letter.
		var last [1]byte
		if _, err := file.ReadAt(last[:], info.Size()-1); err != nil {
			return err
		}
		if last[0] != '\n' {
			lines = append([]byte{'\n'}, lines...)
		}
	}
	if _, err := file.Write(lines); err != nil {
		return err
	}
	return file.Sync()
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" { // Windows cannot sync a directory.
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
