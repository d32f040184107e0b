package registrytest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
)

// Script says how to answer some requests.
type Script struct {
	// Method is the requests' method. Empty means any.
	Method string
	// Path is the requests' path, or its first whole segments, such as /schemas/ids or
	// /subjects/orders-value. Empty means any.
	Path string
	// Answer replaces the registry's. Nil leaves requests alone, and only counts them.
	Answer http.Handler
	// Times is how many requests to take. Zero means all, until Rule.Stop.
	Times int
}

// Rule is a Script in force.
type Rule struct {
	server  *Server
	script  Script
	hits    int
	stopped chan struct{}
}

// Script puts a script in force. Of the rules that can answer a request, the oldest does.
// A rule with no Answer counts each request that it matches, whoever answers it.
func (s *Server) Script(script Script) *Rule {
	rule := &Rule{server: s, script: script, stopped: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, rule)
	return rule
}

// Hits returns how many requests the rule has taken.
func (r *Rule) Hits() int {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	return r.hits
}

// Stop ends the rule. The requests that it holds with Hang get the registry's own answer.
func (r *Rule) Stop() {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	if i := slices.Index(r.server.rules, r); i >= 0 {
		r.server.rules = slices.Delete(r.server.rules, i, i+1)
		close(r.stopped)
	}
}

func (r *Rule) matches(req *http.Request) bool {
	return (r.script.Times == 0 || r.hits < r.script.Times) &&
		(r.script.Method == "" || strings.EqualFold(r.script.Method, req.Method)) &&
		strings.HasPrefix(req.URL.Path+"/", strings.TrimSuffix(r.script.Path, "/")+"/")
}

// runScript reports whether a rule has dealt with the request.
func (s *Server) runScript(w http.ResponseWriter, req *http.Request) bool {
	var chosen *Rule
	s.mu.Lock()
	for _, rule := range s.rules {
		if rule.matches(req) && (rule.script.Answer == nil || chosen == nil) {
			rule.hits++
			if rule.script.Answer != nil {
				chosen = rule
			}
		}
	}
	s.mu.Unlock()
	if chosen == nil {
		return false
	}
	if _, holds := chosen.script.Answer.(hang); holds {
		return !hold(req, chosen.stopped)
	}
	chosen.script.Answer.ServeHTTP(w, req)
	return true
}

// hold reports whether release came before the client left.
func hold(req *http.Request, release <-chan struct{}) bool {
	// The server notices that a client has left only once the body is read.
	body, _ := io.ReadAll(io.LimitReader(req.Body, maxRequest+1))
	req.Body = io.NopCloser(bytes.NewReader(body))
	select {
	case <-release:
		return true
	case <-req.Context().Done():
		return false
	}
}

type hang struct{}

func (hang) ServeHTTP(_ http.ResponseWriter, req *http.Request) { hold(req, nil) }

// Hang gives no answer until the client gives up, or the rule is stopped.
func Hang() http.Handler { return hang{} }

// Disconnect closes the connection without an answer.
func Disconnect() http.Handler {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
}

// Error answers with an error in the registry's own JSON.
func Error(status, code int, message string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		respond(w, status, map[string]any{"error_code": code, "message": message})
	})
}

// Unavailable answers 503, which is an outage.
func Unavailable() http.Handler { return Error(http.StatusServiceUnavailable, 503, "Unavailable") }

// Throttled answers 429, which is an outage.
func Throttled() http.Handler { return Error(http.StatusTooManyRequests, 429, "Too many requests") }

// Unauthorized answers 401, which is fatal.
func Unauthorized() http.Handler { return Error(http.StatusUnauthorized, 401, "Unauthorized") }

// Incompatible answers 409, as to a schema that breaks its subject's compatibility level.
func Incompatible() http.Handler { return Error(http.StatusConflict, 409, "Incompatible schema") }

func respond(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // Only a client that has left makes this fail.
}
