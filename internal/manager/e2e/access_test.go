package e2e

import (
	"net/http"
	"strings"
	"testing"
)

func TestASessionEndsForEveryCopyOfItsCookie(t *testing.T) {
	t.Parallel()
	c, _ := shop(t, withTokens, timeouts(1)...)
	c.token = ""
	contains(t, c.expect(http.StatusOK, http.MethodGet, "/login?next=/jobs", "").body, `name="next" value="/jobs"`)
	signIn := func(next, want string) string {
		answer := c.expect(http.StatusSeeOther, http.MethodPost, "/login", "token="+operatorToken+"&next="+next)
		equal(t, "the page after signing in", want, answer.header.Get("Location"))
		cookie, _, _ := strings.Cut(answer.header.Get("Set-Cookie"), ";")
		return cookie
	}
	first, second := signIn("/jobs", "/jobs"), signIn("/login", "/")
	c.expect(http.StatusOK, http.MethodGet, "/jobs", "", "Cookie", first)
	c.expect(http.StatusSeeOther, http.MethodPost, "/logout", "", "Cookie", first)
	c.expect(http.StatusUnauthorized, http.MethodGet, "/api/v1/letters", "", "Cookie", first)
	c.expect(http.StatusOK, http.MethodGet, "/jobs", "", "Cookie", second)
	refused := c.expect(http.StatusUnauthorized, http.MethodPost, "/letters/1/edit", "", "Cookie", first, "Referer", c.url+"/letters/1/edit")
	contains(t, refused.body, `name="next" value="/letters/1/edit"`)
}

func TestASecondConsoleOnOneDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, kafka := shop(t, "data: "+dir, timeouts(1)...)
	status, _, said := run(t, nil, "", "console", "--brokers", kafka.Brokers[0], "--dlq", "dlq", "--data", dir, "--listen", "127.0.0.1:0")
	equal(t, "the exit status", 1, status)
	contains(t, said, "another manager is using "+dir)
	first.stop()
	serve(t, kafka, "workflows: {name: shop, topics: dlq}\ndata: "+dir).await("", 1)
}
