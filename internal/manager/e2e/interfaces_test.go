package e2e

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager/api"
	"github.com/spillway-streams/spillway/internal/manager/guard"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/record"
)

// shop serves the workflow shop, which resends to the topic retry, once it has read the letters.
func shop(t *testing.T, settings string, letters ...record.Record) (*console, *kafkatest.Cluster) {
	kafka := kafkatest.Embedded(t)
	kafka.Topic("retry", 1)
	kafka.Write(into(kafka.Topic("dlq", 1), letters...)...)
	c := serve(t, kafka, "workflows: {name: shop, topics: dlq, resend: {to: retry}}\n"+settings)
	c.await("", len(letters))
	return c, kafka
}

func timeouts(n int) (letters []record.Record) {
	for i := range n {
		letters = append(letters, mt.Streams(mt.Order(i, fmt.Sprint("k", i)), fmt.Sprintf("timeout after %dms", i)))
	}
	return letters
}

const withTokens = `
auth:
	hosts: dlq.example
	tokens:
		- name: oncall
			role: operator
			token: ${OPERATOR}
		- name: auditor
			role: viewer
			token: ${VIEWER}
`

func TestAPI(t *testing.T) {
	t.Parallel()
	c, _ := shop(t, "", timeouts(5)...)
	type page struct {
		Letters []map[string]any
		Next    string `json:"next_cursor"`
	}
	first := get[page](c, "/letters?limit=3")
	second := get[page](c, "/letters?limit=3&cursor="+first.Next)
	equal(t, "pages", []any{3, 2, ""}, []any{len(first.Letters), len(second.Letters), second.Next})
	oldest := second.Letters[1]
	equal(t, "a letter", []any{"1", "new", map[string]any{"topic": "orders", "partition": 0.0, "offset": 0.0}}, []any{oldest["id"], oldest["state"], oldest["origin"]})
	contains(t, c.expect(http.StatusOK, "GET", "/api/v1/letters?topic=none", "").body, `{"letters":[]}`)
	contains(t, c.expect(http.StatusOK, "GET", "/api/v1/openapi.json", "").body, `"/api/v1/jobs/dry-run"`, `"name":"message_type"`)

	for _, step := range []struct {
		status                   int
		method, path, body, want string
	}{
		{422, "GET", "/letters?sate=new", "", "unknown query parameter"},
		{422, "GET", "/letters?state=old", "", "there is no state"},
		{422, "GET", "/letters?limit=501", "", "500"},
		{422, "GET", "/letters?q=100%", "", "cannot be read"},
		{422, "GET", "/export?since=soon", "", "since"},
		{200, "GET", "/timeline?span=1h", "", `"steps":60`},
		{404, "GET", "/letters/99", "", "no letter 99"},
		{404, "POST", "/letters/99/dismiss", `{"reason":"x"}`, "no letter 99"},
		{422, "POST", "/jobs", `{"action":"dismiss","reason":"x","filter":{"id":[]}}`, "the filter is empty"},
		{422, "POST", "/jobs", `{"action":"dismiss","reason":"x","filter":{"topic":["orders"],"eror":"x"}}`, "unexpected property"},
		{422, "POST", "/jobs", `{"action":"dismiss","all":true}`, "give a reason"},
		{422, "POST", "/jobs", `{"action":"resend","all":true,"reason":"x","rate":-1}`, "rate"},
		{422, "PUT", "/letters/1/edit", `{"value":{},"reason":"x"}`, "exactly one"},
		{204, "PUT", "/letters/1/edit", `{"value":{"base64":"/w=="},"key":{"null":true},"headers":[{"key":"h","value":null}],"reason":"x"}`, ""},
		{200, "GET", "/letters/1", "", `"edit":{"key":null,"value":"/w==","headers":[{"key":"h","value":null}]}`},
		{204, "DELETE", "/letters/1/edit", "", ""},
		{409, "DELETE", "/letters/1/edit", "", "has no edit"},
		{204, "PUT", "/filters/third", `{"offset":["2"]}`, ""},
		{422, "PUT", "/rules/drop", `{"filter":"third","action":"dismiss","delay":"5"}`, "with its unit"},
		{204, "PUT", "/rules/drop", `{"filter":"third","action":"dismiss"}`, ""},
		{409, "DELETE", "/filters/third", "", "the rule drop uses"},
		{202, "POST", "/letters/2/mark_handled", `{"reason":"refunded by hand"}`, `"total":1`},
	} {
		contains(t, c.expect(step.status, step.method, "/api/v1"+step.path, step.body).body, step.want)
	}
	c.await("state=handled_elsewhere", 1)
	history := c.detail(c.await("state=dismissed&offset=2", 1)[0].ID).History
	equal(t, "who dismissed it", "rule drop", history[len(history)-1].Actor)
	newer := get[api.JobList](c, "/jobs?limit=1")
	older := get[api.JobList](c, "/jobs?limit=1&cursor="+newer.Next)
	equal(t, "jobs", []any{int64(2), int64(1), ""}, []any{newer.Jobs[0].ID, older.Jobs[0].ID, older.Next})

	for _, path := range strings.Fields("/ /?state=dismissed&span=1h /letters /letters/count /letters/3 /letters/1/edit /review?action=reopen /jobs /jobs/1 /rules /sources /audit") {
		contains(t, c.expect(http.StatusOK, "GET", path, "").header.Get("Content-Security-Policy"), "default-src 'none'")
	}
	contains(t, c.expect(422, "GET", "/review?action=dismiss&selection=1", "").body, "No letter is selected")
	contains(t, c.expect(422, "GET", "/letters?since=soon", "").body, "Since is")
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	c, kafka := shop(t, "filters: {first: {offset: [0, 1]}}", timeouts(620)...)
	equal(t, "lines", 51, strings.Count(c.dlq("list"), "\n"))
	equal(t, "all letters", 620, len(decode[store.Page](t, c.dlq("list", "--limit", "0", "--json")).Letters))
	contains(t, c.dlq("list", "-q", `"n":17}`), "orders[0]@17", "timeout after 17ms")
	contains(t, c.dlq("groups"), "620", "timeout after #")

	for want, args := range map[string][]string{
		"say --all":                 {"dismiss", "-m", "x", "-y"},
		"give a --reason":           {"dismiss", "--all", "-y"},
		"add --yes":                 {"dismiss", "--all", "-m", "x"},
		"after --error is empty":    {"dismiss", "--topic", "orders", "--error", "", "-m", "x", "-y"},
		"--saved is empty":          {"dismiss", "--topic", "orders", "--saved=", "-m", "x", "-y"},
		"no saved filter":           {"dismiss", "--saved", "typo", "-m", "x", "-y"},
		"no letter matches":         {"resend", "--topic", "none", "-m", "x", "-y"},
		"typo does not exist":       {"resend", "1", "--to", "typo", "-m", "x", "-y"},
		"there is no letter 999":    {"show", "999"},
		"unknown flag --fingerprnt": {"list", "--fingerprnt", "x"},
	} {
		if status, _, stderr := c.try("", args...); status == 0 || !strings.Contains(stderr, want) {
			t.Errorf("%q: status %d: %s", args, status, stderr)
		}
	}
	status, _, _ := c.try("n\n", "dismiss", "--all", "-m", "x")
	equal(t, "after the refusals", []int{1, 620}, []int{status, c.count("state=new")})

	status, stdout, stderr := c.try("y\n", "resend", "--saved", "first", "-m", "fixed")
	contains(t, stderr+stdout, "2 letters to resend", "2 to retry", "Go ahead?", "\r\x1b[K[##############################] 2/2", "2 of 2 resent")
	equal(t, "sent", []int{0, 2}, []int{status, len(kafka.Read("retry"))})
	contains(t, c.dlq("dismiss", "3", "4", "--handled", "-m", "by hand", "-y"), "2 of 2 handled elsewhere")
	contains(t, c.dlq("reopen", "3", "-m", "not after all", "-y"), "1 of 1 new")
	slow := decode[store.Job](t, c.dlq("resend", "--all", "--rate", "0.01", "-m", "slowly", "-y", "--detach", "--json"))
	c.dlq("cancel", fmt.Sprint(slow.ID))
	status, _, stderr = c.try("", "jobs", fmt.Sprint(slow.ID))
	contains(t, fmt.Sprint(status, " ", stderr), "1 [", "did not finish: cancelled")

	file := filepath.Join(t.TempDir(), "letters.jsonl")
	c.dlq("export", "-o", file)
	equal(t, "exported", 620, strings.Count(string(mt.Must(os.ReadFile(file))(t)), "\n"))
}

