package triage

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

// Export writes the matching letters, newest first: as "jsonl" with every byte, or as "csv" for reading.
func (s *Service) Export(ctx context.Context, f store.Filter, format string, w io.Writer) error {
	table := csv.NewWriter(w)
	write := func(l *store.Full) error {
		line, err := json.Marshal(struct {
			Version int `json:"version"`
			Complete
		}{1, complete(l)})
		if err == nil {
			_, err = io.WriteString(w, InertJSON(line)+"\n")
		}
		return err
	}
	if format == "csv" {
		write = func(l *store.Full) error { return table.Write(csvRow(l)) }
		if err := table.Write(strings.Fields("id state workflow failed_at topic partition offset group stage message_type " +
			"error_type error_message fingerprint resends key value")); err != nil {
			return err
		}
	}
	err := s.Store.Walk(ctx, f, func(letters []*store.Full) error {
		for _, l := range letters {
			if err := write(l); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	table.Flush()
	return table.Error()
}

func csvRow(l *store.Full) []string {
	const cellLimit = 32_000 // About what a spreadsheet's cell holds.
	original := l.Original()
	return []string{
		l.ID.String(), string(l.State), cell(l.Workflow), l.FailedAt.Format(time.RFC3339Nano), cell(l.Origin.Topic),
		strconv.Itoa(int(l.Origin.Partition)), strconv.FormatInt(l.Origin.Offset, 10), cell(l.Group), cell(l.Stage), cell(l.MessageType),
		cell(l.ErrorType), cell(names.Cut(l.ErrorMessage, cellLimit)), l.Fingerprint, strconv.Itoa(l.Resends),
		cell(payload.Glimpse(original.Key, cellLimit)), cell(payload.Glimpse(original.Value, cellLimit)),
	}
}

// cell returns text on one line, in a form that neither a terminal nor a spreadsheet acts on.
// Some spreadsheets split a line at semicolons, so what follows one can start a cell too.
func cell(text string) string {
	parts := strings.Split(names.Printable(strings.NewReplacer("\r\n", " ", "\n", " ", "\t", " ").Replace(text)), ";")
	for i, part := range parts {
		if start := strings.TrimLeft(part, ` "`); start != "" && strings.ContainsAny(start[:1], "=+-@") {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}

// InertJSON returns the same JSON with escapes for the characters that a terminal would act on, and
// that encoders leave as they are.
func InertJSON(data []byte) string {
	var out strings.Builder
	for _, r := range string(data) {
		if r < 0x7f || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
