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
	"github.com/spillway-streams/spillway/internal/web"
)

const pageSize = 50

type lettersPage struct {
	Filter store.Filter
	// Kept is the part of the filter that has no input of its own.
	Kept   url.Values
	Chips  []link
	Menus  []menu
	Traits []string
	Saved  []store.SavedFilter
	// BadFilter is set if Problem is the filter's. Name is what was typed to save it under.
	BadFilter     bool
	Problem, Name string
	Page          store.Page
	// Count, Newest and Older are addresses.
	Count, Newest, Older string
}

// menuFields are the parts of a filter that have a menu, and inputFields those that are typed.
var (
	menuFields  = strings.Fields("state workflow topic group stage error_type message_type")
	inputFields = strings.Fields("q key error since until arrived_since arrived_until")
)

// menu shows what the filter holds for one field, and replaces it.
type menu struct {
	Name    string
	Several bool
	Options []option
}

type option struct {
	Value, Label string
	Chosen       bool
}

func newMenu(name string, choices, chosen []string) menu {
	m := menu{Name: name, Several: len(chosen) > 1}
	for _, value := range slices.Concat(choices, slices.DeleteFunc(slices.Clone(chosen), func(v string) bool { return slices.Contains(choices, v) })) {
		m.Options = append(m.Options, option{value, web.Elide(48, valueLabel(name, value)), slices.Contains(chosen, value)})
	}
	return m
}

func valueLabel(field, value string) string {
	switch field {
	case "state", "stage":
		return web.Words(value)
	case "message_type":
		return web.TypeName(value)
	case "error_type":
		return web.ErrorName(value)
	}
	return value
}

func (s *site) letters(w http.ResponseWriter, r *http.Request) error {
	// A form sends every field. The address that people share should hold only what is set.
	if tidy := filterValues(r); tidy.Encode() != r.URL.Query().Encode() {
		return redirect(w, r, address("/letters", tidy), nil)
	}
	return s.showLetters(w, r, nil)
}

// showLetters lists what matches the request's query. problem is why the filter was not saved, or nil.
func (s *site) showLetters(w http.ResponseWriter, r *http.Request, problem error) (err error) {
	ctx, values, cursor := r.Context(), filterValues(r, "cursor"), r.FormValue("cursor")
	page := lettersPage{
		Kept: withoutBlanks(values, slices.Concat(menuFields, inputFields)...), Chips: chips(values),
		Name: r.PostFormValue("name"), Count: address("/letters/count", values),
	}
	if page.Filter, err = store.ParseFilter(values); err == nil {
		page.Page, err = s.Store.List(ctx, page.Filter, cursor, pageSize)
	}
	if errors.Is(err, store.ErrInvalid) {
		page.BadFilter, problem = true, err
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
	for _, name := range menuFields {
		page.Menus = append(page.Menus, newMenu(name, choices[name], values[name]))
	}
	for _, workflow := range s.Workflows {
		for _, trait := range workflow.Traits {
			page.Traits = append(page.Traits, trait.Name)
		}
	}
	slices.Sort(page.Traits)
	page.Traits = slices.Compact(page.Traits)
	return s.renderForm(w, r, "letters", "Letters", &page, &page.Problem, problem)
}

// chips returns a link for each part of a filter, which leads to the filter without it.
func chips(values url.Values) (all []link) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		label := strings.ReplaceAll(name, "_", " ") + ": "
		if name == "q" {
			label = "search: "
		}
		if len(values[name]) > 5 {
			all = append(all, link{Label: label + web.Count(len(values[name]), "value"), Link: address("/letters", values, name, "")})
			continue
		}
		for i, value := range values[name] {
			without := maps.Clone(values)
			without[name] = slices.Delete(slices.Clone(values[name]), i, i+1)
			all = append(all, link{Label: label + valueLabel(name, value), Link: address("/letters", without)})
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
	var counts struct {
		store.Summary
		// Exact counts the letters whose whole key is what was searched for.
		Exact     int64
		ExactLink string
	}
	if counts.Summary, err = s.Store.Summarise(r.Context(), filter, 0); err != nil {
		return err
	}
	if key := strings.TrimSpace(filter.Search); key != "" && filter.Key == "" && counts.Total > 1 {
		filter.Key, filter.Search = key, ""
		exact, err := s.Store.Summarise(r.Context(), filter, 0)
		if err != nil {
			return err
		}
		counts.Exact, counts.ExactLink = exact.Total, address("/letters", filter.Values())
	}
	return s.execute(w, http.StatusOK, "letters", "count", counts)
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
	err := s.FetchOriginal(r.Context(), letterID(r), cause(r).Actor)
	if errors.Is(err, store.ErrConflict) {
		if l, getErr := s.Store.Get(r.Context(), letterID(r)); getErr == nil && l.Fetched {
			err = nil // It is a second click, or somebody else has done the same.
		}
	}
	return redirect(w, r, "/letters/"+letterID(r).String(), err)
}
