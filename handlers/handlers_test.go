package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

func ExampleBackoff() {
	backoff := handlers.Backoff{Attempts: 4, Initial: time.Second, Jitter: -1, Then: handlers.DeadLetter()}
	for attempt := 1; attempt <= 4; attempt++ {
		fmt.Println(backoff.Handle(context.Background(), handlers.Failure{Attempt: attempt, Retriable: true}))
	}
	// Output:
	// retry after 1s
	// retry after 2s
	// retry after 4s
	// dead_letter
}

// decisions follows a record that always fails, until the handler stops retrying or has been asked 8 times.
func decisions(h handlers.Handler, f handlers.Failure) string {
	var all []string
	for f.Attempt = 1; f.Attempt <= 8; f.Attempt++ {
		d := h.Handle(context.Background(), f)
		if d.Action() != handlers.ActionRetry {
			return strings.Join(append(all, d.String()), " ")
		}
		all, f.Time = append(all, d.Delay().String()), f.Time.Add(d.Delay())
	}
	return strings.Join(all, " ")
}

func TestBackoff(t *testing.T) {
	always := func(handlers.Failure) bool { return true }
	for _, test := range []struct {
		backoff   handlers.Backoff
		retriable bool
		want      string
	}{
		{handlers.Backoff{}, true, "100ms 200ms fail"},
		{handlers.Backoff{Then: handlers.Continue()}, false, "continue"},
		{handlers.Backoff{If: always, Attempts: 2}, false, "100ms fail"},
		{handlers.Backoff{Attempts: 1}, true, "fail"},
		{handlers.Backoff{Attempts: -1, Initial: time.Second, Factor: 3, Max: 10 * time.Second}, true, "1s 3s 9s 10s 10s 10s 10s 10s"},
		{handlers.Backoff{Within: 10 * time.Second, Initial: time.Second}, true, "1s 2s 4s 3s fail"},
		{handlers.Backoff{Within: time.Hour, Attempts: 2, Initial: time.Minute}, true, "1m0s fail"},
	} {
		test.backoff.Jitter = -1
		if got := decisions(test.backoff, handlers.Failure{Retriable: test.retriable}); got != test.want {
			t.Errorf("%+v gave %s, want %s", test.backoff, got, test.want)
		}
	}
}

func TestJitterSpreadsDelaysAndNothingOverflows(t *testing.T) {
	var delays []time.Duration
	for range 200 {
		delays = append(delays, handlers.Backoff{Attempts: -1}.Handle(t.Context(), handlers.Failure{Attempt: math.MaxInt, Retriable: true}).Delay())
	}
	if low, high := slices.Min(delays), slices.Max(delays); low < 24*time.Second || high > 30*time.Second || high-low < time.Second {
		t.Errorf("the delays run from %v to %v", low, high)
	}
}

func TestTheRecommendedPolicy(t *testing.T) {
	p := handlers.Recommended(nil)
	for _, h := range []handlers.Handler{p.Deserialization, p.Inner, p.Production} {
		unknown := strings.Fields(decisions(h, handlers.Failure{Retriable: true, Err: errors.New("?")}))
		if len(unknown) != 3 || unknown[2] != "dead_letter" || decisions(h, handlers.Failure{}) != "dead_letter" ||
			decisions(h, handlers.Failure{Retriable: true, Err: handlers.ErrUnknownTopic}) != "dead_letter" {
			t.Errorf("an unknown failure gets %v", unknown)
		}
	}
}

func TestTheOutermostMarkGivesTheClass(t *testing.T) {
	cause := errors.New("cause")
	err := fmt.Errorf("context: %w", handlers.Outage(fmt.Errorf("more: %w", handlers.BadRecord(cause))))
	if handlers.ClassOf(err) != handlers.ClassOutage || !errors.Is(err, cause) || err.Error() != "context: more: cause" {
		t.Errorf("%v has the class %s", err, handlers.ClassOf(err))
	}
	if handlers.ClassOf(cause) != handlers.ClassUnknown || handlers.Fatal(nil) != nil || (handlers.Decision{}) != handlers.Fail() || handlers.Retry(-time.Second).Delay() != 0 {
		t.Error("a zero value is wrong")
	}
}

func TestAFailureIsOneLineOfText(t *testing.T) {
	f := handlers.Failure{Record: record.Record{Topic: "orders", Partition: 2, Offset: 5}, Stream: "orders", Node: "price", Stage: handlers.StageProcess, Err: errors.New("one\ntwo\x1b[2J")}
	if got, want := f.Error(), "stream \"orders\": process of orders[2]@5 in node \"price\": one; two\ufffd[2J"; got != want {
		t.Errorf("got %q", got)
	}
	f.Stage, f.Part = handlers.StageDeserialize, handlers.PartKey
	if got, want := f.Error(), `stream "orders": deserialize key of orders[2]@5 in node "price": error`; got != want {
		t.Errorf("got %q", got)
	}
}
