//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager/api"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

// operator is a browser that is signed in at one replica.
type operator struct {
	*browser
	*console
}

func (o operator) open(path string) { o.do(chromedp.Navigate(o.url + path)) }

func (o operator) set(selector, value string) {
	o.eval(fmt.Sprintf("document.querySelector(%q).value = %q", selector, value))
}

func (o operator) value(selector string) string {
	return o.eval(fmt.Sprintf("document.querySelector(%q).value", selector))
}

// choose picks from a menu that sends its form.
func (o operator) choose(selector, value string) {
	script := fmt.Sprintf(`{ const menu = document.querySelector(%q); menu.value = %q; menu.dispatchEvent(new Event("change", {bubbles: true})); }`, selector, value)
	mt.Must(chromedp.RunResponse(o.ctx, chromedp.Evaluate[chromedp.Void](script)))(o.browser.t)
}

// goBack waits for what the earlier page shows, since a page from the browser's cache is not loaded again.
func (o operator) goBack(selector, text string) {
	o.eval("setTimeout(() => history.back())")
	shown := chromedp.Evaluate[bool](fmt.Sprintf(`document.readyState == "complete" && document.querySelector(%q).textContent.includes(%q)`, selector, text))
	kafkatest.Eventually(o.browser.t, "the earlier page is back", func() bool {
		back, err := chromedp.Run(o.ctx, shown)
		return back && err == nil
	})
}

func (o operator) confirm(reason string) {
	o.set("[name=reason]", reason)
	o.follow("#confirm")
}

// Two operators, each with a browser and a replica of their own, work on one PostgreSQL database.
func TestTwoOperatorsRaceOnTwoReplicas(t *testing.T) {
	t.Parallel()
	kafka := kafkatest.Embedded(t)
	kafka.Topic("retry", 1)
	kafka.Topic("other", 1)
	letters := timeouts(40)
	letters[0].Value = []byte("{\r\n  \"n\": 0\r\n}")
	kafka.Write(into(kafka.Topic("dlq", 1), letters...)...)
	settings := "database: " + mt.Postgres(t)(t) + "\nworkflows: {name: shop, topics: dlq, resend: {to: retry}}" + withTokens
	signIn := func() operator {
		c := serve(t, kafka, settings)
		c.await("", len(letters))
		o := operator{openBrowser(t, c.url), c}
		o.open("/login")
		o.fill("[name=token]", operatorToken)
		o.follow("main button")
		o.see("main", "40 letters to deal with")
		return o
	}
	ann, bob := signIn(), signIn()

	editsConflict(t, ann, bob, kafka)
	whatIsShownIsDone(t, ann, kafka)
	freedLettersAreNotDismissed(t, ann, bob)
	aPausedRuleStops(t, ann, bob, kafka)
	menusReplaceTheFilter(t, ann)
	aResendLeadsToItsFailure(t, ann, kafka)
}

func editsConflict(t *testing.T, ann, bob operator, kafka *kafkatest.Cluster) {
	ann.open("/letters/1/edit")
	bob.open("/letters/1/edit")
	equal(t, "JSON with CRLF", "{\n  \"n\": 0\n}", ann.value("#value"))
	ann.choose("[name=value_as]", "hex")
	equal(t, "as hex", "7b0d0a", ann.value("#value")[:6])
	ann.choose("[name=value_as]", "text")
	ann.set("#value", strings.Replace(ann.value("#value"), "0", `"ann"`, 1))
	ann.fill("[name=reason]", "mended")
	ann.follow("#save")
	ann.follow(`a[href*="action=resend"]`)

	bob.set("#value", "bob")
	bob.fill("[name=reason]", "mended otherwise")
	bob.follow("#save")
	bob.see("#problem", "has changed since you read it")
	bob.see("#theirs", `"ann"`)
	bob.shoot("edit-conflict")
	equal(t, "what was typed", "bob", bob.value("#value"))
	bob.follow("#save")

	ann.confirm("send mine")
	ann.see("#problem", "nothing was done")
	equal(t, "resends of an edit that was not shown", 0, len(kafka.Read("retry")))
	ann.follow("#confirm")
	ann.see("#state", "done")
	ann.open("/letters/1")
	ann.see("#history", "to retry[0]@0 (edit 2)")
	equal(t, "the first edit", "{\r\n  \"n\": \"ann\"\r\n}", string(get[struct{ Record struct{ Value []byte } }](ann.console, "/letters/1/edits/1").Record.Value))
	ann.open("/audit?kind=edit&q=otherwise")
	equal(t, "edits in the audit", "1", ann.eval(`document.querySelectorAll("#audit tbody tr").length`))
}

