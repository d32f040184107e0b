package registrytest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/serde/registry"
)

func call(t *testing.T, s *Server, method, path, body string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, s.URL()+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	text, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func withFields(fields ...string) string {
	text, _ := json.Marshal(map[string]string{"schema": `{"type":"record","name":"R","fields":[` + strings.Join(fields, ",") + `]}`})
	return string(text)
}

func TestCompatibilityLevels(t *testing.T) {
	const a, b, optionalB = `{"name":"a","type":"int"}`, `{"name":"b","type":"int"}`, `{"name":"b","type":"int","default":0}`
	for _, c := range []struct {
		level    string
		versions []string
		want     int
	}{
		{"", []string{withFields(a), withFields(a, optionalB)}, 200},
		{"", []string{withFields(a), withFields(a, b)}, 409},
		{"", []string{withFields(a, b), withFields(a), withFields(a, b)}, 200}, // It is version 1 again.
		{"", []string{withFields(a), `{"schemaType":"JSON","schema":"{}"}`}, 409},
		{"", []string{withFields(a), withFields(a, optionalB), withFields(a, b)}, 200},
		{"BACKWARD_TRANSITIVE", []string{withFields(a), withFields(a, optionalB), withFields(a, b)}, 409},
		{"FORWARD", []string{withFields(a), withFields(a, b)}, 200},
		{"FORWARD", []string{withFields(a, b), withFields(a)}, 409},
		{"FULL", []string{withFields(a, b), withFields(a)}, 409},
		{"FULL", []string{withFields(a), withFields(a, b)}, 409},
		{"NONE", []string{withFields(a), withFields(b)}, 200},
		{"", []string{withFields(`{"name":"a","type":"nothing"}`)}, 422},
		{"", []string{`{"schema":"\"X\"","references":[{"name":"X","subject":"x","version":1}]}`}, 422},
		{"", []string{withFields(strings.Repeat(" ", maxRequest))}, 422},
	} {
		s, _ := New(t)
		if c.level != "" {
			call(t, s, "PUT", "/config/s", fmt.Sprintf(`{"compatibility":%q}`, c.level))
		}
		var status int
		var answer, tried string
		for _, version := range c.versions {
			_, tried = call(t, s, "POST", "/compatibility/subjects/s/versions", version)
			status, answer = call(t, s, "POST", "/subjects/s/versions", version)
		}
		if status != c.want || (status == 409 && !strings.Contains(tried, `"is_compatible":false`)) {
			t.Errorf("%s %.200v: got %d %s after %s, want %d", c.level, c.versions, status, answer, tried, c.want)
		}
	}
}

func TestScriptsMatchWholeSegmentsInOrder(t *testing.T) {
	s, _ := New(t)
	s.Script(Script{Method: "POST", Answer: Unauthorized()})
	s.Script(Script{Path: "/schemas/ids/1", Answer: Unavailable(), Times: 2})
	throttled := s.Script(Script{Path: "/schemas/", Answer: Throttled()})
	all := s.Script(Script{})
	var got []int
	for i, id := range []string{"1", "10", "1", "1", "1"} {
		if i == 4 {
			throttled.Stop()
			throttled.Stop()
		}
		status, _ := call(t, s, "GET", "/schemas/ids/"+id, "")
		got = append(got, status)
	}
	schema, _ := registry.Parse(registry.Avro, `"int"`)
	if _, err := s.Register("s", schema); err != nil {
		t.Error(err)
	}
	if !slices.Equal(got, []int{503, 429, 503, 429, 404}) || throttled.Hits() != 2 || all.Hits() != 5 {
		t.Errorf("got %v, with %d and %d hits", got, throttled.Hits(), all.Hits())
	}
}

func TestTheAddressIsKeptAndMustBeLoopback(t *testing.T) {
	s, _ := New(t)
	taken := strings.TrimPrefix(s.URL(), "http://")
	if _, err := Start(Config{Addr: taken}); err == nil || !strings.Contains(err.Error(), taken) {
		t.Errorf("on a port in use: %v", err)
	}
	for addr, want := range map[string]string{
		":1": "127.0.0.1:1", "localhost:1": "127.0.0.1:1", "[::1]:1": "[::1]:1", "0.0.0.0:1": "", "name:1": "", "8081": "",
	} {
		if got, err := loopback(addr); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v", addr, got, err)
		}
	}
}
