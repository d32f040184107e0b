package config_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/internal/manager/config"
)

func load(t *testing.T, text string) (*config.Config, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "f.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Load(file, func(name string) string {
		if name == "UNSET" {
			return ""
		}
		return "the value of " + name
	})
}

func TestEachMistakeIsReportedWithItsLine(t *testing.T) {
	// A comment says what its line is to be told.
	const text = `version: 2 # reads version 1
listen: 8780 # host:port
database: postgres://u:hunter2@db/letters # a secret comes from the environment
kafka:
  broker: a:1 # no setting "broker"
  tls: {ca_file: missing.pem} # no such file
  sasl:
    mechanism: md5 # write PLAIN
    username: ${UNSET} # UNSET is not set
    password: hunter2 # a secret comes from the environment
auth:
  hosts: https://a.example # without a scheme
  proxy: {networks: 0.0.0.0/0, user_header: X-User} # the proxy's address
filters:
  a: {state: old} # no state "old"
  b: {topic: []} # would match every letter
  b: {} # already set on line 16
workflows:
  - name: one
    topics: [a, b c] # no topic name
    retention: 30 # with its unit
    traits:
      x: {cel: "value.a +"} # Syntax error
      y: {header: h, field: f} # exactly one of
      z: {field: "a..b"} # joined by dots
    resend:
      changes:
        - set_header: h # exactly one of value, cel
    rules:
      - name: r
        filter: nowhere # no filter "nowhere"
        action: reopen # write resend
        max_resends: 0 # above zero
  - name: two
    topics: a # already reads a
    pattern: "*.dlq" # regular expression
    resend: {to: a} # come straight back
  - name: three # needs topics or a pattern
`
	_, err := load(t, text)
	if err == nil {
		t.Fatal("the file was accepted")
	}
	reported := strings.Split(err.Error(), "\n")
	for i, line := range strings.Split(text, "\n") {
		if _, want, marked := strings.Cut(line, " # "); marked {
			if at := "f.yaml:" + strconv.Itoa(i+1) + ": "; len(reported) == 0 || !strings.Contains(reported[0], at) || !strings.Contains(reported[0], want) {
				t.Fatalf("want %s…%s next, in:\n%v", at, want, err)
			}
			reported = reported[1:]
		}
	}
	if len(reported) > 0 || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("too much was said:\n%v", err)
	}
}

func TestAFileThatIsNotAConfigurationIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "it is empty",
		"kafka:\n\tbrokers: a:1":        "f.yaml:2: ",
		"- a":                           "f.yaml:1: the file must be a mapping",
		"listen: a:1\n---\nlisten: a:2": "one YAML document",
		"workflows: &w [*w]":            "must be a mapping",
		strings.Repeat("#", 1<<20+1):    "larger than 1 MiB",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %s", text, err, want)
		}
	}
}
