package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
)

// Case is one rule of a Route.
type Case struct {
	// When must not change the letter. If it panics, the stream fails.
	When func(handlers.Letter) bool
	Sink handlers.Sink
}

// Route stores each letter in the sink of the first case that matches it, and the rest in otherwise.
// The default comes first because it is required: no letter may be left without a place.
func Route(otherwise handlers.Sink, cases ...Case) handlers.Sink {
	cases = slices.Clone(cases)
	c := &composite{write: func(ctx context.Context, writers []handlers.SinkWriter, letters []handlers.Letter) error {
		shares := make([][]int, len(writers))
		for i, letter := range letters {
			// No match is -1, which becomes the default's place.
			sink := 1 + slices.IndexFunc(cases, func(c Case) bool { return c.When(letter) })
			shares[sink] = append(shares[sink], i)
		}
		each := make(handlers.BatchError, len(letters))
		for sink, share := range shares {
			for i, err := range writeSome(ctx, writers[sink], letters, share) {
				each[share[i]] = err
			}
		}
		return batch.Join(each)
	}}
	c.add(otherwise, "deadletter.Route needs a default sink")
	for i, rule := range cases {
		c.add(rule.Sink, fmt.Sprintf("case %d of deadletter.Route has no Sink", i+1))
		if rule.When == nil {
			c.mistakes = append(c.mistakes, fmt.Errorf("case %d of deadletter.Route has no When", i+1))
		}
	}
	return c
}

// Fallback stores letters in first, and those that it refuses, such as the too large, in second.
// While first is down the stream waits, so that letters are not scattered by an outage.
func Fallback(first, second handlers.Sink) handlers.Sink {
	c := &composite{write: func(ctx context.Context, writers []handlers.SinkWriter, letters []handlers.Letter) error {
		each := batch.Split(writers[0].Write(ctx, letters), len(letters))
		refused := batch.Where(each, func(err error) bool { return handlers.ClassOf(err) == handlers.ClassBadRecord })
		for i, err := range writeSome(ctx, writers[1], letters, refused) {
			if err != nil {
				if handlers.ClassOf(err) == handlers.ClassUnknown {
					err = handlers.Outage(err)
				}
				// The fallback's error goes first: its class decides whether the stream waits or fails.
				err = fmt.Errorf("fallback sink: %w; first sink: %w", err, each[refused[i]])
			}
			each[refused[i]] = err
		}
		return batch.Join(each)
	}}
	c.add(first, "deadletter.Fallback has no first sink")
	c.add(second, "deadletter.Fallback has no second sink")
	return c
}

func writeSome(ctx context.Context, w handlers.SinkWriter, letters []handlers.Letter, indexes []int) handlers.BatchError {
	return batch.Redo(letters, indexes, func(some []handlers.Letter) error { return w.Write(ctx, some) })
}

// composite is a sink made of others.
type composite struct {
	sinks    []handlers.Sink
	mistakes []error
	write    func(context.Context, []handlers.SinkWriter, []handlers.Letter) error
}

func (c *composite) add(sink handlers.Sink, ifMissing string) {
	c.sinks = append(c.sinks, sink)
	if sink == nil {
		c.mistakes = append(c.mistakes, errors.New(ifMissing))
	} else if checker, ok := sink.(interface{ Validate() error }); ok {
		c.mistakes = append(c.mistakes, checker.Validate())
	}
}

// Validate lets processor.New report mistakes before anything starts.
func (c *composite) Validate() error { return errors.Join(c.mistakes...) }

func (c *composite) Topics(env handlers.SinkEnv) []handlers.TopicSpec {
	var specs []handlers.TopicSpec
	for _, sink := range c.sinks {
		if owner, ok := sink.(handlers.TopicOwner); ok {
			specs = append(specs, owner.Topics(env)...)
		}
	}
	return specs
}

func (c *composite) Open(ctx context.Context, env handlers.SinkEnv) (handlers.SinkWriter, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	opened := &compositeWriter{write: c.write}
	for _, sink := range c.sinks {
		writer, err := sink.Open(ctx, env)
		if err != nil {
			return nil, errors.Join(err, opened.Close())
		}
		opened.writers = append(opened.writers, writer)
	}
	return opened, nil
}

type compositeWriter struct {
	writers []handlers.SinkWriter
	write   func(context.Context, []handlers.SinkWriter, []handlers.Letter) error
}

func (w *compositeWriter) Write(ctx context.Context, letters []handlers.Letter) error {
	return w.write(ctx, w.writers, letters)
}

func (w *compositeWriter) Close() error {
	var errs []error
	for _, writer := range w.writers {
		errs = append(errs, writer.Close())
	}
	return errors.Join(errs...)
}
