package pages

import (
	"bytes"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/record"
)

type editPage struct {
	ID                       letter.ID
	Parts                    [2]part
	Headers, Reason, Problem string
}

// Forms are the ways in which a part can be written.
func (editPage) Forms() []string { return []string{"text", "hex", "null"} }

// part is the key or the value in the form.
type part struct{ Name, As, Text string }

func toPart(name string, data []byte) part {
	switch {
	case data == nil:
		return part{name, "null", ""}
	case payload.IsText(data) && !bytes.ContainsRune(data, '\r'): // A browser would not give a CR back as it was.
		return part{name, "text", string(data)}
	}
	return part{name, "hex", hex.EncodeToString(data)}
}

func (p part) content() (*triage.Content, error) {
	switch p.As {
	case "text":
		return &triage.Content{Text: new(strings.ReplaceAll(p.Text, "\r\n", "\n"))}, nil
	case "hex":
		data, err := hex.DecodeString(strings.Join(strings.Fields(p.Text), ""))
		if err != nil {
			return nil, store.Errorf(store.ErrInvalid, "the %s is not pairs of hex digits", p.Name)
		}
		return &triage.Content{Base64: &data}, nil
	}
	if p.As != "null" || strings.TrimSpace(p.Text) != "" {
		return nil, store.Errorf(store.ErrInvalid, "the %s is marked null, but is not empty; choose text or hex", p.Name)
	}
	return &triage.Content{Null: true}, nil
}

// quoted leaves text bare if it would be read back the same.
func quoted(text, forbidden string) string {
	quote := strconv.Quote(text)
	if text == "" || text == "null" || text != strings.TrimSpace(text) || text != quote[1:len(quote)-1] || strings.ContainsAny(text, forbidden) {
		return quote
	}
	return text
}

func formatHeaders(headers record.Headers) string {
	var lines strings.Builder
	for _, h := range headers.All() {
		value := quoted(string(h.Value), "")
		if h.Value == nil {
			value = "null"
		}
		lines.WriteString(quoted(h.Key, ":") + ": " + value + "\n")
	}
	return lines.String()
}

func parseHeaders(text string) ([]triage.Header, error) {
	headers := []triage.Header{}
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		var err error
		name, value, found := strings.Cut(line, ":")
		if name = strings.TrimSpace(name); line[0] == '"' {
			name, _ = strconv.QuotedPrefix(line) // Unquote reports what is wrong.
			value, found = strings.CutPrefix(line[len(name):], ":")
			name, err = strconv.Unquote(name)
		}
		header := triage.Header{Key: name}
		if value = strings.TrimSpace(value); value != "null" {
			if err == nil && strings.HasPrefix(value, `"`) {
				value, err = strconv.Unquote(value)
			}
			header.Value = []byte(value)
		}
		if err != nil || !found {
			return nil, store.Errorf(store.ErrInvalid, "line %d of the headers is not name: value", i+1)
		}
		headers = append(headers, header)
	}
	return headers, nil
}

func (s *site) editForm(w http.ResponseWriter, r *http.Request) error {
	l, err := s.Store.Get(r.Context(), letterID(r))
	if err != nil {
		return err
	}
	current := l.Current()
	page := editPage{ID: l.ID, Parts: [2]part{toPart("key", current.Key), toPart("value", current.Value)}, Headers: formatHeaders(current.Headers)}
	return s.render(w, r, http.StatusOK, "edit", "Edit letter "+l.ID.String(), page)
}

func (s *site) edit(w http.ResponseWriter, r *http.Request) error {
	page := editPage{ID: letterID(r), Headers: r.PostFormValue("headers"), Reason: cause(r).Reason}
	for i, name := range []string{"key", "value"} {
		page.Parts[i] = part{name, r.PostFormValue(name + "_as"), r.PostFormValue(name)}
	}
	key, keyErr := page.Parts[0].content()
	value, valueErr := page.Parts[1].content()
	headers, headersErr := parseHeaders(page.Headers)
	err := errors.Join(keyErr, valueErr, headersErr)
	if err == nil {
		err = s.Edit(r.Context(), page.ID, triage.Edit{Key: key, Value: value, Headers: &headers, Reason: page.Reason}, cause(r).Actor)
	}
	if errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrConflict) { // What was typed is not lost.
		page.Problem = err.Error()
		return s.render(w, r, http.StatusUnprocessableEntity, "edit", "Edit letter "+page.ID.String(), page)
	}
	return redirect(w, r, "/letters/"+page.ID.String(), err)
}
