// Package pages is the manager's pages. They are rendered on the server, and work without scripts.
// Nothing from a letter is ever marked as safe HTML, and no GET changes anything.
package pages

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/api"
	"github.com/spillway-streams/spillway/internal/manager/guard"
	"github.com/spillway-streams/spillway/internal/manager/ingest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/internal/web"
)

//go:embed templates static
var files embed.FS

type site struct {
	*triage.Service
	auth    guard.Config
	sources func() []ingest.Source
	pages   map[string]*template.Template
}

// New returns the handler. It belongs inside auth.Screen, and asks for the roles itself.
func New(service *triage.Service, auth guard.Config, sources func() []ingest.Source) http.Handler {
	s := &site{Service: service, auth: auth, sources: sources, pages: map[string]*template.Template{}}
	for _, name := range strings.Fields("causes letters letter edit earlier review jobs job rules rule sources audit login problem") {
		s.pages[name] = template.Must(template.New(name).Funcs(functions()).ParseFS(files, "templates/layout.html", "templates/"+name+".html"))
	}
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(http.ResponseWriter, *http.Request) error{
		"GET /{$}":                         s.causes,
		"GET /letters":                     s.letters,
		"GET /letters/count":               s.count,
		"GET /letters/{id}":                s.letter,
		"GET /letters/{id}/edit":           s.editForm,
		"GET /letters/{id}/edits/{number}": s.earlierEdit,
		"POST /letters/{id}/edit":          s.edit,
		"POST /letters/{id}/revert":        s.revert,
		"POST /letters/{id}/fetch":         s.fetch,
		"GET /review":                      s.review,
		"POST /jobs":                       s.start,
		"GET /jobs":                        s.jobs,
		"GET /jobs/{id}":                   s.job,
		"POST /jobs/{id}/cancel":           s.cancel,
		"GET /rules":                       s.rules,
		"POST /rules":                      s.startRule,
		"GET /rules/review":                s.reviewRule,
		"POST /rules/{name}/pause":         s.pauseRule,
		"POST /rules/{name}/delete":        s.deleteRule,
		"POST /filters":                    s.saveFilter,
		"POST /filters/{name}/delete":      s.deleteFilter,
		"GET /audit":                       s.audit,
		"GET /sources": func(w http.ResponseWriter, r *http.Request) error {
			return s.render(w, r, http.StatusOK, "sources", "Sources", sources())
		},
		"/": func(http.ResponseWriter, *http.Request) error {
			return store.Errorf(store.ErrNotFound, "there is no such page")
		},
	} {
		mux.Handle(pattern, guard.Require(s.handler(handle), s.refuse))
	}
	mux.Handle("POST /login", s.handler(s.signIn))
	mux.Handle("GET /login", s.handler(s.signInForm))
	mux.Handle("POST /logout", s.handler(s.signOut))
	mux.Handle("GET /look/", http.StripPrefix("/look", web.Assets()))
	mux.Handle("GET /static/", http.StripPrefix("/static", web.Files(files, "static")))
	return mux
}

func (s *site) handler(handle func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A form or a filter that is only partly read could choose more letters than were meant.
		err := r.ParseForm()
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			s.refuse(w, r, http.StatusRequestEntityTooLarge, "the request is too large")
		} else if err != nil {
			s.refuse(w, r, http.StatusBadRequest, "the address or the form cannot be read")
		} else if err := handle(w, r); err != nil {
			status, text := api.Explain(r.Context(), s.Service, err)
			s.refuse(w, r, status, text)
		}
	})
}

func (s *site) refuse(w http.ResponseWriter, r *http.Request, status int, why string) {
	name, title, data := "problem", http.StatusText(status), any(why)
	switch {
	case status == http.StatusUnauthorized && len(s.auth.Tokens) == 0:
		data = "the proxy in front of the manager did not say who you are"
	case status == http.StatusUnauthorized:
		name, title, data = "login", "Sign in", askToSignIn(r)
	case status == http.StatusConflict, status == http.StatusUnprocessableEntity:
		title = "That cannot be done"
	}
	if err := s.render(w, r, status, name, title, data); err != nil {
		http.Error(w, why, status)
	}
}

