package deadletter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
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
// If the disk fills, the letters that fit are stored, and the rest are an outage.
func File(path string) handlers.Sink { return fileSink{path} }

type fileSink struct{ path string }

func (s fileSink) Open(context.Context, handlers.SinkEnv) (handlers.SinkWriter, error) {
	if _, err := s.append(nil); err != nil {
		return nil, fmt.Errorf("%w; the dead-letter file needs a directory that exists and is writable", err)
	}
	return s, nil
}

func (s fileSink) Write(ctx context.Context, letters []handlers.Letter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var lines []byte
	// ends has where each letter's line ends in lines.
	each, ends := make(handlers.BatchError, len(letters)), make([]int, len(letters))
	for i, letter := range letters {
		data, err := encodeLine(&letter)
		if len(data) >= maxLine {
			trim(&letter, 1024)
			data, err = encodeLine(&letter)
		}
		if len(data) >= maxLine {
			err = fmt.Errorf("%w: a line of %s is limited to %d MiB", handlers.ErrTooLarge, s.path, maxLine>>20)
		}
		if err == nil {
			lines = append(lines, data...)
		}
		each[i], ends[i] = handlers.BadRecord(err), len(lines)
	}
	stored, err := s.append(lines)
	if err != nil {
		outage := handlers.Outage(errinfo.Plain(err))
		if stored == 0 {
			return outage
		}
		for i, end := range ends {
			if each[i] == nil && end > stored {
				each[i] = outage
			}
		}
	}
	return batch.Join(each)
}

func (fileSink) Close() error { return nil }

// append adds lines to the file, and returns how many bytes of them are synced. That is always a number of whole lines.
func (s fileSink) append(lines []byte) (stored int, err error) {
	file, err := os.OpenFile(s.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	written, writeErr := writeLines(file, lines)
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return 0, errors.Join(writeErr, err)
	}
	return written, writeErr
}

// writeLines writes with one call, which keeps the lines together when the file is shared. If only
// some are written, it removes the part of a line at the end, and returns the length of the others.
func writeLines(file *os.File, lines []byte) (written int, err error) {
	unlock, locked := lockFile(file)
	defer unlock()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if info.Size() == 0 {
		// A new file survives a power cut only once its directory is synced too.
		if err := syncDir(filepath.Dir(file.Name())); err != nil {
			return 0, err
		}
	} else if len(lines) > 0 {
		if err := endLastLine(file, info.Size()); err != nil {
			return 0, err
		}
	}
	count, err := file.Write(lines)
	whole := bytes.LastIndexByte(lines[:count], '\n') + 1
	if whole < count && locked {
		err = errors.Join(err, removeTail(file, int64(count-whole)))
	}
	return whole, err
}

// endLastLine ends half a line that a crash has left, which would otherwise swallow the next letter.
func endLastLine(file *os.File, size int64) error {
	var last [1]byte
	if _, err := file.ReadAt(last[:], size-1); err != nil || last[0] == '\n' {
		return err
	}
	_, err := file.WriteString("\n")
	return err
}

// removeTail removes the last bytes that were written through file, unless a writer that takes no lock has added to them.
func removeTail(file *os.File, count int64) error {
	end, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil || info.Size() != end {
		return err
	}
	return file.Truncate(end - count)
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
