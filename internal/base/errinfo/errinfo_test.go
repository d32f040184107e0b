package errinfo_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

func TestTypeAndSafeTextQuoteNoData(t *testing.T) {
	_, number := strconv.Atoi("secret")
	_, missing := os.Open("/no/secret")
	for want, err := range map[string]error{
		"error|":             handlers.Outage(fmt.Errorf("secret: %w", errors.New("secret"))),
		"*strconv.NumError|": fmt.Errorf("price: %w", number),
		"*fs.PathError|open: no such file or directory": missing,
		"timeout|context deadline exceeded":             fmt.Errorf("secret: %w", context.DeadlineExceeded),
		"too_large|record too large":                    errors.Join(number, fmt.Errorf("secret: %w", handlers.ErrTooLarge)),
		"illegal_topic|vouched for: illegal topic name": fmt.Errorf("secret: %w", errinfo.Plain(fmt.Errorf("vouched for: %w", handlers.ErrIllegalTopic))),
	} {
		if got := errinfo.Type(err) + "|" + errinfo.SafeText(err); got != want {
			t.Errorf("%v gave %s, want %s", err, got, want)
		}
	}
}

type wrapper struct{ inner error }

func (w *wrapper) Error() string { return "wrapper" }
func (w *wrapper) Unwrap() error { return w.inner }

func TestErrorsThatWouldCrashOrHangAreReplaced(t *testing.T) {
	loop := &wrapper{}
	loop.inner = loop
	for words, err := range map[string]error{"nil pointer": fmt.Errorf("%w", (*wrapper)(nil)), "wraps itself": loop} {
		if sound := errinfo.Sound(err); !strings.Contains(sound.Error(), words) || errors.Is(sound, os.ErrExist) {
			t.Errorf("got %v", sound)
		}
	}
}

type withStack struct{ error }

func (withStack) Format(state fmt.State, _ rune) {
	if _, _ = fmt.Fprint(state, "inner"); state.Flag('+') {
		_, _ = fmt.Fprint(state, "\nmain.go:12")
	}
}

func TestChainAndStack(t *testing.T) {
	err := handlers.BadRecord(fmt.Errorf("outer: %w", withStack{errors.New("inner")}))
	if chain, stack := strings.Join(errinfo.Chain(err), " / "), errinfo.Stack(err); chain != "*fmt.wrapError: outer: inner / errinfo_test.withStack: inner" || stack != "inner\nmain.go:12" {
		t.Errorf("got %q and %q", chain, stack)
	}
}
