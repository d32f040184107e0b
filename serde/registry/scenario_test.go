package registry_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
	"github.com/spillway-streams/spillway/topology"
)

// copier is an app that passes Avro from "in" to "out" on the real core, and dead-letters at the
// first failure that it is asked about. The client shares the driver's clock.
type copier struct {
	*processortest.Driver
	server *registrytest.Server
	clock  clock
	log    bytes.Buffer
}

func newCopier(t *testing.T, timeout time.Duration) *copier {
	t.Helper()
	c := &copier{server: start(t, registrytest.Config{})}
	values := registry.AvroValues(newClient(t, registry.Config{URL: c.server.URL(), Timeout: timeout, Now: c.clock.now}), registry.Options{})
	b := topology.New()
	topology.Source(b, "in", serde.Bytes(), values).To("copy", "out", serde.Bytes(), values)
	letter := handlers.DeadLetter()
	c.Driver = processortest.New(t, must(b.Build()), processor.Config{
		AppID: "copier", Logger: slog.New(slog.NewTextHandler(&c.log, nil)),
		Policy: handlers.Policy{
			Deserialization: letter, Inner: letter, Production: letter,
			DeadLetters: deadletter.Topic(deadletter.TopicConfig{}), Redrive: &handlers.Redrive{},
		},
	})
	return c
}

func (c *copier) advance(by time.Duration) {
	c.clock.advance(by)
	c.Advance(by)
}

func (c *copier) stream() processor.StreamStatus { return c.Status().Streams[0] }

// clicks returns distinct records that carry a schema id.
func clicks(id, count int) []record.Record {
	blank, records := click(""), make([]record.Record, count)
	for i := range records {
		records[i].Value = must(blank.With(map[string]any{"page": fmt.Sprint("page ", i)})).Frame(id)
	}
	return records
}

func sameValues(a, b record.Record) bool { return bytes.Equal(a.Value, b.Value) }

var requestsOf = map[handlers.Stage]string{handlers.StageDeserialize: http.MethodGet, handlers.StageSerialize: http.MethodPost}

func TestARegistryOutageMakesNoLetters(t *testing.T) {
	for stage, method := range requestsOf {
		t.Run(string(stage), func(t *testing.T) {
			c := newCopier(t, 100*time.Millisecond)
			good, unknown := clicks(must(c.server.Register("in-value", click("").Schema())), 1000), clicks(99, 1)
			// On a busy machine a healthy request can time out too, which is only more outage.
			for i, answer := range []http.Handler{registrytest.Unavailable(), registrytest.Throttled(), registrytest.Hang()} {
				rule := c.server.Script(registrytest.Script{Method: method, Answer: answer})
				if i == 0 {
					c.Send(slices.Concat(good[:500], unknown, good[500:])...)
				}
				c.advance(40 * time.Second)
				waitFor(t, "a request", func() bool { c.advance(time.Second); return rule.Hits() > 0 && c.stream().Cause.Stage == stage })
				if s := c.stream(); s.State != processor.Waiting || !errors.Is(s.Cause, registry.ErrUnavailable) {
					t.Fatalf("the stream is %v: %v", s.State, s.Cause)
				}
				if len(c.Letters()) > 0 || len(c.Output("out")) > 0 || c.Committed("in", 0) > 0 {
					t.Fatalf("%d letters, %d outputs and a commit of %d", len(c.Letters()), len(c.Output("out")), c.Committed("in", 0))
				}
				rule.Stop()
			}
			waitFor(t, "the stream to catch up", func() bool { c.advance(time.Second); return c.Committed("in", 0) == 1001 })

			if out := c.Output("out"); !slices.EqualFunc(out, good, sameValues) || c.stream().State != processor.Running {
				t.Errorf("%d outputs, and the stream is %v", len(out), c.stream().State)
			}
			if l := c.Letters(); len(l) != 1 || l[0].Record.Offset != 500 || l[0].ErrorType != "unknown_schema" || l[0].Attempts != 1 {
				t.Errorf("letters: %+v", l)
			}
		})
	}
}

func TestRefusedCredentialsFailTheStream(t *testing.T) {
	for stage, method := range requestsOf {
		c := newCopier(t, time.Minute)
		c.server.Script(registrytest.Script{Method: method, Answer: registrytest.Unauthorized()})
		c.Send(clicks(must(c.server.Register("in-value", click("").Schema())), 10)...)
		if s := c.stream(); s.State != processor.Failed || s.Cause.Stage != stage || len(c.Letters()) > 0 || c.Committed("in", 0) > 0 {
			t.Errorf("%s: the stream is %v with %d letters: %v", stage, s.State, len(c.Letters()), s.Cause)
		}
		if err := c.Stop(); !errors.Is(err, handlers.ErrUnauthorized) {
			t.Errorf("%s: got %v", stage, err)
		}
	}
}

func TestAnIDThatIsRegisteredLateCostsFewLookUpsAndItsLettersCanBeResent(t *testing.T) {
	c := newCopier(t, time.Minute)
	lookUps := c.server.Script(registrytest.Script{Path: "/schemas/ids/1"})
	early := clicks(1, 10_000)
	for batch := range slices.Chunk(early, 100) {
		c.Send(batch...)
		c.advance(refusalTTL / 20)
	}
	// Each look-up asks under the topic's subject, and then under none.
	if len(c.Letters()) != len(early) || lookUps.Hits() != 2*5 {
		t.Fatalf("%d letters and %d look-ups in five periods", len(c.Letters()), lookUps.Hits())
	}

	// The resend begins during a 503. Taken for "missing", that would make letters again: the
	// client's clock stands still from here on.
	must(c.server.Register("in-value", click("").Schema()))
	c.server.Script(registrytest.Script{Answer: registrytest.Unavailable(), Times: 1})
	c.Redrive(c.Letters()...)
	c.Advance(time.Minute)
	if out := c.Output("out"); !slices.EqualFunc(out, early, sameValues) || len(c.Letters()) != len(early) || lookUps.Hits() != 2*5+2 {
		t.Errorf("%d outputs, %d letters and %d look-ups", len(out), len(c.Letters()), lookUps.Hits())
	}
}

func TestAnIncompatibleSchemaIsASerializeFailureWithTheOriginalRecord(t *testing.T) {
	c := newCopier(t, time.Minute)
	must(c.server.Register("out-value", must(registry.Parse(registry.Avro, strings.Replace(clickAvro, "string", "int", 1)))))
	header, payload, _ := c.server.EncodeWithHeader("in-value", click("SECRET"), false)
	c.Send(record.Record{Value: payload, Headers: record.NewHeaders(header)})

	l := c.Letters()
	if len(l) != 1 || l[0].Stage != handlers.StageSerialize || l[0].Destination != "out" || l[0].ErrorType != "incompatible_schema" {
		t.Fatalf("letters: %+v", l)
	}
	if !bytes.Equal(l[0].Record.Value, payload) || !l[0].Record.Headers.Equal(record.NewHeaders(header)) {
		t.Errorf("the letter holds %+v", l[0].Record)
	}
	if log := c.log.String(); !strings.Contains(log, "incompatible") || strings.Contains(log, "SECRET") {
		t.Errorf("log: %s", log)
	}
}
