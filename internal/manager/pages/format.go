package pages

import (
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/web"
)

func functions() template.FuncMap {
	return template.FuncMap{
		"head":    func() template.HTML { return web.Head("/look/") },
		"add":     func(a, b int64) int64 { return a + b },
		"iso":     func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"utc":     func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
		"words":   func(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") },
		"null":    func(data []byte) bool { return data == nil },
		"glimpse": func(data []byte) string { return payload.Glimpse(data, 500) },
		"query":   query, "ago": ago, "number": number, "count": count, "title": title, "short": letter.ShortType, "gist": letter.Gist, "some": some, "tone": tone,
	}
}

// query returns a filter as the query of an address.
func query(f store.Filter) template.URL {
	return template.URL(f.Values().Encode()) //nolint:gosec // Encode has escaped every name and value.
}

func ago(t time.Time) string {
	switch age := time.Since(t); {
	case age < -time.Minute:
		return t.UTC().Format("2 Jan 15:04")
	case age < time.Minute:
		return "just now"
	case age < 2*time.Hour:
		return strconv.Itoa(int(age.Minutes())) + " min ago"
	case age < 48*time.Hour:
		return strconv.Itoa(int(age.Hours())) + " h ago"
	default:
		return strconv.Itoa(int(age.Hours()/24)) + " days ago"
	}
}

// number writes a whole number that is not negative with commas.
func number(n any) string {
	text := fmt.Sprint(n)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func count(n any, noun string) string {
	if text := number(n); text != "1" {
		return text + " " + noun + "s"
	}
	return "1 " + noun
}

// title starts a phrase with a capital, unless its first word is a name such as a topic's.
func title(text string) string {
	first, _, _ := strings.Cut(text, " ")
	if text == "" || strings.Trim(first, "abcdefghijklmnopqrstuvwxyz:") != "" {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

func some(names []string) string {
	if len(names) > 2 {
		return strings.Join(names[:2], ", ") + " +" + strconv.Itoa(len(names)-2)
	}
	return strings.Join(names, ", ")
}

// tone is the colour of a letter's, a job's or a source's state.
func tone(state any) string {
	switch fmt.Sprint(state) {
	case "new", "waiting", "cancelling":
		return "warn"
	case "scheduled", "queued", "running", "starting":
		return "info"
	case "resent", "done":
		return "good"
	case "failed", "failed_again":
		return "bad"
	}
	return ""
}
