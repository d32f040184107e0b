package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// slowdownLimit is how much more CPU a record may take than in the commit that -against names.
const slowdownLimit = 1.05

// pairWith returns each Spillway trial followed by the same trial for another commit, and a row that compares the two.
func pairWith(commit string, trials []*trial) (pairs []*trial, rows []row) {
	for _, ours := range trials {
		if ours.Engine != spillway && ours.Engine != spillwaySarama {
			continue
		}
		theirs := *ours
		theirs.name, theirs.label, theirs.otherCommit = ours.name+"-against", ours.label+", at "+commit, true
		pairs = append(pairs, ours, &theirs)
		rows = append(rows, row{ours.name, ours.label, []target{
			{what: "CPU per record, over " + commit + "'s", figure: cpu, of: ours, over: &theirs, bound: atMost, limit: slowdownLimit},
		}})
	}
	return pairs, rows
}

// buildCommit builds the benchmark of another commit in dir, and returns the program. Only its contestant is
// used, so this commit's inputs, measurements and checks apply to both.
func buildCommit(ctx context.Context, commit, dir string) (program string, err error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	archive := filepath.Join(dir, "source.tar")
	if err := execute(ctx, "git", "-C", root, "archive", "--output", archive, "--end-of-options", commit); err != nil {
		return "", err
	}
	if err := execute(ctx, "tar", "-xf", archive, "-C", dir); err != nil {
		return "", err
	}
	program = filepath.Join(dir, "contestant")
	for _, pkg := range []string{"./internal/dev/bench", "./internal/bench"} { // The first release has the second.
		if _, err := os.Stat(filepath.Join(dir, pkg)); err == nil {
			// Without -trimpath, each new directory would miss Go's build cache.
			return program, execute(ctx, "go", "build", "-C", dir, "-trimpath", "-o", program, pkg)
		}
	}
	return "", fmt.Errorf("commit %s has no benchmark", commit)
}