func whatIsShownIsDone(t *testing.T, ann operator, kafka *kafkatest.Cluster) {
	ann.open("/review?action=resend&id=2&id=3")
	ann.fill("[name=reason]", "kept")
	ann.set("[name=rate]", "77")
	ann.fill("[name=to]", "no topic")
	ann.follow("#again")
	ann.see("#problem", "is no topic name")
	ann.set("[name=to]", "")
	ann.follow("#again")
	ann.fill("[name=to]", "other")
	ann.follow("#again")
	ann.see("#targets", "other")
	equal(t, "reason and rate", "kept 77", ann.value("[name=reason]")+" "+ann.value("[name=rate]"))
	ann.goBack("#targets", "retry")
	ann.until("the field and the dry run agree, or it cannot be confirmed", `document.querySelector("[name=to]").value == "" || document.querySelector("#confirm").disabled`)

	// Without scripts, the button stays on.
	ann.eval(`document.querySelector("[name=to]").value = "other", document.querySelector("#confirm").disabled = false`)
	ann.follow("#confirm")
	ann.see("#problem", "had changed since its dry run")
	ann.see("#targets", "other")

	// The first of two clicks is taken, and its answer never comes.
	ann.eval(`(form => { const body = new URLSearchParams(new FormData(form, form.querySelector("#confirm")));
		fetch("/jobs", {method: "POST", body}).then(() => { window.clicked = true; }); })(document.querySelector("main form"))`)
	ann.until("the first click is taken", "window.clicked")
	ann.follow("#confirm")
	ann.see("#state", "done")
	equal(t, "jobs, and resends to each topic", []int{2, 1, 2}, []int{len(get[api.JobList](ann.console, "/jobs").Jobs), len(kafka.Read("retry")), len(kafka.Read("other"))})
}

func freedLettersAreNotDismissed(t *testing.T, ann, bob operator) {
	bob.open("/review?action=resend&id=4&id=5&id=6&id=7")
	bob.set("[name=rate]", "0.01")
	bob.confirm("slowly")
	bob.see("#progress", "1 of 4")
	ann.open("/review?action=dismiss&id=5&id=6&id=7&id=8&id=9&id=10")
	ann.see("#confirm", "Dismiss 3 letters")
	bob.follow("#cancel button")
	bob.see("#state", "cancelled")
	bob.dlq("dismiss", "--handled", "10", "--yes", "--reason", "by hand")
	ann.confirm("noise")
	ann.see("#progress", "2 of 2")
	ann.see("#left-out", "1 letter left out")
	equal(t, "dismissed", 2, bob.count("state=dismissed"))
}

func aPausedRuleStops(t *testing.T, ann, bob operator, kafka *kafkatest.Cluster) {
	ann.expect(http.StatusNoContent, http.MethodPut, "/api/v1/filters/timeouts", `{"error":"timeout"}`)
	ann.open("/rules")
	ann.do(chromedp.Click(chromedp.CSS("#new-rule summary")))
	ann.fill("[name=name]", "again")
	ann.set("[name=delay]", "soon")
	ann.set("[name=rate]", "0.01")
	ann.follow("#new-rule button")
	ann.see("#problem", "Delay is")
	equal(t, "the form after a mistake", "again 0.01", ann.value("[name=name]")+" "+ann.value("[name=rate]"))
	ann.set("[name=delay]", "0s")
	ann.follow("#new-rule button")
	ann.see("#at-once", "30 letters")
	ann.see("#omissions", "Given back by an earlier job")
	ann.shoot("rule-omissions")
	sent := len(kafka.Read("retry"))
	ann.follow("#confirm")
	kafka.Await("retry", sent+1)

	bob.open("/rules")
	bob.follow("button.pause")
	ann.see("#rules", "paused")
	job := get[api.JobList](ann.console, "/jobs").Jobs[0]
	equal(t, "the rule's job", []any{store.Cancelled, 0, sent + 1}, []any{job.State, ann.count("state=scheduled"), len(kafka.Read("retry"))})
	ann.follow("a.resume")
	ann.see("#at-once", "29 letters")
}

func menusReplaceTheFilter(t *testing.T, ann operator) {
	ann.open("/")
	ann.follow("#causes .cause a")
	equal(t, "the menu of states", "new", ann.value("select[name=state]"))
	ann.choose("select[name=state]", "dismissed")
	ann.see("#count", "2 letters")
	ann.open("/letters?q=k2")
	ann.see("#count", "11 letters")
	ann.follow("#exact")
	ann.see("#count", "1 letter")
}

func aResendLeadsToItsFailure(t *testing.T, ann operator, kafka *kafkatest.Cluster) {
	ann.open("/letters/1")
	ann.see("#fate", "has not failed again")
	kafka.Write(into("dlq", mt.Streams(record.Record{Topic: "retry", Key: []byte("k0"), Value: []byte("bob")}, "still wrong"))...)
	ann.see("#next", "letter 41")
	ann.follow("#next")
	ann.see("#error", "still wrong")
	equal(t, "letters that failed again", 1, ann.count("state=failed_again"))
}