func TestContentStaysTextInTerminalsAndExports(t *testing.T) {
	t.Parallel()
	const hostile = "=1+1;@x \x1b[2J\x1b]0;title\a \u009b31m \u202e \r\x7f"
	source := record.Record{Topic: hostile, Key: []byte("=A1\u202e"), Value: []byte("-2 \u202e\r"), Headers: record.NewHeaders(record.Text(hostile, hostile))}
	c, _ := shop(t, "", mt.Streams(source, hostile))
	c.dlq("dismiss", "1", "-m", hostile, "-y")
	for _, command := range []string{"list", "groups", "show 1", "jobs", "reopen 1 --dry-run", "export", "export --as csv"} {
		for _, flag := range []string{"", " --json"} {
			out := c.dlq(strings.Fields(command + flag)...)
			if at := strings.IndexFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }); at >= 0 {
				t.Errorf("%s%s printed %q", command, flag, out[at:])
			}
		}
	}
	row := mt.Must(csv.NewReader(strings.NewReader(c.dlq("export", "--as", "csv"))).ReadAll())(t)[1]
	equal(t, "cells", []string{"'=1+1;'@x", "'=A1", "'-2"}, []string{row[11][:9], row[14][:4], row[15][:3]})
	exported := decode[triage.Complete](t, c.dlq("export"))
	equal(t, "the exported letter", []string{hostile, string(source.Value)}, []string{exported.ErrorMessage, string(exported.Original.Value)})
}

