package pages

import (
	"errors"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/record"
)

type editPage struct {
	ID letter.ID
	// Revision is the letter's when the form was made.
	Revision                 int64
	Parts                    [2]part
	Headers, Reason, Problem string
	// Converted is set if a menu has just changed how a part is written.
	Converted bool
	// Theirs is the letter as somebody else has meanwhile left it.
	Theirs *editPage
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
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		var err error
		name, value, found := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if line[0] == '"' {
			name, _ = strconv.QuotedPrefix(line) // Unquote reports what is wrong.
			value, found = strings.CutPrefix(line[len(name):], ":")
			name, err = strconv.Unquote(name)
		}
		header := triage.Header{Key: name}
		value = strings.TrimSpace(value)
		if value != "null" {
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

// currentForm returns the form for a letter as it is stored.
func (s *site) currentForm(r *http.Request) (*editPage, error) {
	l, history, err := s.Read(r.Context(), letterID(r))
	if err != nil {
		return nil, err
	}
	current := l.Current()
	return &editPage{
		ID: l.ID, Revision: store.Revision(history),
		Parts: [2]part{toPart("key", current.Key), toPart("value", current.Value)}, Headers: formatHeaders(current.Headers),
	}, nil
}

func (s *site) editForm(w http.ResponseWriter, r *http.Request) error {
	page, err := s.currentForm(r)
	if err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "edit", "Edit letter "+page.ID.String(), page)
}

// edit saves the form, unless one of its menus has changed. It then converts the part and shows it, so
// that nothing is saved in a way other than it was written.
func (s *site) edit(w http.ResponseWriter, r *http.Request) (err error) {
	page := &editPage{ID: letterID(r), Revision: numberOr0(r.PostFormValue("revision")), Headers: r.PostFormValue("headers"), Reason: cause(r).Reason}
	for i, name := range []string{"key", "value"} {
		written, wanted := part{name, r.PostFormValue(name + "_was"), r.PostFormValue(name)}, r.PostFormValue(name+"_as")
		converted, convertErr := written.convert(wanted)
		page.Parts[i], page.Converted, err = converted, page.Converted || wanted != written.As, errors.Join(err, convertErr)
	}
	if !page.Converted {
		if err = s.saveEdit(r, page); !isMistake(err) {
			return redirect(w, r, "/letters/"+page.ID.String(), err)
		}
	}
	if errors.Is(err, store.ErrConflict) {
		stored, readErr := s.currentForm(r)
		if readErr != nil || stored.holdsTheSame(page) { // It is a second click on Save.
			return redirect(w, r, "/letters/"+page.ID.String(), readErr)
		}
		page.Theirs, page.Revision = stored, stored.Revision
	}
	return s.renderForm(w, r, "edit", "Edit letter "+page.ID.String(), page, &page.Problem, err)
}

func (p *editPage) content() (triage.Edit, error) {
	var parts [2]*triage.Content
	headers, err := parseHeaders(p.Headers)
	for i, written := range p.Parts {
		data, partErr := written.bytes()
		parts[i], err = &triage.Content{Base64: &data}, errors.Join(err, partErr)
		if data == nil {
			parts[i] = &triage.Content{Null: true}
		}
	}
	return triage.Edit{Key: parts[0], Value: parts[1], Headers: &headers}, err
}

func (p *editPage) holdsTheSame(other *editPage) bool {
	ours, ourErr := p.content()
	theirs, theirErr := other.content()
	return ourErr == nil && theirErr == nil && reflect.DeepEqual(ours, theirs)
}

func (s *site) saveEdit(r *http.Request, page *editPage) error {
	edit, err := page.content()
	if err != nil {
		return err
	}
	edit.Reason, edit.Revision = page.Reason, &page.Revision
	return s.Edit(r.Context(), page.ID, edit, cause(r).Actor)
}

func (s *site) revert(w http.ResponseWriter, r *http.Request) error {
	ctx, id := r.Context(), letterID(r)
	err := s.Store.Versions().SetEdit(ctx, id, nil, new(numberOr0(r.PostFormValue("revision"))), cause(r))
	if errors.Is(err, store.ErrConflict) {
		if l, getErr := s.Store.Get(ctx, id); getErr == nil && !l.Edited {
			err = nil // It is a second click, or somebody else has done the same.
		}
	}
	return redirect(w, r, "/letters/"+id.String(), err)
}

func (s *site) earlierEdit(w http.ResponseWriter, r *http.Request) (err error) {
	page := struct {
		*triage.EarlierEdit
		ID     letter.ID
		Number int
	}{ID: letterID(r)}
	page.Number, _ = strconv.Atoi(r.PathValue("number")) // No edit has the number 0.
	if page.EarlierEdit, err = s.EarlierEdit(r.Context(), page.ID, page.Number); err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "earlier", "An edit of letter "+page.ID.String(), page)
}
