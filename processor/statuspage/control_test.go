package statuspage

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/internal/runner"
	"github.com/spillway-streams/spillway/processor"
)

func TestWithoutATokenThereAreNoControls(t *testing.T) {
	r := newRig(t, Config{}, nil)
	r.write("orders", 0, "created", "bad")
	r.run()
	r.awaitState("orders", runner.Failed)
	lacks(t, r.get("/", http.StatusOK)+r.get("/?stream=orders", http.StatusOK), "<button", `id="token"`)
	for _, action := range []string{"pause", "resume", "restart", "skip"} {
		equal(t, action, r.ask(http.MethodPost, "/"+action, "stream=orders", "Bearer ").Code, http.StatusNotFound)
	}
}

func TestAnOperatorPausesResumesRestartsAndSkips(t *testing.T) {
	r := newRig(t, Config{OperatorToken: token}, nil)
	r.run()
	r.order("pause", "stream=orders")
	r.awaitState("orders", runner.Paused)
	contains(t, r.get("/", http.StatusOK), `data-action="resume"`, `data-action="pause"`, `data-action="restart"`)
	r.write("orders", 1, "created", "good", "bad", "good")
	r.order("resume", "stream=orders")
	r.awaitState("orders", runner.Failed)

	r.order("restart", "stream=orders")
	r.await("orders", "fails again", func(s *streamStatus) bool { return s.State == runner.Failed && len(s.Recent) == 2 })
	page := r.get("/", http.StatusOK)
	contains(t, page, `data-action="skip" data-partition="1" data-offset="1"`)
	contains(t, page, "lag unknown", "Lag<b>unknown</b>", "in 1 other stream")
	equal(t, "rows for the record that failed twice", strings.Count(page, " ago</time>"), 1)
	lacks(t, page, token)
	r.order("skip", "stream=orders&partition=1&offset=1")
	r.cluster.AwaitCommit("shop.orders", "orders", 1, 3)
	equal(t, "letters", len(r.cluster.Read("shop.orders.dlq")), 1)

	log, err := os.ReadFile(r.log)
	must(t, err)
	contains(t, string(log), "stream=orders action=pause", "action=resume", "action=restart", "action=skip remote_address=")
	lacks(t, string(log), token)
}

func TestABadOrderIsRefusedAndChangesNothing(t *testing.T) {
	r := newRig(t, Config{OperatorToken: token}, nil)
	r.write("orders", 0, "created", "bad")
	r.run()
	r.awaitState("orders", runner.Failed)
	r.awaitState("clicks", runner.Running)
	const good = "Bearer " + token
	for _, c := range []struct {
		target, form, authorization string
		code                        int
		says                        string
	}{
		{"/pause", "stream=clicks", "", http.StatusUnauthorized, "missing or wrong"},
		{"/pause", "stream=clicks", good + "0", http.StatusUnauthorized, "missing or wrong"},
		{"/pause", "stream=clicks", "Basic " + token, http.StatusUnauthorized, "missing or wrong"},
		{"/pause?token=" + token, "stream=clicks", "", http.StatusUnauthorized, "missing or wrong"},
		{"/pause", "", good, http.StatusBadRequest, "fields, once each: stream"},
		{"/pause", `{"stream":"clicks"}`, good, http.StatusBadRequest, "send a form"},
		{"/pause", "stream=clicks&partition=1", good, http.StatusBadRequest, "exactly these fields"},
		{"/pause?stream=orders", "stream=clicks", good, http.StatusBadRequest, "once each"},
		{"/pause", "stream=" + strings.Repeat("x", maxForm), good, http.StatusBadRequest, "at most 4096 bytes"},
		{"/pause", "stream=click", good, http.StatusNotFound, `no stream named "click"`},
		{"/skip", "stream=orders", good, http.StatusBadRequest, "stream, partition, offset"},
		{"/skip", "stream=orders&partition=0&offset=", good, http.StatusBadRequest, "whole numbers"},
		{"/skip", "stream=orders&partition=4294967296&offset=0", good, http.StatusBadRequest, "whole numbers"},
		{"/skip", "stream=orders&partition=0&offset=-1", good, http.StatusBadRequest, "whole numbers"},
		{"/skip", "stream=orders&partition=0&offset=1", good, http.StatusConflict, "the stream stopped at"},
	} {
		response := r.ask(http.MethodPost, c.target, c.form, c.authorization)
		equal(t, c.target+" "+c.form, response.Code, c.code)
		contains(t, response.Body.String(), c.says)
	}
	equal(t, "a GET", r.ask(http.MethodGet, "/pause?stream=clicks", "", good).Code, http.StatusMethodNotAllowed)
	r.write("clicks", 0, "viewed", "good")
	r.cluster.AwaitCommit("shop.clicks", "clicks", 0, 1)
	equal(t, "letters", len(r.cluster.Read("shop.orders.dlq")), 0)
}

func TestSkipIsNotOfferedWhereItWouldLoseTheRecord(t *testing.T) {
	r := newRig(t, Config{OperatorToken: token}, func(c *processor.Config) { c.Policy.DeadLetters, c.Streams = nil, nil })
	r.write("orders", 0, "created", "bad")
	r.run()
	r.awaitState("orders", runner.Failed)
	lacks(t, r.get("/", http.StatusOK), `data-action="skip"`)
	response := r.ask(http.MethodPost, "/skip", "stream=orders&partition=0&offset=0", "Bearer "+token)
	equal(t, "the answer", response.Code, http.StatusConflict)
	contains(t, response.Body.String(), "would be lost")
}
