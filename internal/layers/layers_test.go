// Package layers checks that the linter's import rules cover every package, and form one order.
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

func TestEveryPackageHasItsPlaceInTheImportOrder(t *testing.T) {
	config, err := os.ReadFile("../../.golangci.yml")
	if err != nil {
		t.Fatal(err)
	}
	var order []string
	for _, match := range regexp.MustCompile(`\$\{config-path\}/(\S+)/\*\.go|- `+module+`(\S+)\$`).FindAllStringSubmatch(string(config), -1) {
		if placed, allowed := match[1], match[2]; placed != "" {
			order = append(order, placed)
		} else if !slices.Contains(order[:len(order)-1], allowed) {
			t.Errorf("%s may import %s, which does not stand above it", order[len(order)-1], allowed)
		}
	}
	packages, err := exec.Command("go", "list", "-tags", "integration", "-f", "{{if .GoFiles}}{{.ImportPath}}{{end}}", "../../...").Output()
	if err != nil || len(packages) == 0 {
		t.Fatalf("go list: %v", err)
	}
	for name := range strings.FieldsSeq(string(packages)) {
		if !slices.Contains(order, strings.TrimPrefix(name, module)) {
			t.Errorf("%s has no depguard rule in .golangci.yml", name)
		}
	}
}
