package guard

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"
)

var (
	oncall   = Token{"oncall", Operator, "0123456789abcdef"}
	tokens   = Config{Tokens: []Token{oncall}}
	viaProxy = Config{Proxy: Proxy{Networks: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/28")}, UserHeader: "X-User", Operators: []string{"oncall"}}}
)

func TestOnlyLoopbackIsServedWithoutAuth(t *testing.T) {
	for address, open := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:1": true, "localhost:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "localhost.example:1": false,
	} {
		if err := (Config{Hosts: []string{"a"}}).CheckListen(address); (err == nil) != open {
			t.Errorf("%s without auth: %v", address, err)
		}
		if tokens.CheckListen(address) != nil || viaProxy.CheckListen(address) != nil {
			t.Errorf("%s is refused with auth", address)
		}
	}
}

func TestHostNames(t *testing.T) {
	for host, want := range map[string][2]bool{
		"LOCALHOST:80": {true, true}, "[::1]": {true, true}, "192.0.2.1:80": {false, true}, "localhost.example": {}, "127.0.0.1.example": {}, "": {},
	} {
		if got := [2]bool{Config{}.knowsHost(host), tokens.knowsHost(host)}; got != want {
			t.Errorf("%q without and with tokens: %v", host, got)
		}
	}
}

type signOuts map[string]bool

func (s signOuts) Add(_ context.Context, id string, _ time.Time) error { s[id] = true; return nil }
func (s signOuts) Has(_ context.Context, id string) (bool, error)      { return s[id], nil }

func TestWhoIsAsking(t *testing.T) {
	cookie := func(token Token, term time.Duration) http.Header {
		return http.Header{"Cookie": {cookieName + "=" + session{"open", time.Now().Add(term), token}.cookie()}}
	}
	for name, test := range map[string]struct {
		config Config
		peer   string
		header http.Header
		want   User
	}{
		"token":                   {tokens, "", http.Header{"Authorization": {"bearer " + oncall.Secret}}, User{"oncall", Operator, false}},
		"empty token":             {tokens, "", http.Header{"Authorization": {"Bearer "}, UserHeader: {"oncall"}}, User{}},
		"session":                 {tokens, "", cookie(oncall, time.Hour), User{"oncall", Operator, true}},
		"ended session":           {tokens, "", http.Header{"Cookie": {cookieName + "=" + session{"ended", time.Now().Add(time.Hour), oncall}.cookie()}}, User{}},
		"expired session":         {tokens, "", cookie(oncall, -time.Second), User{}},
		"session of an old token": {tokens, "", cookie(Token{Secret: "old"}, time.Hour), User{}},
		"proxy's operator":        {viaProxy, "192.0.2.5:1", http.Header{"X-User": {"oncall"}}, User{"oncall", Operator, false}},
		"proxy's other user":      {viaProxy, "[::ffff:192.0.2.5]:1", http.Header{"X-User": {"auditor"}}, User{"auditor", Viewer, false}},
		"proxy names nobody":      {viaProxy, "192.0.2.5:1", http.Header{}, User{}},
		"proxy names two":         {viaProxy, "192.0.2.5:1", http.Header{"X-User": {"oncall", "auditor"}}, User{}},
		"not the proxy":           {viaProxy, "192.0.2.99:1", http.Header{"X-User": {"oncall"}, "X-Forwarded-For": {"192.0.2.5"}}, User{}},
	} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr, r.Header = test.peer, test.header
		test.config.SignOuts = signOuts{"ended": true}
		if got, err := test.config.identify(r); got != test.want || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestWeakAndSharedTokensAreRefused(t *testing.T) {
	for _, secret := range []string{"short", "                    ", oncall.Secret + "\n"} {
		if c := tokens; c.AddToken(Token{"auditor", Viewer, secret}) == nil {
			t.Errorf("%q was accepted", secret)
		}
	}
}
