package guard

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	cookieName  = "spillway_session"
	sessionTerm = 12 * time.Hour
)

// SignOuts remembers, for every replica, the sessions that have been ended.
type SignOuts interface {
	Add(ctx context.Context, session string, expiry time.Time) error
	Has(ctx context.Context, session string) (bool, error)
}

// session is a browser's sign-in.
type session struct {
	id     string
	expiry time.Time
	token  Token
}

// cookie does not reveal the token, every replica can check it, and it ends with the token.
func (s session) cookie() string {
	claim := strconv.FormatInt(s.expiry.Unix(), 10) + "." + s.id
	mac := hmac.New(sha256.New, []byte(s.token.Secret))
	mac.Write([]byte("session " + claim))
	return claim + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// session returns the request's session if its cookie is genuine and has not expired.
func (c Config) session(r *http.Request) (session, bool) {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return session{}, false
	}
	until, rest, _ := strings.Cut(cookie.Value, ".")
	id, _, _ := strings.Cut(rest, ".")
	seconds, _ := strconv.ParseInt(until, 10, 64) // What is not a number has long expired.
	for _, token := range c.Tokens {
		if s := (session{id, time.Unix(seconds, 0), token}); time.Now().Before(s.expiry) && hmac.Equal([]byte(cookie.Value), []byte(s.cookie())) {
			return s, true
		}
	}
	return session{}, false
}

func (c Config) sessionUser(r *http.Request) (User, error) {
	s, found := c.session(r)
	if !found {
		return User{}, nil
	}
	if ended, err := c.SignOuts.Has(r.Context(), s.id); ended || err != nil {
		return User{}, err
	}
	return User{Name: s.token.Name, Role: s.token.Role, Session: true}, nil
}

func setCookie(w http.ResponseWriter, r *http.Request, value string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:"),
	})
}

// SignIn gives a browser a session if secret is a token's, and reports whether it is.
func (c Config) SignIn(w http.ResponseWriter, r *http.Request, secret string) bool {
	token, ok := c.token(secret)
	if ok {
		setCookie(w, r, session{rand.Text(), time.Now().Add(sessionTerm), token}.cookie(), int(sessionTerm.Seconds()))
	}
	return ok
}

// SignOut ends the request's session, for every copy of its cookie.
func (c Config) SignOut(w http.ResponseWriter, r *http.Request) error {
	if s, found := c.session(r); found {
		if err := c.SignOuts.Add(r.Context(), s.id, s.expiry); err != nil {
			return err
		}
	}
	setCookie(w, r, "", -1)
	return nil
}
