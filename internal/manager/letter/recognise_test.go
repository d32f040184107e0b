package letter_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/record"
)

func i32(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }
func i64(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

// prefixed returns headers from pairs of names and values.
func prefixed(prefix string, pairs ...string) (list []record.Header) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, record.Text(prefix+pairs[i], pairs[i+1]))
	}
	return list
}

// own are an application's headers, which look as much like a framework's as they can.
var own = []record.Header{record.Text("x-request-id", "1"), {Key: "kafka_correlationId"}, record.Text("x-request-id", "")}

func withHeaders(before, after []record.Header) record.Record {
	return record.Record{Key: []byte("k"), Value: []byte("v"), Headers: record.NewHeaders(append(append(before, own...), after...)...)}
}

type facts struct {
	Format, Origin, Group, Stage, Type, Message, Problem string
	Resends                                              int
}

func TestEveryFormatIsReadAndStripped(t *testing.T) {
	connect := func(offset, message string) []record.Header {
		return prefixed("__connect.errors.", "topic", "orders", "partition", "2", "offset", offset, "connector.name", "s3", "task.id", "0",
			"stage", "VALUE_CONVERTER", "exception.class.name", "a.b.DataException", "exception.message", message,
			"exception.stacktrace", "a.b.DataException: x\n\tat y\nCaused by: c.Outer: z\nCaused by: c.Inner: bad token\n\tat z")
	}
	spring := func(prefix string) []record.Header {
		return append(prefixed(prefix, "original-topic", "orders", "original-partition", i32(2), "original-offset", i64(1<<40),
			"original-timestamp", i64(5), "original-timestamp-type", "CreateTime", "exception-fqcn", "Wrapper", "exception-cause-fqcn", "Timeout",
			"exception-message", "Listener failed; slow", "exception-stacktrace", "Wrapper\nCaused by: Timeout: slow"),
			record.Text("kafka_dlt-original-consumer-group", "billing"))
	}
	smallRye := func(prefix, offset, reason string) []record.Header {
		return prefixed(prefix, "exception-class-name", "Nack", "reason", reason, "topic", "orders", "partition", "2", "offset", offset)
	}
	const far = "orders[2]@1099511627776"
	for name, test := range map[string]struct {
		before, after []record.Header
		want          facts
	}{
		"Connect":       {nil, connect("7", "no"), facts{"kafka-connect", "orders[2]@7", "connect-s3", "VALUE_CONVERTER", "a.b.DataException", "no\nCaused by: c.Inner: bad token", "", 0}},
		"Connect twice": {nil, append(connect("7", "old"), connect("9", "new: bad token")...), facts{"kafka-connect", "orders[2]@9", "connect-s3", "VALUE_CONVERTER", "a.b.DataException", "new: bad token", "", 1}},
		"Streams without a position": {nil, prefixed("__streams.errors.", "exception", "E", "message", "m", "topic", "orders", "partition", "-1", "offset", "-1"),
			facts{"kafka-streams", "orders", "", "", "E", "m", "", 0}},
		"Spring":                   {nil, spring("kafka_dlt-"), facts{"spring-kafka", far, "billing", "", "Timeout", "Listener failed; slow", "", 0}},
		"Spring with retry topics": {nil, append(spring("kafka_"), prefixed("retry_topic-", "attempts", "\x03", "backoff-timestamp", "\x01")...), facts{"spring-kafka", far, "billing", "", "Timeout", "Listener failed; slow", "", 0}},
		"Spring on a key":          {nil, prefixed("kafka_dlt-", "original-topic", "orders", "key-exception-fqcn", "K", "key-exception-message", "bad key"), facts{"spring-kafka", "orders", "", "", "K", "bad key", "", 0}},
		"Spring Cloud Stream": {nil, prefixed("x-", "original-topic", "orders", "original-partition", i32(2), "original-offset", i64(7), "exception-fqcn", "E", "exception-message", "m"),
			facts{"spring-cloud-stream", "orders[2]@7", "", "", "E", "m", "", 0}},
		"SmallRye twice":         {append(smallRye("dead-letter-", "9", "new"), smallRye("dead-letter-", "7", "old")...), nil, facts{"smallrye", "orders[2]@9", "", "", "Nack", "new", "", 1}},
		"SmallRye after retries": {append(smallRye("delayed-retry-", "9", "new"), record.Text("delayed-retry-count", "2")), nil, facts{"smallrye", "orders[2]@9", "", "", "Nack", "new", "", 0}},
		"share group": {nil, prefixed("__dlq.errors.", "topic", "orders", "group", "g", "partition", "2", "offset", "7", "delivery.count", "5", "message", "rejected"),
			facts{"share-group", "orders[2]@7", "g", "", "", "rejected", "", 0}},
		"Watermill":                  {nil, prefixed("", "topic_poisoned", "orders", "handler_poisoned", "h", "subscriber_poisoned", "s", "reason_poisoned", "m"), facts{"watermill", "orders", "h", "", "", "m", "", 0}},
		"the last of two frameworks": {nil, append(connect("7", "old"), prefixed("__streams.errors.", "message", "m", "topic", "retry")...), facts{"kafka-streams", "retry", "", "", "", "m", "", 0}},
		"none":                       {nil, nil, facts{Format: "unknown", Problem: "it has no error headers that the manager knows"}},
		"a decimal where bytes belong": {nil, prefixed("kafka_dlt-", "original-topic", "orders", "original-partition", "2", "exception-message", "m"),
			facts{"spring-kafka", "orders", "", "", "", "m", "its header kafka_dlt-original-partition is not a number", 0}},
		"a later Spillway": {nil, prefixed("spillway.", "version", "2", "topic", "orders", "partition", "2", "offset", "7", "error.message", "a\x00\xff"),
			facts{"spillway", "orders[2]@7", "", "", "", "a\uFFFD\uFFFD", "not a Spillway dead letter: its spillway.version is not 1; upgrade Spillway to read it", 0}},
	} {
		t.Run(name, func(t *testing.T) {
			r := withHeaders(test.before, test.after)
			p := letter.Recognise(r)
			got := facts{p.Format, p.Origin.String(), p.Group, p.Stage, p.ErrorType, p.ErrorMessage, p.Problem, p.Resends}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Error(diff)
			}
			if diff := cmp.Diff(own, p.Original.Headers.All()); diff != "" || p.NoPayload || !p.Raw.Headers.Equal(r.Headers) {
				t.Errorf("the original is not what failed: no payload %v\n%s", p.NoPayload, diff)
			}
		})
	}
}

