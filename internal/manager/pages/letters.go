package pages

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

const pageSize = 50

type lettersPage struct {
	Filter store.Filter
	// Kept is the part of the filter that has no input of its own.
	Kept          url.Values
	Chips         []link
	Menus         []menu
	Traits        []string
	Saved         []store.SavedFilter
	Problem       string
	Page          store.Page
	Newest, Older string
}

type menu struct {
	Name   string
	Values []string
}

func (s *site) letters(w http.ResponseWriter, r *http.Request) error {
	ctx, values, cursor := r.Context(), filterValues(r, "cursor"), r.FormValue("cursor")
	// A form sends every field. The address that people share should hold only what is set.
	if tidy := filterValues(r); tidy.Encode() != r.URL.Query().Encode() {
		return redirect(w, r, address("/letters", tidy), nil)
	}
	page, status := lettersPage{Kept: filterValues(r, "cursor", "q", "error", "since", "until"), Chips: chips(values)}, http.StatusOK
	var err error
	if page.Filter, err = store.ParseFilter(values); err == nil {
		page.Page, err = s.Store.List(ctx, page.Filter, cursor, pageSize)
	}
	if errors.Is(err, store.ErrInvalid) {
		page.Problem, status = err.Error(), http.StatusUnprocessableEntity
	} else if err != nil {
		return err
	}
	if cursor != "" {
		page.Newest = address("/letters", values)
	}
	if page.Page.Next != "" {
		page.Older = address("/letters", values, "cursor", page.Page.Next)
	}
	if page.Saved, err = s.Store.Filters(ctx); err != nil {
		return err
	}
	choices, err := s.Store.Choices(ctx)
	if err != nil {
		return err
	}
	for _, state := range letter.States() {
		choices["state"] = append(choices["state"], string(state))
	}
	for _, name := range strings.Fields("state workflow topic group stage error_type message_type") {
		page.Menus = append(page.Menus, menu{name, choices[name]})
	}
	for _, workflow := range s.Workflows {
		for _, trait := range workflow.Traits {
			page.Traits = append(page.Traits, trait.Name)
		}
	}
	slices.Sort(page.Traits)
	page.Traits = slices.Compact(page.Traits)
	return s.render(w, r, status, "letters", "Letters", page)
}

// chips returns a link for each part of a filter, which leads to the filter without it.
func chips(values url.Values) (all []link) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		label := strings.ReplaceAll(name, "_", " ") + ": "
		if name == "q" {
			label = "search: "
		}
		if len(values[name]) > 5 {
			all = append(all, link{Label: label + count(len(values[name]), "value"), Link: address("/letters", values, name, "")})
			continue
		}
		for i, value := range values[name] {
			without := maps.Clone(values)
			without[name] = slices.Delete(slices.Clone(values[name]), i, i+1)
			all = append(all, link{Label: label + value, Link: address("/letters", without)})
		}
	}
	return all
}

// count is loaded after the list, since counting the matches of a search takes longer than finding a page.
func (s *site) count(w http.ResponseWriter, r *http.Request) error {
	filter, err := store.ParseFilter(filterValues(r))
	if err != nil {
		return err
	}
	summary, err := s.Store.Summarise(r.Context(), filter, 0)
	if err != nil {
		return err
	}
	return s.execute(w, http.StatusOK, "letters", "count", summary)
}

// letterID is 0, which no letter has, if the path holds no id.
func letterID(r *http.Request) (id letter.ID) {
	_ = id.UnmarshalText([]byte(r.PathValue("id")))
	return id
}

func (s *site) letter(w http.ResponseWriter, r *http.Request) error {
	detail, err := s.Detail(r.Context(), letterID(r))
	if err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "letter", "Letter "+detail.ID.String(), detail)
}

func (s *site) fetch(w http.ResponseWriter, r *http.Request) error {
	return redirect(w, r, "/letters/"+letterID(r).String(), s.FetchOriginal(r.Context(), letterID(r), cause(r).Actor))
}

func (s *site) revert(w http.ResponseWriter, r *http.Request) error {
	return redirect(w, r, "/letters/"+letterID(r).String(), s.Store.SetVersion(r.Context(), letterID(r), store.Edited, nil, cause(r)))
}
