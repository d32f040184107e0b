package tour

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"

	"github.com/spillway-streams/spillway/internal/manager/guard"
	"github.com/spillway-streams/spillway/internal/web"
)

//go:embed guide.html static
var files embed.FS

// guide is the tour's page: the visitor's buttons, above the live part of the status page.
type guide struct {
	shop *shop
	page *template.Template
	// Manager is the manager's URL, and Token the status page's operator token.
	Manager, Token string
}

// Outage reports whether the visitor has started one.
func (g *guide) Outage() bool { return g.shop.inOutage() }

// Fixed reports whether the visitor has added the missing rate.
func (g *guide) Fixed() bool { return g.shop.knowsFrancs.Load() }

// handler puts the guide beside the status page, whose relative links then work in both.
func (g *guide) handler(status, metrics http.Handler) (_ http.Handler, err error) {
	head := template.FuncMap{"head": func() template.HTML { return web.Head("/look/") }}
	if g.page, err = template.New("guide.html").Funcs(head).ParseFS(files, "guide.html"); err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/", status)
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /tour.css", web.Files(files, "static"))
	mux.HandleFunc("GET /tour", func(w http.ResponseWriter, _ *http.Request) { g.show(w, "") })
	mux.HandleFunc("POST /tour/{step}", g.take)
	// The page holds the token, so no other site may read it under a name of its own, or press its buttons.
	refuse := func(w http.ResponseWriter, _ *http.Request, status int, _ string) {
		http.Error(w, "the demo answers only its own pages, at 127.0.0.1 or localhost", status)
	}
	return web.Secure(guard.Config{}.Screen(mux, refuse)), nil
}

func (g *guide) take(w http.ResponseWriter, r *http.Request) {
	var done string
	var err error
	switch b := g.shop.batch(r.Context()); r.PathValue("step") {
	case "corrupt-order":
		done, err = "Sent one order that is cut short.", b.order("EUR").cutShort().send()
	case "francs":
		for range 5 {
			b.order("CHF")
		}
		done, err = "Sent five orders in Swiss francs.", b.send()
	case "start-outage":
		g.shop.setOutage(true)
		done = "The broker now refuses writes to orders.accepted."
	case "end-outage":
		g.shop.setOutage(false)
		done = "The broker takes writes again. The stream finds out at its next try."
	case "corrupt-stock":
		done, err = "Sent one stock count that is cut short.", b.stockLevel().cutShort().send()
	case "add-rate":
		g.shop.knowsFrancs.Store(true)
		done = "The app can now convert Swiss francs."
	default:
		http.NotFound(w, r)
		return
	}
	if err != nil {
		done = "Nothing was sent: " + err.Error()
	}
	g.show(w, done)
}

func (g *guide) show(w http.ResponseWriter, done string) {
	var text bytes.Buffer
	if err := g.page.Execute(&text, map[string]any{"Guide": g, "Done": done}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = text.WriteTo(w) // Only a client that has left makes this fail.
}
