//go:build !(darwin || dragonfly || freebsd || linux || netbsd || openbsd)

package deadletter

import "os"

// lockFile takes no lock on this system, so a full disk can leave a part of a line in the file.
func lockFile(*os.File) (unlock func(), locked bool) { return func() {}, false }
