// Package web is the look that Spillway's web pages share: a stylesheet, charts, live updates and
// words for people, all embedded. It imports only the standard library, and nothing in it makes a request to another site.
package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"encoding/json"
	"html/template"
	"io/fs"
	"net/http"
	"strings"
	"time"
)

//go:embed assets
var assets embed.FS

// Assets serves the shared files. Mount it with its prefix stripped.
func Assets() http.Handler { return Files(assets, "assets") }

// Files serves the files below dir. Browsers keep them, and ask each time whether they have changed.
func Files(files fs.FS, dir string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := dir + "/" + strings.TrimPrefix(r.URL.Path, "/")
		data, err := fs.ReadFile(files, name)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		sum := sha256.Sum256(data)
		w.Header().Set("ETag", `"`+hex.EncodeToString(sum[:8])+`"`)
		w.Header().Set("Cache-Control", "no-cache")
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
	})
}

// Head returns the tags that load the shared files from the path prefix, which ends in a slash.
func Head(prefix string) template.HTML {
	const tags = `<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="@icon.svg">
<link rel="stylesheet" href="@vendor/uPlot.min.css">
<link rel="stylesheet" href="@spillway.css">
<script defer src="@vendor/idiomorph.min.js"></script>
<script defer src="@vendor/uPlot.iife.min.js"></script>
<script defer src="@chart.js"></script>
<script defer src="@live.js"></script>`
	return template.HTML(strings.ReplaceAll(tags, "@", template.HTMLEscapeString(prefix))) //nolint:gosec // The only variable part is escaped.
}

// Secure sets the headers under which the pages run: nothing inline, nothing from elsewhere, no
// framing and no caching.
func Secure(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "+
			"connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// Colours is the number of series colours. Colour 0 is grey, for the rest.
const Colours = 6

// Chart is stacked bars over time. An element draws it if its data-chart attribute holds String.
type Chart struct {
	// Start and Step are in seconds.
	Start  int64    `json:"start"`
	Step   int64    `json:"step"`
	Series []Series `json:"series"`
}

// Series is one layer of a Chart, with a value for each step. The class colour-N shows its Colour elsewhere.
type Series struct {
	Label  string  `json:"label"`
	Colour int     `json:"colour"`
	Values []int64 `json:"values"`
}

// String returns the chart as JSON.
func (c Chart) String() string {
	text, _ := json.Marshal(c) // Numbers and strings always encode.
	return string(text)
}
