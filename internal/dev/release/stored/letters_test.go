package stored_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/engine"
	"github.com/spillway-streams/spillway/internal/engine/envelope"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/record"
)

// wire is a Kafka record in a fixture. Every field but the time is base64, or null.
type wire struct {
	Key, Value []byte
	Headers    [][2][]byte `json:",omitempty"`
	Timestamp  int64       `json:",omitempty"`
}

// topic returns the records of a fixture that stands for a Kafka topic.
func topic(t *testing.T, name string, write func() []record.Record) (stored []record.Record) {
	t.Helper()
	data := fixture(t, name, func() (lines []byte) {
		for _, r := range write() {
			w := wire{Key: r.Key, Value: r.Value, Timestamp: r.Timestamp.UnixMilli()}
			for _, h := range r.Headers.All() {
				w.Headers = append(w.Headers, [2][]byte{[]byte(h.Key), h.Value})
			}
			lines = append(append(lines, mt.Must(json.Marshal(w))(t)...), '\n')
		}
		return lines
	})
	for line := range bytes.Lines(data) {
		var w wire
		mt.Check(t, json.Unmarshal(line, &w))
		r := record.Record{Key: w.Key, Value: w.Value, Timestamp: time.UnixMilli(w.Timestamp)}
		for _, h := range w.Headers {
			r.Headers.Add(string(h[0]), h[1])
		}
		stored = append(stored, r)
	}
	return stored
}

func deliver(t *testing.T, sink handlers.Sink, letters ...handlers.Letter) {
	t.Helper()
	writer := mt.Must(sink.Open(t.Context(), handlers.SinkEnv{App: "shop", Stream: "orders", Group: "shop.orders", Topic: "orders"}))(t)
	mt.Check(t, writer.Write(t.Context(), letters))
	mt.Check(t, writer.Close())
}

func TestLetterHeadersV1(t *testing.T) {
	var got []handlers.Letter
	for _, r := range topic(t, "letter-headers-v1.jsonl", func() (written []record.Record) {
		for _, l := range letters() {
			written = append(written, deadletter.ToRecord(l))
		}
		return written
	}) {
		got = append(got, mt.Must(deadletter.FromRecord(r))(t))
	}
	equal(t, "the letters", letters(), got)
}

func TestLetterFileV1(t *testing.T) {
	data := fixture(t, "letter-file-v1.jsonl", func() []byte {
		path := filepath.Join(t.TempDir(), "letters.jsonl")
		deliver(t, deadletter.File(path), letters()...)
		return mt.Must(os.ReadFile(path))(t)
	})

	// A later release appends to the same file.
	path := filepath.Join(t.TempDir(), "letters.jsonl")
	mt.Check(t, os.WriteFile(path, data, 0o600))
	deliver(t, deadletter.File(path), letters()[0])
	var got []handlers.Letter
	for l, err := range deadletter.ReadLines(bytes.NewReader(mt.Must(os.ReadFile(path))(t))) {
		mt.Check(t, err)
		got = append(got, l)
	}
	equal(t, "the letters", append(letters(), letters()[0]), got)
}

func TestParkedEnvelopeV1(t *testing.T) {
	const topicID = "6d1f0c2ab8e94b7c9a35e0f1d2c3b4a5"
	r := records()
	want := []envelope.Envelope{
		{TopicID: topicID, Record: r[0], Attempts: 2, FirstFailure: failedAt, Due: failedAt.Add(time.Minute), TraceParent: traceParent},
		{TopicID: topicID, Record: r[1]},
		{TopicID: topicID, Record: r[2]},
	}
	var got []envelope.Envelope
	for _, parked := range topic(t, "parked-envelope-v1.jsonl", func() (written []record.Record) {
		for _, e := range want {
			written = append(written, record.Record{Key: envelope.Key(e.TopicID, e.Record.Offset), Value: envelope.Encode(&e), Timestamp: failedAt})
		}
		return written
	}) {
		e := mt.Must(envelope.Decode(parked.Value))(t)
		equal(t, "the key of its tombstone", parked.Key, envelope.Key(e.TopicID, e.Record.Offset))
		got = append(got, e)
	}
	equal(t, "the envelopes", want, got)
}

func TestOffsetMetadataV1(t *testing.T) {
	want := engine.OffsetMetadata{TopicID: "first-0123456789abcdef01234567", Parked: engine.ParkedSummary{TopicID: "bR8MKrjpS3yaNeDx0sO0pQ", Count: 3, Oldest: 1187}}
	stored := fixture(t, "offset-metadata-v1.txt", func() []byte { return []byte(want.Encode()) })
	equal(t, "the metadata", want, mt.Must(engine.DecodeOffsetMetadata(string(stored)))(t))
	for _, foreign := range []string{"", "billing-3f1c-member-id", "AgAAAYz1"} {
		equal(t, "another program's metadata", engine.OffsetMetadata{}, mt.Must(engine.DecodeOffsetMetadata(foreign))(t))
	}
	if _, err := engine.DecodeOffsetMetadata("spillway:2:{}"); err == nil {
		t.Error("a later version was read")
	}
}
