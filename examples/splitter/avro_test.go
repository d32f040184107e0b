package main

import (
	"bytes"
	"context"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

func TestAvroIsSplitAndRegisteredAtEachDestination(t *testing.T) {
	cluster := kafkatest.Start(t)
	server, _ := registrytest.New(t)
	source, app := cluster.Topic("events", 1), cluster.Name("avro")
	for _, messageType := range []string{"count", "word"} {
		if _, err := cluster.Admin.CreateTopic(t.Context(), 1, -1, nil, source+"."+messageType); err != nil {
			t.Fatal(err)
		}
	}
	// encode gives the prefix form, and also the header form.
	encode := func(kind string, data any) ([]byte, record.Header, []byte) {
		schema, _ := registry.Parse(registry.Avro, `"`+kind+`"`)
		value, err := schema.NewValue(data)
		if err != nil {
			t.Fatal(err)
		}
		header, payload, err := server.EncodeWithHeader(kind, value, false)
		if err != nil {
			t.Fatal(err)
		}
		return value.Frame(server.IDs(kind)[0]), header, payload
	}
	typed := func(messageType string, value []byte, more ...record.Header) record.Record {
		return record.Record{Topic: source, Key: []byte("k"), Value: value, Headers: record.NewHeaders(append(more, record.Text("message-type", messageType))...)}
	}
	count, _, _ := encode("long", 7)
	word, header, payload := encode("string", "seven")
	cluster.Write(typed("count", count), typed("word", payload, header), typed("count", word), typed("word", word[:7]), typed("count", nil))

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	code := make(chan int, 1)
	go func() {
		args := []string{"-brokers", strings.Join(cluster.Brokers, ","), "-app", app, "-topics", source, "-format", "avro", "-registry", server.URL()}
		code <- run(ctx, args, io.Discard, io.Discard)
	}()
	cluster.AwaitCommit(app+"."+source, source, 0, 5)
	if stop(); <-code != 0 {
		t.Error("the splitter did not stop cleanly")
	}

	if got := cluster.Read(source + ".count"); len(got) != 2 || !bytes.Equal(got[0].Value, count) || got[1].Value != nil {
		t.Errorf("want a count and a tombstone, got %+v", got)
	}
	if got := cluster.Read(source + ".word"); len(got) != 1 || !bytes.Equal(got[0].Value, word) || got[0].Headers.Len() != 1 {
		t.Errorf("want a word in the prefix form, got %+v", got)
	}
	if len(server.IDs(source+".count-value")) != 1 || len(server.IDs(source+".word-value")) != 1 {
		t.Error("want one schema under each destination's subject")
	}
	stages := map[int64]handlers.Stage{}
	for _, r := range cluster.Read(app + "." + source + ".dlq") {
		letter, err := deadletter.FromRecord(r)
		if err != nil {
			t.Fatal(err)
		}
		stages[letter.Record.Offset] = letter.Stage
	}
	if len(stages) != 2 || stages[2] != handlers.StageSerialize || stages[3] != handlers.StageDeserialize {
		t.Errorf("letters by offset: %v", stages)
	}
}

func TestTheDemoShowsAvroFailures(t *testing.T) {
	var out bytes.Buffer
	if code := run(t.Context(), nil, &out, &out); code != 0 {
		t.Fatalf("exit code %d: %s", code, &out)
	}
	for _, row := range []string{
		`orders +deserialize +malformed +dead_letter +2`,
		`products +deserialize +unknown_schema +dead_letter +2`,
		`products +serialize +incompatible_schema +dead_letter +1`,
		`products +priced +20 +0 +0 +3`,
	} {
		if !regexp.MustCompile(row).Match(out.Bytes()) {
			t.Errorf("no row matches %q in:\n%s", row, &out)
		}
	}
}

func TestRegistryFlagMistakes(t *testing.T) {
	cluster := kafkatest.Embedded(t)
	for flags, want := range map[string]string{
		"-format avro":                  "needs -registry",
		"-registry x":                   "needs -format avro",
		"-format avro -registry nohost": "-registry: ",
	} {
		var stderr bytes.Buffer
		code := run(t.Context(), append(strings.Fields(flags), "-brokers", cluster.Brokers[0]), io.Discard, &stderr)
		if code != exitUsage || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: exit code %d: %s", flags, code, &stderr)
		}
	}
}
