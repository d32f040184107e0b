// Package release_test checks the module as its users get it: how it installs, what it promises,
// and the code in its docs.
package release_test

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/doc"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/spillway-streams/spillway"
	root   = "../../.."
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func read(t *testing.T, name ...string) string {
	t.Helper()
	return string(must(os.ReadFile(filepath.Join(name...)))(t))
}

// run returns what a command prints in dir. env adds to the test's environment.
func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return string(out)
}

// sources parses the module's Go files, tests included, by import path. Reading them here also
// tells the test cache that the result depends on them.
func sources(t *testing.T) map[string][]*ast.File {
	t.Helper()
	files := map[string][]*ast.File{}
	check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case strings.HasSuffix(name, ".go"):
			in := path.Join(module, path.Dir(name))
			files[in] = append(files[in], must(parser.ParseFile(fset, name, read(t, root, name), parser.ParseComments))(t))
		}
		return nil
	}))
	return files
}

var fset = token.NewFileSet()

func isTest(file *ast.File) bool { return strings.HasSuffix(fset.File(file.Pos()).Name(), "_test.go") }

func isInternal(importPath string) bool { return strings.Contains(importPath+"/", "/internal/") }

// public returns the packages that another module can import.
func public(files map[string][]*ast.File) (paths []string) {
	for importPath, in := range files {
		if !isInternal(importPath) && slices.ContainsFunc(in, func(f *ast.File) bool { return !isTest(f) && f.Name.Name != "main" }) {
			paths = append(paths, importPath)
		}
	}
	slices.Sort(paths)
	return paths
}

// compiled returns an importer of these packages, as the compiler sees them.
func compiled(t *testing.T, paths []string) types.Importer {
	t.Helper()
	exports := map[string]string{}
	for line := range strings.Lines(run(t, root, nil, append([]string{"go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		importPath, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[importPath] = file
	}
	return importer.ForCompiler(fset, "gc", func(importPath string) (io.ReadCloser, error) { return os.Open(exports[importPath]) })
}

// Go refuses to install a command from a module that has either, and ignores both in a dependency.
func TestGoModHasNoReplaceOrExclude(t *testing.T) {
	read(t, root, "go.mod") // For the test cache.
	var mod struct {
		Module           struct{ Path string }
		Replace, Exclude []any
	}
	check(t, json.Unmarshal([]byte(run(t, root, nil, "go", "mod", "edit", "-json")), &mod))
	if mod.Module.Path != module || len(mod.Replace)+len(mod.Exclude) > 0 {
		t.Errorf("go.mod has %+v", mod)
	}
}

func TestEveryPublicPackageHasARunnableExample(t *testing.T) {
	files := sources(t)
	for _, importPath := range public(files) {
		tests := slices.DeleteFunc(files[importPath], func(f *ast.File) bool { return !isTest(f) })
		if !slices.ContainsFunc(doc.Examples(tests...), func(e *doc.Example) bool { return e.Output != "" }) {
			t.Errorf("%s has no example with an Output comment", importPath)
		}
	}
}
