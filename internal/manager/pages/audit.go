package pages

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/store"
)

type auditPage struct {
	listPage[store.Event]
	Filter store.AuditFilter
}

func (s *site) audit(w http.ResponseWriter, r *http.Request) error {
	filter := store.AuditFilter{Actor: strings.TrimSpace(r.FormValue("actor")), Kind: r.FormValue("kind"), Text: r.FormValue("q")}
	events, err := s.Store.Audit(r.Context(), filter, numberOr0(r.FormValue("before")), pageSize+1)
	if err != nil {
		return err
	}
	return s.render(w, r, http.StatusOK, "audit", "Audit", auditPage{newListPage(r, events, func(event store.Event) int64 { return event.ID }), filter})
}

// audited returns an event's detail in words. That of a saved filter or rule is its name and its JSON, which may be cut short.
func audited(e store.Event) string {
	name, spec, _ := strings.Cut(e.Detail, " ")
	var filter store.Filter
	var rule store.RuleSpec
	switch {
	case e.Action == "filter saved" && json.Unmarshal([]byte(spec), &filter) == nil:
		return name + " (" + filter.String() + ")"
	case e.Action == "rule saved" && json.Unmarshal([]byte(spec), &rule) == nil:
		return name + " (" + rule.String() + ")"
	case e.Action == "filter saved":
		return name + " (too long to show)"
	}
	return e.Detail
}
