// Package layers checks that the linter's import rules leave no package out.
package layers

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/spillway-streams/spillway/"

// aboveAll are the folders whose packages may import anything.
var aboveAll = []string{"cmd/", "examples/", "internal/dev/", "internal/kafka/kafkatest/"}

func TestEveryPackageIsInALayer(t *testing.T) {
	config, err := os.ReadFile("../../../.golangci.yml")
	if err != nil {
		t.Fatal(err)
	}
	folders, trees := []string{}, slices.Clone(aboveAll)
	for _, match := range regexp.MustCompile(`\$\{config-path\}/(\S+/)(\*\.go|\*\*)"`).FindAllStringSubmatch(string(config), -1) {
		if match[2] == "**" {
			trees = append(trees, match[1])
		} else {
			folders = append(folders, match[1])
		}
	}
	packages, err := exec.Command("go", "list", "-tags", "integration", "-f", "{{if .GoFiles}}{{.ImportPath}}{{end}}", "../../../...").Output()
	if err != nil || len(packages) == 0 {
		t.Fatalf("go list: %v", err)
	}
	for name := range strings.FieldsSeq(string(packages)) {
		folder := strings.TrimPrefix(name, module) + "/"
		if !slices.Contains(folders, folder) && !slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(folder, tree) }) {
			t.Errorf("%s is in no layer of .golangci.yml", name)
		}
	}
}
