// Package guard decides who may see and change letters. It must never let a request from another
// site, or one for an unknown host name, reach a handler, nor believe a header that no trusted proxy set.
package guard

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/base/names"
)

// Role is what someone may do.
type Role string

// The roles. A viewer reads; an operator also changes.
const (
	Viewer   Role = "viewer"
	Operator Role = "operator"
)

// ParseRole reads a role.
func ParseRole(text string) (Role, error) {
	if role := Role(strings.ToLower(text)); role == Viewer || role == Operator {
		return role, nil
	}
	return "", errors.New("write viewer or operator")
}

// User is who made a request. The zero value is nobody.
type User struct {
	Name string
	Role Role
	// Session is set if a cookie vouched for them.
	Session bool
}

// Token gives its holder a name and a role.
type Token struct {
	Name   string
	Role   Role
	Secret string
}

// Proxy is a server in front that has already checked who the user is.
type Proxy struct {
	// Networks are where its requests come from.
	Networks   []netip.Prefix
	UserHeader string
	// Operators are user names, or * for all. Other users are viewers.
	Operators []string
}

// Config is who is let in. With neither tokens nor a proxy, all who can connect are operators.
type Config struct {
	Tokens []Token
	Proxy  Proxy
	// Hosts are the names, besides localhost and IP addresses, under which the manager is reached.
	Hosts []string
	// SignOuts must be set before a Config with Tokens serves a browser.
	SignOuts SignOuts
}

const (
	// MaxBody is the largest request. It fits an edit of a 2 MiB record in any encoding.
	MaxBody = 8 << 20
	// UserHeader carries the name that a local client gives for the audit, when nobody signs in.
	UserHeader = "Spillway-User"

	minSecret = 16
)

// AddToken refuses a token that is easy to guess, or that could be taken for another.
func (c *Config) AddToken(t Token) error {
	t.Secret = strings.TrimSpace(t.Secret)
	if len(t.Secret) < minSecret {
		return fmt.Errorf("the token of %s must have at least %d characters", t.Name, minSecret)
	}
	if at := slices.IndexFunc(c.Tokens, func(other Token) bool { return other.Secret == t.Secret }); at >= 0 {
		return fmt.Errorf("%s has the same token as %s", t.Name, c.Tokens[at].Name)
	}
	c.Tokens = append(c.Tokens, t)
	return nil
}

// CheckHost says why text is not a host's name.
func CheckHost(text string) error {
	if strings.ContainsAny(text, ":/* ") {
		return fmt.Errorf("%q: write a host's name, without a scheme, a port or a wildcard", text)
	}
	return nil
}

func (c Config) open() bool { return len(c.Tokens) == 0 && len(c.Proxy.Networks) == 0 }

// CheckListen refuses an address that other machines can reach, unless users must prove who they are.
func (c Config) CheckListen(address string) error {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("%q is no address; write host:port", address)
	}
	if ip, err := netip.ParseAddr(host); c.open() && host != "localhost" && (err != nil || !ip.IsLoopback()) {
		return fmt.Errorf("refusing to listen on %s, where anyone who can connect could read and resend letters; "+
			"set SPILLWAY_OPERATOR_TOKEN or SPILLWAY_VIEWER_TOKEN, configure auth, or listen on 127.0.0.1", address)
	}
	return nil
}

type userKey struct{}

// UserOf returns who made the request of ctx.
func UserOf(ctx context.Context) User {
	user, _ := ctx.Value(userKey{}).(User)
	return user
}

// Refuse answers a request that is not let in.
type Refuse func(w http.ResponseWriter, r *http.Request, status int, why string)

// Screen refuses unknown hosts, changes asked for by other sites, and large requests. It then
// finds out who is asking, for UserOf and Require.
func (c Config) Screen(next http.Handler, refuse Refuse) http.Handler {
	crossSite := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !c.knowsHost(r.Host):
			refuse(w, r, http.StatusMisdirectedRequest, "this host name is not one of the manager's; add it with --host or under auth.hosts")
		case crossSite.Check(r) != nil:
			refuse(w, r, http.StatusForbidden, "the request came from another site")
		case r.ContentLength > MaxBody:
			refuse(w, r, http.StatusRequestEntityTooLarge, "a request can hold at most 8 MiB")
		default:
			r.Body = http.MaxBytesReader(w, r.Body, MaxBody)
			if user, err := c.identify(r); err != nil {
				refuse(w, r, http.StatusServiceUnavailable, "the session cannot be checked, because the database does not answer")
			} else {
				next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, user)))
			}
		}
	})
}

// Require lets viewers read and operators do anything. It goes inside Screen.
func Require(next http.Handler, refuse Refuse) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch role := UserOf(r.Context()).Role; {
		case role == "":
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, r, http.StatusUnauthorized, "a valid token is needed")
		case role != Operator && r.Method != http.MethodGet && r.Method != http.MethodHead:
			refuse(w, r, http.StatusForbidden, "only an operator can do this")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// knowsHost stops DNS rebinding, in which a stranger's name is pointed at this address. An IP
// address is not a name, so it cannot be used that way.
func (c Config) knowsHost(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.Trim(host, "[]")
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback() || !c.open()
	}
	same := func(known string) bool { return strings.EqualFold(known, host) }
	return same("localhost") || slices.ContainsFunc(c.Hosts, same)
}

func (c Config) identify(r *http.Request) (User, error) {
	if c.open() {
		if name := r.Header.Get(UserHeader); name != "" {
			return User{Name: names.Label(name) + " (local)", Role: Operator}, nil
		}
		return User{Name: "local", Role: Operator}, nil
	}
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		if token, ok := c.token(secret); ok {
			return User{Name: token.Name, Role: token.Role}, nil
		}
	}
	if user, ok := c.proxied(r); ok {
		return user, nil
	}
	return c.sessionUser(r)
}

func (c Config) token(secret string) (Token, bool) {
	given := sha256.Sum256([]byte(strings.TrimSpace(secret)))
	for _, token := range c.Tokens {
		if wanted := sha256.Sum256([]byte(token.Secret)); hmac.Equal(given[:], wanted[:]) {
			return token, true
		}
	}
	return Token{}, false
}

func (c Config) proxied(r *http.Request) (User, bool) {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	trusted := func(network netip.Prefix) bool { return network.Contains(peer.Addr().Unmap()) }
	// With two values, the proxy has added its own to one that the client sent.
	given := r.Header.Values(c.Proxy.UserHeader)
	if err != nil || !slices.ContainsFunc(c.Proxy.Networks, trusted) || len(given) != 1 || given[0] == "" {
		return User{}, false
	}
	user := User{Name: names.Label(given[0]), Role: Viewer}
	if slices.Contains(c.Proxy.Operators, given[0]) || slices.Contains(c.Proxy.Operators, "*") {
		user.Role = Operator
	}
	return user, true
}
