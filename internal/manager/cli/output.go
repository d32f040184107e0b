package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/manager/triage"
)

// print writes a command's result: value if --json was given, and else text.
func (c *client) print(value any, text string) error {
	if c.asJSON {
		data, err := json.MarshalIndent(value, "", "  ")
		if err != nil {
			return err
		}
		text = triage.InertJSON(data) + "\n"
	}
	_, err := io.WriteString(c.Out, text)
	return err
}

// table lines up rows. Each cell becomes one line of printable text.
func table(rows [][]any) string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, value := range row {
			if at, isTime := value.(time.Time); isTime {
				value = at.UTC().Format(time.DateTime)
			}
			cells[i] = names.Printable(strings.Join(strings.Fields(fmt.Sprint(value)), " "))
			if cells[i] == "" {
				cells[i] = "-"
			}
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) // A Builder never fails.
	}
	_ = columns.Flush()
	return out.String()
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return names.Cut(text, limit-1) + "…"
}

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// section returns a heading and its text, indented so that the text cannot pass for the command's own.
func section(heading, text string) string {
	if text == "" {
		return "\n" + names.Printable(heading) + "\n"
	}
	return "\n" + names.Printable(heading) + "\n  " + strings.ReplaceAll(printable(strings.TrimRight(text, "\n")), "\n", "\n  ") + "\n"
}
