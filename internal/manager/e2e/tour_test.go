//go:build integration

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/spillway-streams/spillway/internal/dev/tour"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/internal/manager/cli"
)

// startDemo runs "spillway demo". It returns what that printed, by name, and a function that interrupts it.
func startDemo(t *testing.T) (printed map[string]string, interrupt func()) {
	ctx, stop := context.WithCancel(t.Context())
	out, in := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		if err := new(tour.Demo).Run(ctx, &cli.Env{Out: in, Err: t.Output()}); err != nil {
			t.Error(err)
		}
		_ = in.Close()
	})
	interrupt = func() { stop(); running.Wait() }
	t.Cleanup(interrupt)
	printed = map[string]string{}
	for lines := bufio.NewScanner(out); lines.Scan() && lines.Text() != ""; {
		name, address, _ := strings.Cut(lines.Text(), "  ")
		printed[name] = strings.TrimSuffix(strings.TrimSpace(address), "/")
	}
	go func() { _, _ = io.Copy(io.Discard, out) }()
	if len(printed) == 0 {
		t.Fatal("the demo printed no address")
	}
	return printed, interrupt
}

func (b *browser) until(what, script string) {
	b.t.Helper()
	kafkatest.Eventually(b.t, what, func() bool { return b.eval(script) == "true" })
}

// press clicks in one step, since a refresh can replace a button between finding it and aiming at it.
func (b *browser) press(selector string) {
	b.t.Helper()
	b.until(selector+" is there to press", fmt.Sprintf("(button => (button?.click(), Boolean(button)))(document.querySelector(%q))", selector))
}

func TestAVisitorTakesTheTour(t *testing.T) {
	t.Parallel()
	printed, interrupt := startDemo(t)
	const orders, stock = "[data-stream=orders] ", "[data-stream=stock] "
	b := openBrowser(t, printed["Status page"])
	step := func(button, done string) {
		t.Helper()
		b.press(button)
		b.see("#done", done)
	}
	charted := func(title string) {
		t.Helper()
		b.until(title+" is charted", fmt.Sprintf(`document.querySelector("[aria-label='%s over time'] canvas") != null`, title))
	}
	letters := func() string { return b.eval(`document.querySelectorAll(".figure b")[3].textContent`) }
	b.do(chromedp.Navigate(printed["Start the tour at"]))
	b.see(orders+".busy[data-node=accept]", "orders.accepted")
	b.see(stock+".busy[data-node=reorder]", "stock.low")
	equal(t, "the whole topology is in view", "true", b.eval(`(box => box.scrollWidth <= box.clientWidth)(document.querySelector("#flow-0"))`))
	b.shoot("tour-start")

	step("#corrupt-order", "one order")
	b.see(orders+"[data-node=decode]", "1 failed")
	step("#francs", "five orders")
	charted("Parked records")
	b.see(".figures", "Dead-lettered6")
	b.see(orders+"[data-node=convert]", "15 failed")
	b.see("#recent", "there is no exchange rate for CHF")

	step("#start-outage", "now refuses")
	b.see(orders+".state", "waiting")
	b.see(orders+".trouble", "produce to orders.accepted")
	charted("Retry queue")
	b.see(stock+".state", "running")
	b.shoot("tour-outage")
	step("#end-outage", "takes writes again")
	b.see(orders+".state", "running")
	equal(t, "letters after the outage", "6", letters())

	step("#corrupt-stock", "one stock count")
	b.see(stock+".state", "failed")
	b.see(stock+".trouble", "deserialize value")
	b.until("stock is still", `document.querySelector("[data-stream=stock] :is(.busy, .failing)") == null`)
	b.see(orders+".busy[data-node=accept]", "orders.accepted")
	b.shoot("tour")
	step("#add-rate", "can now convert")
	equal(t, "the link to the manager", printed["Dead-letter manager"]+"/", b.eval(`document.querySelector("#letters").href`))

	b.scheme("light")
	b.follow(`.bar nav a[href="/"]`)
	b.see(stock+".state", "failed")
	charted("Outcomes")
	b.shoot("status-page")
	b.do(chromedp.EmulateViewport(420, 860))
	b.until("the page fits a phone", "document.documentElement.scrollWidth <= 420")
	b.shoot("status-phone")
	b.do(chromedp.EmulateViewport(1360, 860))

	b.eval(`window.confirm = question => (window.asked = question, true)`)
	b.eval(`document.querySelector("#token").value = "not-the-operator-token"`)
	b.press(stock + "[data-action=skip]")
	b.see("#result", "missing or wrong")
	b.eval(`document.querySelector("#token").value = ""`)
	b.fill("#token", printed["Operator token"])
	b.press(stock + "[data-action=restart]")
	b.see(stock+"[data-node=source]", "2 failed")
	b.see(stock+".state", "failed")
	b.press(stock + "[data-action=skip]")
	contains(t, b.eval("window.asked"), "Dead-letter offset")
	b.see(stock+".state", "running")
	b.see(".figures", "Dead-lettered7")

	m := openBrowser(t, printed["Dead-letter manager"])
	api := &console{t: t, url: printed["Dead-letter manager"]}
	api.await("state=new", 7)
	resend := func(cause, question string) {
		t.Helper()
		m.do(chromedp.Navigate(api.url))
		m.do(chromedp.Navigate(m.eval(fmt.Sprintf(
			`[...document.querySelectorAll("#causes tr")].find(row => %s.test(row.textContent)).querySelector("a[href*=resend]").href`, cause))))
		m.see("#verdict", question)
		m.see("#targets", "shop.orders.redrive")
		m.fill("[name=reason]", "The app is fixed")
		m.follow("#confirm")
		m.see("#state", "done")
	}
	m.do(chromedp.Navigate(api.url))
	m.see("main", "7 letters to deal with")
	m.shoot("tour-manager")
	resend("/no_exchange_rate/", "Resend 5 letters?")

	// The token is still there on the next page.
	b.follow(`.bar nav a[href*="stream=orders"]`)
	b.until("the resent orders are committed", `[...document.querySelectorAll(".partitions tbody tr")]
		.filter(row => row.textContent.includes("redrive")).reduce((sum, row) => sum + (Number(row.cells[1].textContent) || 0), 0) == 5`)
	equal(t, "the letters of orders", "6", letters())
	equal(t, "resent letters", 5, api.count("state=resent"))
	b.press("[data-action=pause]")
	b.see(".state", "paused")
	b.shoot("status-stream")
	b.press("[data-action=resume]")
	b.see(".state", "running")

	resend("/deserialize[^]*shop.orders/", "Resend ")
	api.await("state=failed_again", 1)

	interrupt()
	b.until("the page says that it is stale", `!document.querySelector("#offline").hidden`)
	b.do(chromedp.Navigate("about:blank"))
}
