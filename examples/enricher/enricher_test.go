package main

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
)

func TestTheDemo(t *testing.T) {
	var out bytes.Buffer
	if err := run(t.Context(), "", "", &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`placed +58 +0 +0 +2\n`, `http_503 +wait +3\n`, `http_404 +retry +6\n`, `http_404 +dead_letter +1\n`, `http_400 +dead_letter +1\n`} {
		if !regexp.MustCompile(want).Match(out.Bytes()) {
			t.Errorf("no %s in\n%s", want, &out)
		}
	}
}

func TestEachAnswerOfTheService(t *testing.T) {
	for status, want := range map[int]struct {
		state         processor.State
		during, after string
	}{
		http.StatusNotFound:           {processor.Running, "2", "2 1 3"},
		http.StatusBadRequest:         {processor.Running, "2", "2"},
		http.StatusServiceUnavailable: {processor.Waiting, "", "1 2 3"},
		http.StatusForbidden:          {processor.Failed, "", ""},
	} {
		var answers sync.Map
		answers.Store("a&b", status)
		service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if status, scripted := answers.Load(r.FormValue("id")); scripted {
				w.WriteHeader(status.(int))
			}
			_, _ = io.WriteString(w, `{"tier":"gold"}`)
		}))
		t.Cleanup(service.Close)
		topo, config, _ := build(&customers{url: service.URL, client: service.Client()})
		config.Logger = slog.New(slog.DiscardHandler)
		d := processortest.New(t, topo, config)
		enriched := func() string {
			var ids []string
			for _, r := range d.Output("orders.enriched") {
				ids = append(ids, regexp.MustCompile(`"id":(\d).*"gold"`).FindStringSubmatch(string(r.Value))[1])
			}
			return strings.Join(ids, " ")
		}

		for i, customer := range []string{"a&b", "other", "a&b"} {
			d.Send(record.Record{Key: []byte(customer), Value: fmt.Appendf(nil, `{"id":%d,"customer":%q}`, i+1, customer)})
		}
		during, state := enriched(), d.Status().Stream("orders").State
		answers.Clear()
		if d.Advance(time.Minute); state != want.state || during != want.during || enriched() != want.after {
			t.Errorf("with %d the stream was %s and wrote %q, and then %q", status, state, during, enriched())
		}
	}
}