func TestSpillwayLetterKeepsAnotherFrameworksHeaders(t *testing.T) {
	source := managertest.Streams(managertest.Order(1, "k"), "earlier")
	source.Topic, source.Key, source.Value = "orders", nil, nil
	p := letter.Recognise(managertest.Spillway(source, "later", 2))
	if p.Format != "spillway" || p.ErrorMessage != "later" || p.Resends != 2 || p.NoPayload || !p.Original.Headers.Equal(source.Headers) {
		t.Errorf("got %+v", p.Letter)
	}
}

func TestSpillwayLetterWithConnectsHeadersIsStillSpillways(t *testing.T) {
	source := managertest.Order(1, "k")
	for topic, want := range map[string]string{"orders": "spillway", "billing.dlq": "kafka-connect"} { // A connector can read a dead-letter topic.
		r := managertest.Spillway(source, "e", 0)
		r.Headers = record.NewHeaders(append(r.Headers.All(), prefixed("__connect.errors.", "topic", topic, "partition", "0", "offset", "1")...)...)
		p := letter.Recognise(r)
		if p.Format != want || p.Original.Headers.Equal(source.Headers) != (want == "spillway") {
			t.Errorf("from %s: got %s with the headers %q", topic, p.Format, p.Original.Headers.All())
		}
	}
}

