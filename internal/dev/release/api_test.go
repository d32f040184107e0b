//go:build integration

package release_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var recording = flag.Bool("record", false, "record the promised API and names anew")

// canary is added to the baseline, so that a comparison of nothing cannot pass.
const canary, canaryReport = "\nfunc Canary()\n", "Canary: removed"

func TestPromisedGoAPI(t *testing.T) {
	const baseline = root + "/api/go.txt"
	apidiff := must(filepath.Abs(root + "/.cache/bin/apidiff"))(t)
	if _, err := exec.LookPath(apidiff); err != nil {
		t.Fatal("apidiff is not installed; run .ci/parts/release.sh")
	}
	if *recording {
		check(t, os.WriteFile(baseline, []byte(describeAPI(t)), 0o644))
	}

	// The baseline becomes a module of the same name, whose functions have bodies but do nothing.
	old := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		write(t, read(t, root, name), old, name)
	}
	text := regexp.MustCompile(`(?m)^func .*$`).ReplaceAllString(read(t, baseline)+canary, "$0 { panic(0) }")
	for _, section := range strings.Split(text, "\n// Package ")[1:] {
		name, code, _ := strings.Cut(section, "\n")
		write(t, code, old, name, "api.go")
	}
	exported := filepath.Join(t.TempDir(), "api")
	run(t, old, nil, apidiff, "-m", "-w", exported, module)

	args := []string{apidiff, "-m", "-incompatible", exported, module}
	if *recording { // Then any difference at all is a gap in the baseline.
		args = slices.Delete(args, 2, 3)
	}
	sawCanary := false
	for line := range strings.Lines(run(t, root, nil, args...)) {
		switch line = strings.TrimSpace(line); {
		case strings.HasSuffix(line, canaryReport):
			sawCanary = true
		case strings.HasSuffix(line, "ompatible changes:"), regexp.MustCompile(`^- package \S+/(cmd|examples)/\S+: added$`).MatchString(line):
		default:
			t.Errorf("against api/go.txt: %s", line)
		}
	}
	if !sawCanary {
		t.Error("apidiff missed a function that was removed")
	}
}

func write(t *testing.T, text string, name ...string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(filepath.Join(name...)), 0o755))
	check(t, os.WriteFile(filepath.Join(name...), []byte(text), 0o644))
}
