package connect

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/record"
)

const (
	firstDelay = 300 * time.Millisecond
	// maxLogged is how many bytes of a key, a value, an error or all headers go into a log line.
	maxLogged = 1024
)

// Policy returns the policy that the settings describe, or every mistake in them.
// logger takes the lines of errors.log.enable. Nil means slog's default.
func (s Settings) Policy(logger *slog.Logger) (handlers.Policy, error) {
	c, err := s.read()
	if err != nil {
		return handlers.Policy{}, err
	}
	h := &handler{config: c, logger: logger}
	policy := handlers.Policy{Deserialization: h, Inner: h, Production: h}
	if c.topic != "" {
		policy.DeadLetters = newSink(c)
	}
	return policy, nil
}

type handler struct {
	config
	logger *slog.Logger
}

func (h *handler) Handle(ctx context.Context, f handlers.Failure) handlers.Decision {
	if left := h.timeout - max(f.Time.Sub(f.FirstFailure), 0); f.Retriable && h.timeout < 0 {
		return handlers.Retry(h.delay(f.Attempt))
	} else if f.Retriable && left > 0 {
		return handlers.Retry(min(h.delay(f.Attempt), left))
	}
	decision := h.verdict()
	if h.log {
		h.report(ctx, f, decision)
	}
	return decision
}

// delay doubles up to the maximum. Past it, Connect waits a random time below the maximum.
func (h *handler) delay(attempt int) time.Duration {
	if doublings := max(attempt, 1) - 1; firstDelay <= h.maxDelay>>doublings {
		return firstDelay << doublings
	}
	return rand.N(max(h.maxDelay, 1))
}

func (h *handler) verdict() handlers.Decision {
	switch {
	case h.tolerateAll && h.topic != "":
		return handlers.DeadLetter()
	case h.tolerateAll:
		return handlers.Continue()
	case h.topic != "":
		return handlers.DeadLetterThenFail()
	}
	return handlers.Fail()
}

func (h *handler) report(ctx context.Context, f handlers.Failure, decision handlers.Decision) {
	attrs := []slog.Attr{
		slog.String("connector", h.connector), slog.String("stage", stageName(f.Stage, f.Part)),
		slog.String("origin", f.Record.Origin().String()), slog.Int("attempts", f.Attempt),
		slog.String("stream", f.Stream), slog.String("node", f.Node), slog.String("decision", decision.String()),
		// An error's whole text can quote the record.
		slog.String("error.type", errinfo.Type(f.Err)), slog.String("error", errinfo.SafeText(f.Err)),
	}
	if h.logMessages {
		attrs = append(attrs, slog.Time("timestamp", f.Record.Timestamp),
			slog.String("key", show(f.Record.Key)), slog.String("value", show(f.Record.Value)),
			slog.String("headers", showHeaders(f.Record.Headers)))
		if f.Err != nil {
			attrs = append(attrs, slog.String("cause", show([]byte(f.Err.Error()))))
		}
	}
	cmp.Or(h.logger, slog.Default()).LogAttrs(ctx, slog.LevelError, "record failed", attrs...)
}

// show quotes data, so that it stays text in any log, and null stays apart from "null".
func show(data []byte) string {
	switch {
	case data == nil:
		return "null"
	case len(data) > maxLogged:
		return strconv.Quote(string(data[:maxLogged])) + "... of " + strconv.Itoa(len(data)) + " bytes"
	}
	return strconv.Quote(string(data))
}

func showHeaders(headers record.Headers) string {
	var text string
	for i, header := range headers.All() {
		if len(text) > maxLogged {
			return text + " ... of " + strconv.Itoa(headers.Len()) + " headers"
		}
		if i > 0 {
			text += " "
		}
		text += show([]byte(header.Key)) + "=" + show(header.Value)
	}
	return text
}

// stageName returns the nearest of Connect's stages.
func stageName(stage handlers.Stage, part handlers.Part) string {
	switch {
	case part == handlers.PartKey:
		return "KEY_CONVERTER"
	case stage == handlers.StageDeserialize || stage == handlers.StageSerialize:
		return "VALUE_CONVERTER"
	case stage == handlers.StageProduce:
		return "KAFKA_PRODUCE"
	case stage == handlers.StageWrite:
		return "TASK_PUT"
	}
	return "TRANSFORMATION"
}
