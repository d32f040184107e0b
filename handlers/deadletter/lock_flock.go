//go:build darwin || dragonfly || freebsd || linux || netbsd || openbsd

package deadletter

import (
	"errors"
	"os"
	"syscall"
)

// lockFile keeps other streams and processes from appending, so that a part of a line can be removed without
// taking their letters with it. locked is false on a file system that has no locks.
func lockFile(file *os.File) (unlock func(), locked bool) {
	descriptor := int(file.Fd())
	err := syscall.Flock(descriptor, syscall.LOCK_EX)
	for errors.Is(err, syscall.EINTR) {
		err = syscall.Flock(descriptor, syscall.LOCK_EX)
	}
	return func() { _ = syscall.Flock(descriptor, syscall.LOCK_UN) }, err == nil // Closing the file unlocks it too.
}
