package connect

import (
	"fmt"
	"regexp"
	"strings"
)

// A connector's settings can be read out of a YAML or Terraform file, since its lines look like properties.
// But such a file can hold several connectors, which would be merged into one policy that none of them has.

var (
	// connectorKind starts a Kubernetes resource of Strimzi or of Confluent.
	connectorKind = regexp.MustCompile(`(?m)^[ \t-]*kind:[ \t]*["']?(?:Kafka)?Connector\b`)
	// nestedSetting is a setting that a connector has only once, and that is indented or in a list.
	nestedSetting = regexp.MustCompile(`(?m)^[ \t-]+(?:["'](connector\.class|errors\.[\w.]+)["'][ \t]*[=:]|(connector\.class|errors\.[\w.]+)[ \t]*:)`)
	anySetting    = regexp.MustCompile(`(?m)^[ \t]*["']?(?:connector\.class|errors\.[\w.]+)["']?[ \t]*:`)
	documentStart = regexp.MustCompile(`(?m)^---(?:[ \t].*)?$`)
)

// checkOneConnector refuses text that has the settings of several connectors.
func checkOneConnector(text string) error {
	refuse := func(offset int, why string) error {
		line := 1 + strings.Count(text[:offset], "\n")
		return fmt.Errorf("line %d: it holds more than one connector, as %s; give each connector a file of its own", line, why)
	}
	if kinds := connectorKind.FindAllStringIndex(text, 2); len(kinds) == 2 {
		return refuse(kinds[1][0], "a second resource starts here")
	}
	seen := map[string]bool{}
	for _, at := range nestedSetting.FindAllStringIndex(text, -1) {
		match := nestedSetting.FindStringSubmatch(text[at[0]:at[1]])
		key := match[1] + match[2]
		if seen[key] {
			return refuse(at[0], key+" is set again here")
		}
		seen[key] = true
	}
	if settings := anySetting.FindAllStringIndex(text, -1); len(settings) > 1 {
		first, last := settings[0][0], settings[len(settings)-1][0]
		if start := documentStart.FindStringIndex(text[first:last]); start != nil {
			return refuse(first+start[0], "a second YAML document with settings starts here")
		}
	}
	return nil
}
