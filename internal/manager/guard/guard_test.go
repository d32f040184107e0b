package guard

import (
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

func TestWhoIsAsking(t *testing.T) {
	cookie := func(token Token, term time.Duration) http.Header {
		return http.Header{"Cookie": {cookieName + "=" + session(token, time.Now().Add(term).Unix())}}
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
		if got := test.config.identify(r); got != test.want {
			t.Errorf("%s: got %+v", name, got)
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
