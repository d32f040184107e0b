package icebergsink

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/iceberg"
)

// maxRoutes keeps one record from being copied without end.
const maxRoutes = 100

var errTombstone = refusal(ErrConversion, "it is a tombstone, and the sink only appends; filter tombstones out, or map them to rows")

// refusal blames a record, in words that quote nothing of it.
func refusal(kind error, format string, args ...any) error {
	return handlers.BadRecord(errinfo.Plain(fmt.Errorf("%w: %w", kind, fmt.Errorf(format, args...))))
}

// tablesFor returns the whole names of the tables for w.doc, each once. Named is what the user's
// function returned. The result is good until the next call.
func (w *writer) tablesFor(named []string) ([]string, error) {
	if w.RouteField != "" {
		var err error
		if w.texts, err = w.doc.Texts(w.texts[:0], w.RouteField, len(w.patterns) > 0); err != nil {
			return nil, iceberg.Refusal(ErrIllegalRoute, "", err)
		}
		named = w.texts
	}
	w.names = w.names[:0]
	for i, pattern := range w.patterns {
		if slices.ContainsFunc(named, func(text string) bool {
			span := pattern.FindStringIndex(text)
			return span != nil && span[0] == 0 && span[1] == len(text)
		}) {
			w.choose(w.Matches[i].Table)
		}
	}
	if len(w.patterns) == 0 {
		if err := w.chooseNamed(named); err != nil {
			return nil, refusal(ErrIllegalRoute, "%w", err)
		}
	}
	if len(w.names) == 0 {
		for _, name := range w.Tables {
			w.choose(name)
		}
	}
	switch {
	case len(w.names) > 0:
		return w.names, nil
	case w.RouteField == "":
		return nil, refusal(ErrMissingRoute, "the route function named none")
	case len(named) == 0:
		return nil, refusal(ErrMissingRoute, "its field %q is absent, null or empty", w.RouteField)
	}
	return nil, refusal(ErrMissingRoute, "its field %q matches no pattern", w.RouteField)
}

func (w *writer) choose(name string) {
	if !slices.Contains(w.names, name) {
		w.names = append(w.names, name)
	}
}

func (w *writer) chooseNamed(named []string) error {
	if len(named) > maxRoutes {
		return fmt.Errorf("a record may name at most %d tables", maxRoutes)
	}
	for _, name := range named {
		if name == "" {
			continue
		}
		name = w.qualify(name)
		if err := iceberg.CheckName(name); err != nil {
			return fmt.Errorf("its name: %w", err)
		}
		if w.RouteField != "" && w.Namespace != "" && namespaceOf(name) != w.Namespace {
			return errors.New("it is outside the namespace " + w.Namespace)
		}
		w.choose(name)
	}
	return nil
}

func namespaceOf(name string) string { return name[:strings.LastIndexByte(name, '.')] }