// link is an entry of a menu.
type link struct {
	Label, Link string
	Current     bool
	Count       int64
}

// frame is what every page is given.
type frame struct {
	Title, Self string
	User        guard.User
	// Live is false for a page whose figures are those of the time when it was loaded.
	Operator, Live bool
	Tabs           []link
	Troubled       []ingest.Source
	Data           any
}

func (s *site) render(w http.ResponseWriter, r *http.Request, status int, name, title string, data any) error {
	user := guard.UserOf(r.Context())
	f := frame{Title: title, Self: r.URL.RequestURI(), User: user, Operator: user.Role == guard.Operator, Data: data}
	f.Live = slices.Contains([]string{"causes", "jobs", "job", "rules", "sources", "edit", "problem"}, name)
	f.Troubled = slices.DeleteFunc(s.sources(), func(source ingest.Source) bool { return !source.Troubled() })
	f.Tabs = []link{{Label: "Causes", Link: "/", Current: r.URL.Path == "/"}}
	for _, label := range []string{"Letters", "Jobs", "Rules", "Sources", "Audit"} {
		path := "/" + strings.ToLower(label)
		f.Tabs = append(f.Tabs, link{Label: label, Link: path, Current: strings.HasPrefix(r.URL.Path, path)})
	}
	return s.execute(w, status, name, "layout", f)
}

// isMistake is true of an error that the reader can put right.
func isMistake(err error) bool {
	return errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrConflict)
}

// unlessGone lets a second click on Delete end as the first did.
func unlessGone(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// renderForm shows a page with a form as it was filled in. If problem is not nil, it goes into the page's field said.
func (s *site) renderForm(w http.ResponseWriter, r *http.Request, name, title string, page any, said *string, problem error) error {
	status := http.StatusOK
	if problem != nil {
		status, *said = api.Explain(r.Context(), s.Service, problem)
	}
	return s.render(w, r, status, name, title, page)
}

func (s *site) execute(w http.ResponseWriter, status int, page, part string, data any) error {
	var out bytes.Buffer
	if err := s.pages[page].ExecuteTemplate(&out, part, data); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = out.WriteTo(w) // The browser has gone.
	return nil
}

// redirect goes on to path, unless the change before it failed.
func redirect(w http.ResponseWriter, r *http.Request, path string, err error) error {
	if err == nil {
		http.Redirect(w, r, path, http.StatusSeeOther)
	}
	return err
}

func cause(r *http.Request) store.Cause {
	return store.Cause{Actor: guard.UserOf(r.Context()).Name, Reason: r.PostFormValue("reason")}
}

// address returns path with a query, in which pairs of names and values replace those of base.
// An empty value removes its name.
func address(path string, base url.Values, pairs ...string) string {
	values := url.Values{}
	for name, list := range base {
		values[name] = list
	}
	for pair := range slices.Chunk(pairs, 2) {
		values.Set(pair[0], pair[1])
		if pair[1] == "" {
			values.Del(pair[0])
		}
	}
	return strings.TrimSuffix(path+"?"+values.Encode(), "?")
}

// filterValues is withoutBlanks for the request's query.
func filterValues(r *http.Request, others ...string) url.Values {
	return withoutBlanks(r.URL.Query(), others...)
}

// withoutBlanks returns form without the names in others, or the blanks that a browser sends.
func withoutBlanks(form url.Values, others ...string) url.Values {
	values := url.Values{}
	for name, list := range form {
		for _, value := range list {
			if value != "" && !slices.Contains(others, name) && !slices.Contains(values[name], value) {
				values.Add(name, value)
			}
		}
	}
	return values
}