func TestMissingPayloadIsToldFromATombstone(t *testing.T) {
	for key, want := range map[string]bool{"": true, "k": false} {
		r := managertest.Streams(record.Record{Topic: "orders"}, "send failed")
		if key != "" {
			r.Key = []byte(key)
		}
		if got := letter.Recognise(r).NoPayload; got != want {
			t.Errorf("key %q: NoPayload is %v", key, got)
		}
	}
}

func TestSmallRyesUndecodableBytesComeBack(t *testing.T) {
	headers := append(prefixed("dead-letter-", "topic", "orders"), prefixed("deserialization-failure-", "reason", "bad", "data", "\xff{")...)
	p := letter.Recognise(record.Record{Key: []byte("k"), Headers: record.NewHeaders(headers...)})
	if string(p.Original.Value) != "\xff{" || p.Original.Headers.Len() != 0 || p.NoPayload || p.Stage != "deserialize" {
		t.Errorf("got %+v, %+v", p.Original, p.Letter)
	}
	if p = letter.Recognise(record.Record{Key: []byte("k"), Headers: record.NewHeaders(headers[:2]...)}); !p.NoPayload {
		t.Error("a letter that lost its undecodable value would be resent as a tombstone")
	}
}

func TestFingerprintIgnoresWhatDiffersBetweenLetters(t *testing.T) {
	causes := map[string][]string{
		`Post "…": dial tcp #:#: i/o timeout after #`: {`Post "http://a/1": dial tcp 10.0.0.1:80: i/o timeout after 1.5s`, `Post "http://b/2\"": dial tcp 10.9.8.7:443: i/o timeout after 300ms`},
		`can't find order # for #.`:                   {"can't find order 3f2b1c9e-abcd-4bad-beef-0123456789ab for a@b.example.", "can't find order ORD-7 for c.d@e.example.\nsecond line"},
		`status 503 for items [#]`:                    {"status 503 for items [1]", "status 503 for items [200, 3, 4]"},
		`status 404 for items [#]`:                    {"status 404 for items [1]"},
		`Unrecognized token '…' in {…}`:               {`Unrecognized token 'abc' in {"a":{"b":1}}`, "Unrecognized token 'x y' in {}"},
	}
	seen := map[string]string{}
	for want, messages := range causes {
		for _, message := range messages {
			p := letter.Recognise(managertest.Streams(managertest.Order(1, "k"), message))
			if other, taken := seen[p.Fingerprint]; p.Pattern != want || taken && other != want {
				t.Errorf("%q has the pattern %q and the fingerprint of %q", message, p.Pattern, other)
			}
			seen[p.Fingerprint] = want
		}
	}
	if len(seen) != len(causes) {
		t.Errorf("%d fingerprints for %d causes", len(seen), len(causes))
	}
}

func FuzzRecognise(f *testing.F) {
	f.Add("kafka_dlt-original-offset", "\x80\x00\x00\x00\x00\x00\x00\x00", "__streams.errors.message", "'{\\")
	f.Add("spillway.version", "1", "spillway.error.message", strings.Repeat("é{", 300))
	f.Add("dead-letter-reason", "\nCaused by: \xff", "deserialization-failure-key", "true")
	f.Fuzz(func(t *testing.T, key1, value1, key2, value2 string) {
		p := letter.Recognise(withHeaders(nil, prefixed("", key1, value1, key2, value2)))
		for _, text := range []string{p.Origin.Topic, p.Group, p.Stage, p.MessageType, p.ErrorType, p.ErrorMessage, p.Pattern, p.Problem} {
			if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
				t.Errorf("no database would take %q", text)
			}
		}
		if p.Origin.Partition < -1 || p.Origin.Offset < -1 || string(p.Original.Value) != "v" {
			t.Errorf("got %+v", p)
		}
	})
}
