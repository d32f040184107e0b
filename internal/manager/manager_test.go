package manager_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/internal/manager"
	"github.com/spillway-streams/spillway/internal/manager/config"
)

func TestCheckFindsWhatWouldFailOnlyOnceRunning(t *testing.T) {
	file := filepath.Join(t.TempDir(), "f.yaml")
	const text = `database: jdbc:postgresql://127.0.0.1/letters
workflows:
  name: lake
  table: {name: dead_letters, catalog: {dir: /lake}}
`
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(file, os.Getenv)
	if err != nil {
		t.Fatal(err)
	}
	err = manager.Check(c)
	for _, want := range []string{"must look like postgres://", "f.yaml:4: ", "namespace.table"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %s", err, want)
		}
	}
}
