package deadletter

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

const (
	lineVersion = 1
	// maxLine fits a record of Kafka's largest request, 100 MiB, in base64 with its diagnostics.
	maxLine = 256 << 20
)

// line is one letter in a file. Byte slices are base64, and null when nil.
type line struct {
	Version      int            `json:"version"`
	ID           string         `json:"id"`
	Topic        string         `json:"topic"`
	Partition    int32          `json:"partition"`
	Offset       int64          `json:"offset"`
	Timestamp    int64          `json:"timestamp"`
	MessageType  string         `json:"message_type"`
	Group        string         `json:"group"`
	Stream       string         `json:"stream"`
	Node         string         `json:"node"`
	Stage        handlers.Stage `json:"stage"`
	Part         handlers.Part  `json:"part,omitempty"`
	Class        handlers.Class `json:"class"`
	Destination  string         `json:"destination,omitempty"`
	ErrorType    string         `json:"error_type"`
	ErrorMessage string         `json:"error_message"`
	ErrorChain   []string       `json:"error_chain,omitempty"`
	Stack        string         `json:"stack,omitempty"`
	Trimmed      bool           `json:"trimmed,omitempty"`
	Attempts     int            `json:"attempts"`
	FailedAt     int64          `json:"failed_at"`
	Redrives     int            `json:"redrives"`
	RedriveTopic string         `json:"redrive_topic,omitempty"`
	TraceParent  string         `json:"traceparent,omitempty"`
	Key          []byte         `json:"key"`
	Value        []byte         `json:"value"`
	Headers      []lineHeader   `json:"headers"`
}

type lineHeader struct {
	Key string `json:"key"`
	// RawKey is set if the key is not UTF-8, which a JSON string would change.
	RawKey []byte `json:"key_base64,omitempty"`
	Value  []byte `json:"value"`
}

// encodeLine returns l as JSON with a line break.
func encodeLine(l *handlers.Letter) ([]byte, error) {
	out := line{
		Version: lineVersion, ID: l.ID,
		Topic: l.Record.Topic, Partition: l.Record.Partition, Offset: l.Record.Offset, Timestamp: l.Record.Timestamp.UnixMilli(),
		MessageType: l.MessageType, Group: l.Group, Stream: l.Stream, Node: l.Node,
		Stage: l.Stage, Part: l.Part, Class: l.Class, Destination: l.Destination,
		ErrorType: l.ErrorType, ErrorMessage: l.ErrorMessage, ErrorChain: l.ErrorChain, Stack: l.Stack, Trimmed: l.Trimmed,
		Attempts: l.Attempts, FailedAt: l.FailedAt.UnixMilli(), Redrives: l.Redrives, RedriveTopic: l.RedriveTopic, TraceParent: l.TraceParent,
		Key: l.Record.Key, Value: l.Record.Value, Headers: []lineHeader{},
	}
	for _, h := range l.Record.Headers.All() {
		header := lineHeader{Key: h.Key, Value: h.Value}
		if !utf8.ValidString(h.Key) {
			header.RawKey = []byte(h.Key)
		}
		out.Headers = append(out.Headers, header)
	}
	data, err := json.Marshal(out)
	return append(data, '\n'), err
}

func decodeLine(data []byte) (handlers.Letter, error) {
	var in line
	if err := json.Unmarshal(data, &in); err != nil {
		return handlers.Letter{}, fmt.Errorf("%w: %w", ErrNotLetter, err)
	}
	if in.Version != lineVersion {
		return handlers.Letter{}, fmt.Errorf("%w: its version is %d, and this Spillway reads %d", ErrNotLetter, in.Version, lineVersion)
	}
	headers := make([]record.Header, len(in.Headers))
	for i, h := range in.Headers {
		headers[i] = record.Header{Key: h.Key, Value: h.Value}
		if h.RawKey != nil {
			headers[i].Key = string(h.RawKey)
		}
	}
	l := handlers.Letter{
		ID: in.ID,
		Record: record.Record{
			Topic: in.Topic, Partition: in.Partition, Offset: in.Offset, Timestamp: time.UnixMilli(in.Timestamp),
			Key: in.Key, Value: in.Value, Headers: record.NewHeaders(headers...),
		},
		MessageType: in.MessageType, Group: in.Group, Stream: in.Stream, Node: in.Node,
		Stage: in.Stage, Part: in.Part, Class: in.Class, Destination: in.Destination,
		ErrorType: in.ErrorType, ErrorMessage: in.ErrorMessage, ErrorChain: in.ErrorChain, Stack: in.Stack, Trimmed: in.Trimmed,
		Attempts: in.Attempts, FailedAt: time.UnixMilli(in.FailedAt), Redrives: in.Redrives, RedriveTopic: in.RedriveTopic, TraceParent: in.TraceParent,
	}
	if err := checkIdentity(&l); err != nil {
		return handlers.Letter{}, notLetter(err)
	}
	return l, nil
}

// ReadLines reads the letters of a file that File wrote. A damaged line yields an error that matches
// ErrNotLetter and gives its number, and reading goes on. A crash can leave one such line; its letter
// was not committed, so it follows again in full. A line is limited to 256 MiB.
func ReadLines(r io.Reader) iter.Seq2[handlers.Letter, error] {
	return func(yield func(handlers.Letter, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(nil, maxLine)
		number := 0
		for scanner.Scan() {
			number++
			data := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\uFEFF")))
			if len(data) == 0 {
				continue
			}
			letter, err := decodeLine(data)
			if err != nil {
				err = fmt.Errorf("line %d: %w", number, err)
			}
			if !yield(letter, err) {
				return
			}
		}
		if err := scanner.Err(); err != nil {
			if errors.Is(err, bufio.ErrTooLong) {
				err = fmt.Errorf("it is longer than %d MiB", maxLine>>20)
			}
			yield(handlers.Letter{}, fmt.Errorf("line %d: %w", number+1, err))
		}
	}
}
