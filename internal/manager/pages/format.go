package pages

import (
	"fmt"
	"html/template"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/internal/manager/triage"
	"github.com/spillway-streams/spillway/internal/web"
)

func functions() template.FuncMap {
	all := web.Functions("/look/")
	maps.Copy(all, template.FuncMap{
		"add":     func(a, b int64) int64 { return a + b },
		"iso":     func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"null":    func(data []byte) bool { return data == nil },
		"glimpse": func(data []byte) string { return payload.Glimpse(data, 500) },
		"late":    func(l letter.Letter) bool { return l.IngestedAt.Sub(l.FailedAt) > time.Hour },
		"query":   query, "ago": ago, "gist": letter.Gist, "some": some, "tone": tone, "standing": standing,
		"omission": triage.ExplainOmission, "audited": audited,
	})
	return all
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

// badge is a word in a colour.
type badge struct{ Text, Tone string }

// standing says how a job is doing. Only one that did all that it was asked is green.
func standing(job store.Job) badge {
	switch {
	case job.State == store.Running && job.Note != "":
		return badge{"waiting", "warn"}
	case job.State == store.Done && job.Done == 0:
		return badge{"nothing sent", "bad"}
	case job.State == store.Done && job.Failed > 0:
		return badge{"partly done", "warn"}
	}
	return badge{string(job.State), tone(job.State)}
}
