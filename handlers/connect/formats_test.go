package connect

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func strimzi(name, config string) string {
	return fmt.Sprintf("apiVersion: kafka.strimzi.io/v1\nkind: KafkaConnector\nmetadata:\n  name: %s\nspec:\n  class: FileStreamSink\n  config:\n    %s\n", name, config)
}

func TestSeveralConnectorsInOneFileAreRefused(t *testing.T) {
	terraform := "resource \"confluent_connector\" \"c\" {\n  config_nonsensitive = {\n    \"connector.class\" = \"S3\"\n    %s\n  }\n}\n"
	for text, line := range map[string]int{
		strimzi("a", "errors.tolerance: none") + "---\n" + strimzi("b", "errors.tolerance: all"):      11,
		strimzi("a", "errors.tolerance: all") + "---\n" + strimzi("b", "topics: by-default-it-fails"): 11,
		"items:\n- kind: Connector\n- kind: Connector\n  errors.tolerance: all":                       3,
		"connectors:\n  a:\n    errors.tolerance: none\n  b:\n    errors.tolerance: all":              5,
		"errors.tolerance: all\n---\nerrors.log.enable: true":                                         2,
		fmt.Sprintf(terraform, `"errors.tolerance" = "all"`) + fmt.Sprintf(terraform, ""):             9,
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("line %d: it holds more than one connector", line)) {
			t.Errorf("%q: got %v; want line %d", text, err, line)
		}
	}
}

func TestOneConnectorAmongOtherResourcesIsRead(t *testing.T) {
	text := "---\nkind: KafkaConnect\nspec:\n  replicas: 1\n---\n" + strimzi("a", "errors.tolerance: all\n    errors.log.enable: true") + "---\n"
	if got, err := load(text); err != nil || got.connector != "a" || !got.tolerateAll || !got.log {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestKeysInQuotesAreRead(t *testing.T) {
	entry := regexp.MustCompile(`(?m)^([\w.]+)=(.*)$`)
	for _, form := range []string{`"$1" = "$2"`, `  "$1": "$2",`, `'$1'='$2'`, `"$1" = $2`} {
		if got, err := load(entry.ReplaceAllString(sample(t, "properties"), form)); err != nil || got != orders {
			t.Errorf("%s: got %+v, %v", form, got, err)
		}
	}
	if _, err := load("errors.tolerance=none\n\"errors.tolerance\"=all"); err == nil || !strings.Contains(err.Error(), "twice") {
		t.Errorf("got %v", err)
	}
}

func TestSlipsInOtherSettingsAreNoError(t *testing.T) {
	t.Setenv("NAME", "expanded")
	for text, name := range map[string]string{
		"=====\n: note\nname=a":                 "a",
		"url=http://host\\\n  :8083\nname=a":    "a",
		"dir=C:\\users\\u12\nname=a\\\\u0041":   `a\u0041`,
		"password=caf\xe9\nname=caf\\u00e9":     "café",
		"name=\\ud83d\\ude00":                   "😀",
		"\u00a0 \u00a0name\u00a0= a\u00a0b":     "a\u00a0b",
		"loop=${loop}\nopen=${\nname=${NAME}\\": "${NAME}",
	} {
		if got, err := load(text); err != nil || got.connector != name {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestAByteThatIsNotUTF8InASettingThatIsReadIsNamed(t *testing.T) {
	for _, text := range []string{"name=caf\xe9", "name\xa0=\xa0a", "\xa0errors.tolerance=all", "errors.tolerance\xa0all", "{\"name\": \"caf\xe9\"}"} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), "save the file as UTF-8") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
