package pages

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/guard"
)

type login struct{ Next, Problem string }

// destination returns where to go after signing in. Only a page of this site is followed: browsers read
// //host and /\host as another.
func destination(next string) string {
	u, err := url.Parse(next)
	if err != nil || u.Host != "" || !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.Contains(next, `\`) || u.Path == "/login" {
		return "/"
	}
	return next
}

// askToSignIn leads back to the page that was asked for or, for a form, to the page that it was on.
func askToSignIn(r *http.Request) login {
	if r.Method == http.MethodGet {
		return login{Next: r.URL.RequestURI()}
	}
	page := login{Next: "/", Problem: "Your session had ended, so nothing was changed."}
	if from, err := url.Parse(r.Referer()); err == nil && from.Host == r.Host {
		page.Next = from.RequestURI()
	}
	return page
}

func (s *site) signInForm(w http.ResponseWriter, r *http.Request) error {
	next := destination(r.FormValue("next"))
	if guard.UserOf(r.Context()).Role != "" || len(s.auth.Tokens) == 0 {
		return redirect(w, r, next, nil)
	}
	return s.render(w, r, http.StatusOK, "login", "Sign in", login{Next: next})
}

func (s *site) signIn(w http.ResponseWriter, r *http.Request) error {
	next := destination(r.PostFormValue("next"))
	if !s.auth.SignIn(w, r, r.PostFormValue("token")) {
		return s.render(w, r, http.StatusUnauthorized, "login", "Sign in", login{next, "That is not one of the manager’s tokens."})
	}
	return redirect(w, r, next, nil)
}

func (s *site) signOut(w http.ResponseWriter, r *http.Request) error {
	return redirect(w, r, "/", s.auth.SignOut(w, r))
}
