//go:build integration

package release_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
)

// process is a program that runs until it is stopped, or the test ends.
type process struct {
	t      *testing.T
	output string
	// stop interrupts it, and expects a clean exit.
	stop func()
}

func start(t *testing.T, args ...string) *process {
	t.Helper()
	p := &process{t: t, output: filepath.Join(t.TempDir(), "output")}
	output := must(os.Create(p.output))(t)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	check(t, cmd.Start())
	check(t, output.Close())
	p.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(os.Interrupt) // If it has ended, Wait says how.
		if err := cmd.Wait(); err != nil || t.Failed() {
			t.Errorf("%v: %v\n%s", args, err, read(t, p.output))
		}
	})
	t.Cleanup(p.stop)
	return p
}

// await returns the first match of pattern in what the process prints.
func (p *process) await(pattern string) (match string) {
	p.t.Helper()
	kafkatest.Eventually(p.t, "it prints "+pattern, func() bool {
		match = regexp.MustCompile(pattern).FindString(read(p.t, p.output))
		return match != ""
	})
	return match
}

// startManager returns the manager's URL.
func startManager(t *testing.T, spillway, broker, topic string) string {
	t.Helper()
	return start(t, spillway, "console", "--brokers", broker, "--dlq", topic, "--data", t.TempDir(), "--listen", "127.0.0.1:0").await(`http://127\.0\.0\.1:\d+`)
}
