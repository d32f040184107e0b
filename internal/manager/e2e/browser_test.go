//go:build integration

package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/record"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the pages")

type screen struct {
	name          string
	width, height int64
}

var laptop, phone = screen{"laptop", 1366, 768}, screen{"phone", 390, 720}

type browser struct {
	t   *testing.T
	ctx context.Context
}

// openBrowser fails the test at any script error, breach of the content security policy, or request to another site.
func openBrowser(t *testing.T, site string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(mt.Must(exec.LookPath("chromium"))(t)), chromedp.WSURLReadTimeout(kafkatest.Patience))
	for _, name := range strings.Fields("disable-gpu disable-quic disable-background-networking disable-component-update disable-sync") {
		options = append(options, chromedp.Flag(name, true))
	}
	limited, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	allocator, release := chromedp.NewExecAllocator(limited, options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(func() { closeTab(); release(); cancel() })
	mt.Check(t, chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("a script failed: %v", e.ExceptionDetails)
		case *log.EventEntryAdded:
			if e.Entry.Source == "security" {
				t.Errorf("the browser says: %s", e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(e.Request.URL, site+"/") && !strings.HasPrefix(e.Request.URL, "data:") {
				t.Errorf("a request went to %s", e.Request.URL)
			}
		}
	}))
	b := &browser{t, ctx}
	b.do(chromedp.EmulateViewport(laptop.width, laptop.height))
	b.scheme("dark")
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	mt.Check(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *browser) scheme(name string) {
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}}
	mt.Must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}))(b.t)
}

func (b *browser) eval(script string) string {
	b.t.Helper()
	return mt.Must(chromedp.Run(b.ctx, chromedp.Evaluate[string]("String(("+script+"))")))(b.t)
}

// follow clicks something that leads to another page. It finds and clicks in one step, since pages refresh themselves.
func (b *browser) follow(selector string) {
	b.t.Helper()
	const click = `{ const e = document.querySelector(%q); if (!e?.checkVisibility() || e.disabled) throw "cannot click"; e.click(); }`
	mt.Must(chromedp.RunResponse(b.ctx, chromedp.Evaluate[chromedp.Void](fmt.Sprintf(click, selector))))(b.t)
}

func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS(selector), text))
}

// see waits until an element has the text. It then checks that no letter's markup has become part of the page.
func (b *browser) see(selector, text string) {
	b.t.Helper()
	kafkatest.Eventually(b.t, selector+" shows "+text, func() bool {
		return strings.Contains(b.eval(fmt.Sprintf("document.querySelector(%q)?.textContent", selector)), text)
	})
	equal(b.t, "markup on "+b.eval("location.pathname"), "0,", b.eval(`[document.querySelectorAll("main img, main script, .planted").length, window.planted]`))
}

// onEachScreen runs check on a phone, and then on a laptop.
func (b *browser) onEachScreen(check func(screen)) {
	for _, s := range []screen{phone, laptop} {
		b.do(chromedp.EmulateViewport(s.width, s.height))
		b.until("the page fits a "+s.name, fmt.Sprintf("innerWidth == %d && document.documentElement.scrollWidth <= innerWidth", s.width))
		check(s)
	}
}

// shoot checks that no button is cut off on either screen. If asked to, it keeps pictures of both, light and dark.
func (b *browser) shoot(name string) {
	b.t.Helper()
	b.onEachScreen(func(s screen) {
		equal(b.t, "buttons of "+name+" that are cut off on a "+s.name, "", b.eval(`[...document.querySelectorAll("main button, main .button")]
			.filter(e => e.checkVisibility() && e.getBoundingClientRect().right > (e.closest(".card") ?? document.body).getBoundingClientRect().right).map(e => e.textContent)`))
		for _, scheme := range []string{"light", "dark"} {
			if *screenshots != "" {
				b.scheme(scheme)
				picture := mt.Must(chromedp.Run(b.ctx, chromedp.CaptureScreenshot()))(b.t)
				mt.Check(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+s.name+"-"+scheme+".png"), picture, 0o600))
			}
		}
	})
}

