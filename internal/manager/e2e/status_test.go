//go:build integration

package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/statuspage"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/topology"
)

// fleet is an app of 50 streams with 100 partitions each, behind a proxy. feed-37 fails at a bad record, and feed-44 dead-letters.
type fleet struct {
	kafka *kafkatest.Cluster
	url   string
	// proxy, if set, answers in place of the status page.
	proxy atomic.Pointer[http.HandlerFunc]
}

func startFleet(t *testing.T) *fleet {
	f, b := &fleet{kafka: kafkatest.Embedded(t)}, topology.New()
	for i := range 50 {
		topology.Source(b, f.kafka.Topic(fmt.Sprint("feed-", i), 100), serde.Bytes(), serde.String()).
			Foreach("check", func(context.Context, topology.Record[[]byte, string]) error {
				return errors.New("the price is missing")
			})
	}
	app := mt.Must(processor.New(mt.Must(b.Build())(t), processor.Config{
		AppID: "fleet", Brokers: f.kafka.Brokers, Logger: slog.New(slog.DiscardHandler), LogErrorText: true,
		Streams: map[string]processor.StreamConfig{"feed-44": {Policy: handlers.Policy{Inner: handlers.DeadLetter(), DeadLetters: deadletter.Topic(deadletter.TopicConfig{})}}},
	}))(t)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = app.Run(ctx) }) // It returns the failure that the test brings about.
	t.Cleanup(func() { stop(); running.Wait() })
	page := mt.Must(statuspage.New(ctx, app, statuspage.Config{OperatorToken: operatorToken, ManagerURL: "https://dlq.example"}))(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if proxy := f.proxy.Load(); proxy != nil {
			(*proxy)(w, r)
		} else {
			page.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

func (f *fleet) send(topic string, partition int32, messageType string) {
	f.kafka.Write(record.Record{Topic: topic, Partition: partition, Value: []byte("v"), Headers: record.NewHeaders(record.Text("message-type", messageType))})
}

func TestTheFirstScreenOfALargeAppNamesItsTrouble(t *testing.T) {
	f := startFleet(t)
	b := openBrowser(t, f.url)
	b.do(chromedp.Navigate(f.url))
	b.see("#verdict", "All 50 streams are running")

	const longType = "com.example.fulfilment.warehouse.events.v2.ShipmentLine"
	for _, end := range []string{"Added", "Removed", "Packed", "Lost"} {
		f.send("feed-44", 9, longType+end)
	}
	f.send("feed-37", 83, "PriceChanged")
	b.see("#verdict", "2 of 50 streams need attention")
	b.see(".trouble[data-stream=feed-44]", "4 records")
	equal(t, "the title", "feed-37 failed: feed-37[83], PriceChanged · fleet", b.eval("document.title"))
	equal(t, "the first tabs", "All streams,feed-37 failed,feed-44 dead-lettering,feed-0", b.eval(`[...document.querySelectorAll("#tabs a")].slice(0, 4).map(a => a.textContent)`))
	for _, part := range []string{"feed-37: failed", " UTC (", "feed-37[83]", "PriceChanged", "Fix the cause"} {
		b.see(".trouble", part)
	}
	b.onEachScreen(func(s screen) {
		equal(t, "both troubles are on the first screen of a "+s.name, "true,true",
			b.eval(`[...document.querySelectorAll(".trouble")].map(e => e.getBoundingClientRect().bottom < innerHeight)`))
		equal(t, "a healthy stream is one line on a "+s.name, "true", b.eval(`document.querySelector("#line-0").offsetHeight < 40`))
		equal(t, "legends that are cut short on a "+s.name, "5 0", b.eval(`(all => all.length + " " + all.filter(e => e.scrollWidth > e.clientWidth).length)([...document.querySelectorAll("#chart-2 .legend > span")])`))
	})
	b.shoot("fleet")

	readingIsNotDisturbed(t, f, b)
	staleIsNotLive(t, f, b)
}

func readingIsNotDisturbed(t *testing.T, f *fleet, b *browser) {
	b.eval(`document.querySelector("#tabs").scrollLeft = 300, document.querySelector("#line-3 a").focus(), getSelection().selectAllChildren(document.querySelector("#line-5 a"))`)
	b.eval(`(over => { over.scrollIntoView(); const box = over.getBoundingClientRect(); window.plot = over;
		over.dispatchEvent(new MouseEvent("mousemove", {clientX: box.left + 20, clientY: box.top + 9})); })(document.querySelector("#plot-2 .u-over"))`)
	b.until("the chart has a tip", `!document.querySelector("#plot-2 .tip").hidden`)
	f.send("feed-44", 9, "com.example.fulfilment.warehouse.events.v2.ShipmentLineLost")
	b.see(".trouble[data-stream=feed-44]", "5 records")
	equal(t, "the swipe, the focus, the selection and the tip", "300,feed-3,feed-5,true", b.eval(`[document.querySelector("#tabs").scrollLeft,
		document.activeElement.textContent, getSelection(), window.plot.isConnected && !window.plot.querySelector(".tip").hidden]`))
}

func staleIsNotLive(t *testing.T, f *fleet, b *browser) {
	for says, proxy := range map[string]http.HandlerFunc{
		"Another page came": func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<h1>Sign in</h1>") },
		"not answered yet":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		f.proxy.Store(&proxy)
		b.until("the notice says "+says, fmt.Sprintf(`(notice => !notice.hidden && notice.textContent.includes(%q))(document.querySelector("#offline"))`, says))
		b.see("#offline", "how things were at 20")
		equal(t, "the title and the figures", "Out of date,grayscale(1),50", b.eval(`[document.title.slice(0, 11),
			getComputedStyle(document.querySelector("#live")).filter, document.querySelectorAll(".folded").length]`))
		b.eval("scrollTo(0, 0)")
		b.shoot("fleet-stale")
		f.proxy.Store(nil)
		b.until("the page recovers", `document.querySelector("#offline").hidden && !document.title.startsWith("Out of date")`)
	}
	b.do(chromedp.Navigate("about:blank"))
}
