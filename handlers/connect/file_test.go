package connect

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

var orders = config{
	connector: "orders-sink", tolerateAll: true, timeout: 30 * time.Second, maxDelay: 5 * time.Second,
	log: true, topic: "orders-dlq", replicas: 1, headers: true,
}

func load(text string) (config, error) {
	settings, err := Parse([]byte(text))
	if err != nil {
		return config{}, err
	}
	return settings.read()
}

func sample(tb testing.TB, name string) string {
	tb.Helper()
	data, err := os.ReadFile("testdata/orders." + name)
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

func wide(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	properties, json := sample(t, "properties"), sample(t, "json")
	swap := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	files := map[string]string{
		"spaces":             swap(properties, "=", " =\t", "\n", "  \n  "),
		"no-break spaces":    swap(properties, "=", "\u00a0=\u00a0"),
		"colons":             swap(properties, "=", ": "),
		"no separator":       swap(properties, "=", " "),
		"remarks":            swap(properties, "=all", "=all # since May", "=5000", "=5000 // 5 s") + "! errors.tolerance=none\n",
		"quotes":             swap(properties, "=all", `="all"`, "=true", "='true'", "orders-sink", `"orders-sink"`),
		"continued lines":    swap(properties, "orders-dlq", "orders-\\\n    dlq", "replaces.", `replaces\`) + `last=\`,
		"escapes":            swap(properties, "orders-dlq", `orders\u002d\dlq`, "not-a-real-one", `C:\users\\`),
		"the last wins":      "errors.tolerance=none\n" + properties,
		"in a YAML resource": "spec:\n  config:\n    " + swap(properties, "=", ": ", "\n", "\n    "),
		"Latin-1":            "# caf\xe9\n" + properties,
		"config alone":       swap(json, "\"config\": {\n", "", "  }\n", ""),
		"JSON comments":      "// orders\n# sink\n" + swap(json, `"all",`, `"all", /* "errors.x": 1, */ // why`, "not-a", `//#\" /*`),
		"trailing commas":    swap(json, "\"true\"\n", "\"true\",\n", "  }\n", "  },\n"),
		"as the API gives":   swap(json, "  }\n", `}, "tasks": [{"connector": "orders-sink", "task": 0}], "type": "sink"`),
		"null is a default":  swap(json, `"topics"`, `"errors.log.include.messages": null, "topics"`),
	}
	for kind, text := range map[string]string{"properties": properties, "JSON": json} {
		files[kind] = text
		files[kind+" CRLF and BOM"] = "\ufeff" + swap(text, "\n", "\r\n")
		files[kind+" from Markdown"] = "```text\n" + text + "```\n"
		files[kind+" CR"] = swap(text, "\n", "\r")
		files[kind+" UTF-16LE"] = wide(binary.LittleEndian, text)
		files[kind+" UTF-16BE"] = wide(binary.BigEndian, text)
		files[kind+" capitals"] = swap(text, "all", "ALL", "=true", "=True", `"true"`, `" TRUE "`)
	}
	for name, text := range files {
		if got, err := load(text); err != nil || got != orders {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, words := range map[string][]string{
		"errors.tolerence=all":                                     {`"errors.tolerence"`, keyTolerance, keyHeaders},
		"error.tolerance=all":                                      {`"error.tolerance"`},
		"ERRORS_TOLERANCE=all":                                     {`"ERRORS_TOLERANCE"`},
		"Errors.Tolerance=all":                                     {`"Errors.Tolerance"`},
		"errors:\n  tolerance: all":                                {`"errors"`},
		"errors.tolerance=resource":                                {`"resource"`, "none and all"},
		"errors.tolerance=":                                        {`""`, "none and all"},
		"errors.tolerance=${env:T}":                                {"config providers"},
		"errors.log.enable=yes\nerrors.x=\x1b":                     {`"yes"`, "false and true", `"errors.x"`},
		"errors.retry.timeout=30s":                                 {`"30s"`, "milliseconds"},
		"errors.retry.timeout=30,000":                              {"plain digits"},
		"errors.retry.timeout=-2":                                  {"-1 for no limit"},
		"errors.retry.delay.max.ms=-1":                             {"0 or more"},
		keyReplicas + "=0":                                         {"1 to 32767"},
		keyReplicas + "=40000":                                     {"1 to 32767"},
		keyTopic + "=dead letters":                                 {"no topic can have"},
		keyTopic + "=b\ntopics=a, b":                               {"consumed"},
		keyTopic + "=a.dlq\ntopics.regex=a.*":                      {"consumed"},
		"{\n\"a\": 1\n\"b\": 2}":                                   {"line 3"},
		`{"errors.tolerance": "all"} {}`:                           {"not valid JSON"},
		`[{"errors.tolerance": "all"}]`:                            {"one connector"},
		`{"errors": {"tolerance": "all"}}`:                         {"one key"},
		`{"errors.retry.timeout": 1.5}`:                            {`"1.5"`},
		`{"errors.log.enable": 1, "config": {}}`:                   {"out of place"},
		`{"spec": {"config": {"errors.x": 1}}}`:                    {"out of place"},
		`{"errors.x ": 1, "errors.x": 2}`:                          {"unknown setting", "twice"},
		"\ufeff\r\n":                                               {"empty"},
		`curl -d '{"errors.tolerance": "all"}' localhost:8083`:     {"errors.tolerance is inside"},
		"CREATE SINK CONNECTOR c WITH ('errors.tolerance'='all');": {"errors.tolerance is inside"},
		`{"config": "{\"errors.log.enable\": true}"}`:              {"errors.log.enable is inside"},
		"dir=C:\\data\\\nerrors.tolerance=all":                     {"errors.tolerance is inside"},
		"export ERRORS_TOLERANCE=all":                              {"ERRORS_TOLERANCE is inside"},
		"- errors.retry.timeout=5":                                 {"errors.retry.timeout is inside"},
		`{"error_code": 404, "message": "Connector c not found"}`:  {"an error from Connect"},
		"<html><body>502 Bad Gateway</body></html>":                {"HTML"},
		"PK\x03\x04\x00":                                           {"not text"},
		strings.Repeat("#", 1<<20+1):                               {"1 MiB"},
	} {
		_, err := load(text)
		for _, word := range words {
			if err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("%.50q: got %v; want %s", text, err, word)
			}
		}
	}
}

func TestDefaultsAreConnects(t *testing.T) {
	got, err := load("error.policy=THROW\nbehavior.on.errors=fail\n" + keyTopic + "=\n")
	if want := (config{maxDelay: time.Minute, replicas: 3}); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestReadFileKeepsNoSecret(t *testing.T) {
	for _, name := range []string{"testdata/orders.json", "testdata/orders.properties"} {
		if settings, err := ReadFile(name); err != nil || len(settings) != 9 || settings["connection.password"] != "" {
			t.Errorf("%s: got %v, %v", name, settings, err)
		}
	}
	for _, name := range []string{"testdata/missing", "testdata"} {
		if _, err := ReadFile(name); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample(f, "json"), sample(f, "properties"), `a\`, `\u12=\ud83d\ude00`, "\xff\xfe{", "{/*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := load(text); err != nil && strings.ContainsAny(err.Error(), "\x1b\r\x00") {
			t.Errorf("the message has a control character: %q", err)
		}
	})
}