func TestRolesAndGuards(t *testing.T) {
	t.Parallel()
	c, _ := shop(t, withTokens, timeouts(1)...)
	const dismiss, body = "/api/v1/letters/1/dismiss", `{"reason":"x"}`
	for _, path := range []string{"/", "/letters/1", "/api/v1/letters", "/api/v1/export", "/metrics"} {
		if got := c.expect(http.StatusUnauthorized, "GET", path, "", "Authorization", "Bearer wrong"); strings.Contains(got.body, "timeout") {
			t.Errorf("%s shows a letter to a stranger", path)
		}
		c.expect(http.StatusOK, "GET", path, "", "Authorization", "Bearer "+viewerToken)
	}
	c.expect(http.StatusOK, "GET", "/healthz", "", "Authorization", "")
	c.expect(http.StatusForbidden, "POST", dismiss, body, "Authorization", "Bearer "+viewerToken)
	c.expect(http.StatusForbidden, "POST", "/jobs", "", "Authorization", "Bearer "+viewerToken)
	c.expect(http.StatusForbidden, "POST", dismiss, body, "Sec-Fetch-Site", "cross-site")
	c.expect(http.StatusForbidden, "POST", dismiss, body, "Origin", "https://other.example")
	c.expect(http.StatusMisdirectedRequest, "GET", "/api/v1/letters", "", "Host", "other.example")
	c.expect(http.StatusOK, "GET", "/api/v1/letters", "", "Host", "dlq.example:8780")
	c.expect(http.StatusRequestEntityTooLarge, "POST", dismiss, strings.Repeat(" ", guard.MaxBody+1), "Expect", "100-continue")
	equal(t, "still new", 1, c.count("state=new"))

	for next, want := range map[string]string{"/letters/1": "/letters/1", "//other.example": "/", "/%5Cother.example": "/", "/%09/other.example": "/"} {
		equal(t, "where signing in leads", want, c.expect(http.StatusSeeOther, "POST", "/login", "token="+viewerToken+"&next="+next).header.Get("Location"))
	}
	c.expect(http.StatusAccepted, "POST", dismiss, body, guard.UserHeader, "someone else")
	equal(t, "the actor", "oncall", get[store.Job](c, "/jobs/1").Actor)
}

func TestConsoleSaysWhatIsWrongBeforeItStarts(t *testing.T) {
	t.Parallel()
	sound := []string{"console", "--check", "--brokers", "127.0.0.1:1", "--dlq", "a"}
	badTable := writeConfig(t, "workflows:\n\t- name: lake\n\t\ttable:\n\t\t\tname: a.b\n\t\t\tcatalog: {type: rest}\n")
	for want, args := range map[string][]string{
		"refusing to listen on :8780": append(sound[:6:6], "--listen", ":8780"),
		"is no topic name":            append(sound[:6:6], "--dlq", "a b"),
		"there is nothing to read":    sound[:4],
		"no Kafka brokers":            {"console", "--check", "--dlq", "a"},
		"spillway.yaml:5: ":           {"console", "--check", "--config", badTable},
	} {
		if status, _, stderr := run(t, nil, "", args...); status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%q: status %d: %s", args, status, stderr)
		}
	}
	_, stdout, stderr := run(t, map[string]string{"SPILLWAY_VIEWER_TOKEN": viewerToken}, "", append(sound, "--listen", ":8780")...)
	contains(t, stdout+stderr, "The settings are sound")
}