func TestAnOperatorClearsLettersInABrowser(t *testing.T) {
	t.Parallel()
	c, kafka := shop(t, withTokens, badNight()...)
	kafka.Topic("billing.redrive", 1)
	b := openBrowser(t, c.url)
	b.do(chromedp.Navigate(c.url))
	b.fill("[name=token]", operatorToken)
	b.follow("main button")
	b.see("main", "2,046 letters to deal with, from 5 causes")
	equal(t, "charts", "1", b.eval(`document.querySelectorAll(".chart canvas").length`))
	b.shoot("causes")

	b.follow(`#causes tr:first-child a[href*=resend]`)
	b.see("#verdict", "Resend 1,240 letters?")
	b.see("#targets", "billing.redrive")
	b.shoot("review")
	b.fill("[name=reason]", "The payment gateway is back")
	b.do(chromedp.SetValue(chromedp.CSS("[name=rate]"), "1000"))
	b.follow("#confirm")
	b.see("#state", "done")
	b.see("#progress", "1,240 of 1,240")
	b.shoot("job")
	equal(t, "resends", 1240, len(kafka.Read("billing.redrive")))

	b.follow(`nav a[href="/letters"]`)
	b.fill("[name=q]", "allows 1048588")
	b.follow("button.primary")
	equal(t, "the address to share", "?q=allows+1048588", b.eval("location.search"))
	b.see("#count", "17 letters")
	b.do(chromedp.Click(chromedp.CSS("#letters tr:nth-child(1) [name=id]")), chromedp.Click(chromedp.CSS("#letters tr:nth-child(3) [name=id]")))
	b.see("#selection", "2 selected")
	b.shoot("letters")
	b.follow("#selection [value=dismiss]")
	b.fill("[name=reason]", "Load test")
	b.follow("#confirm")
	c.await("state=dismissed", 2)

	b.do(chromedp.Navigate(c.url + "/letters?error_type=too_large"))
	b.fill("footer [name=name]", "oversized")
	b.follow("footer button")
	b.do(chromedp.Click(chromedp.CSS("#new-rule summary")), chromedp.SetValue(chromedp.CSS("[name=action]"), "dismiss"), chromedp.SetValue(chromedp.CSS("[name=delay]"), "0s"))
	b.fill("[name=name]", "drop-oversized")
	b.follow("#new-rule button")
	b.see("#at-once", "15 letters")
	b.shoot("rule")
	b.follow("#confirm")
	c.await("state=dismissed", 17)
	b.follow("button.pause")
	b.see("#rules", "paused")
	b.shoot("rules")
	b.do(chromedp.Navigate(c.url + "/audit"))
	b.see("#audit", "drop-oversized (dismiss new letters that match oversized")
	b.shoot("audit")
	b.do(chromedp.Navigate(c.url + "/jobs"))
	b.shoot("jobs")
	b.do(chromedp.Navigate(c.url + "/letters/1"))
	b.see("#history", "The payment gateway is back")
	b.see("#fate", "has not failed again")
	b.shoot("letter")

	b.follow(".bar button")
	b.fill("[name=token]", viewerToken)
	b.follow("main button")
	b.see("#causes", "DataException")
	equal(t, "a viewer's buttons", "0", b.eval(`document.querySelectorAll("main .button").length`))
}

func TestMarkupInALetterStaysText(t *testing.T) {
	t.Parallel()
	const markup = `</textarea></pre><img src=x onerror=window.planted=1><script>window.planted=1</script><b class=planted>"'`
	source := record.Record{
		Topic: markup, Key: []byte(markup), Value: fmt.Appendf(nil, `{"note":%q}`, markup),
		Headers: record.NewHeaders(record.Text("message-type", markup), record.Text(markup+":", "\xff\n"), record.Header{Key: "none"}, record.Text("word", "null")),
	}
	c, kafka := shop(t, "", mt.Streams(source, markup))
	b := openBrowser(t, c.url)
	b.do(chromedp.Navigate(c.url))
	kafkatest.Eventually(t, "the chart's tip names the cause", func() bool {
		return strings.Contains(b.eval(`[...document.querySelectorAll(".u-over")].map((over) => {
			const box = over.getBoundingClientRect();
			return [0.94, 0.98].map((x) => {
				over.dispatchEvent(new MouseEvent("mousemove", {clientX: box.left + x * box.width, clientY: box.top + 9}));
				return over.textContent;
			});
		})`), "<img src=x")
	})
	b.see("#causes", "<img src=x")
	b.follow("#causes .cause a")
	b.see("#letters", markup)
	b.follow("#letters .cause a")
	for _, part := range []string{"#error", "#key", "#value", ".facts"} {
		b.see(part, markup[:len(markup)-2])
	}

	b.follow(`a[href$="/edit"]`)
	b.see("#key", markup)
	b.shoot("edit")
	b.do(chromedp.SetValue(chromedp.CSS("#value"), "\n"+markup+"\nfixed"))
	b.fill("[name=reason]", markup)
	b.follow("#save")
	b.see("#edited", markup+"\nfixed")
	b.see("#history", markup)
	b.follow(`a[href*="action=resend"]`)
	b.fill("[name=to]", "retry")
	equal(t, "confirming what was not previewed", "true", b.eval(`document.querySelector("#confirm").disabled`))
	b.follow("#again")
	b.fill("[name=reason]", markup)
	b.follow("#confirm")
	b.see("#state", "done")
	for _, page := range []string{"/jobs", "/audit"} {
		b.do(chromedp.Navigate(c.url + page))
		b.see("table", markup)
	}
	source.Value = []byte("\n" + markup + "\nfixed")
	equal(t, "the resend", content(source), content(kafka.Read("retry")[0]))
}
