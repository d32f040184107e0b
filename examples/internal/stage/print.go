package stage

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"go.opentelemetry.io/otel/attribute"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/observe/metrictest"
	"github.com/spillway-streams/spillway/metrics"
)

// printTable aligns rows whose cells are separated by tabs.
func printTable(text *strings.Builder, title string, rows []string) {
	text.WriteString(title + "\n\n")
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	_, _ = table.Write([]byte(strings.Join(rows, "\n") + "\n\n")) // A strings.Builder never fails.
	_ = table.Flush()
}

// group sorts an instrument's series by the values of some attributes, joined with tabs.
func group(points metrictest.Points, name string, keys ...attribute.Key) (labels []string, groups map[string]metrictest.Points) {
	groups = map[string]metrictest.Points{}
	for _, p := range points.Select(name) {
		cells := make([]string, len(keys))
		for i, key := range keys {
			cells[i] = p.Text(key)
		}
		label := strings.Join(cells, "\t")
		groups[label] = append(groups[label], p)
	}
	return slices.Sorted(maps.Keys(groups)), groups
}

func printOutcomes(text *strings.Builder, points metrictest.Points) {
	rows := []string{"TOPIC\tTYPE\tPROCESSED\tFILTERED\tSKIPPED\tDEAD-LETTERED"}
	labels, groups := group(points, metrics.Records, metrics.TopicKey, metrics.TypeKey)
	for _, label := range labels {
		count := func(outcome string) int64 {
			return groups[label].Sum(metrics.Records, metrics.OutcomeKey.String(outcome))
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%d\t%d", label, count("processed"), count("filtered"), count("skipped"), count("dead_lettered")))
	}
	printTable(text, "Outcomes", rows)
}

func printFailures(text *strings.Builder, points metrictest.Points) {
	rows := []string{"TOPIC\tSTAGE\tERROR\tDECISION\tATTEMPTS"}
	labels, groups := group(points, metrics.Failures, metrics.TopicKey, metrics.StageKey, metrics.ErrorTypeKey, metrics.DecisionKey)
	for _, label := range labels {
		rows = append(rows, fmt.Sprintf("%s\t%d", label, groups[label].Sum(metrics.Failures)))
	}
	printTable(text, "Failures", rows)
}

func printLetter(text *strings.Builder, l *handlers.Letter, of int) {
	printTable(text, fmt.Sprintf("One of %d dead letters", of), []string{
		"id\t" + l.ID,
		"origin\t" + l.Record.Origin().String(),
		"type\t" + names.Label(l.MessageType),
		fmt.Sprintf("failed\tat stage %s in node %q, as %s, on attempt %d", l.Stage, l.Node, l.Class, l.Attempts),
		"error\t" + names.Label(l.ErrorMessage),
		fmt.Sprintf("key\t%.80q", l.Record.Key),
		fmt.Sprintf("value\t%.80q", l.Record.Value),
	})
}
