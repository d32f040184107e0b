package kafkatest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/record"
)

// Delimiters for kcat's input, which no test record holds.
const (
	keyEnd    = "\x1f"
	recordEnd = "\x1e"
)

// run is records that one call of kcat can write: it takes the partition and headers as arguments.
type run []record.Record

// kcatRuns reports false for what kcat cannot write: timestamps, empty keys and values, binary data.
// It does too for so many runs that starting a process for each would take long.
func kcatRuns(records []record.Record) ([]run, bool) {
	plain := func(data []byte) bool {
		return data == nil || (len(data) > 0 && utf8.Valid(data) && !bytes.ContainsAny(data, keyEnd+recordEnd+"\x00"))
	}
	var runs []run
	for _, r := range records {
		possible := r.Timestamp.IsZero() && plain(r.Key) && plain(r.Value)
		for _, h := range r.Headers.All() {
			possible = possible && plain(h.Value) && plain([]byte(h.Key)) && !strings.Contains(h.Key, "=")
		}
		if !possible {
			return nil, false
		}
		if last := len(runs) - 1; last >= 0 && runs[last][0].Topic == r.Topic && runs[last][0].Partition == r.Partition && runs[last][0].Headers.Equal(r.Headers) {
			runs[last] = append(runs[last], r)
		} else {
			runs = append(runs, run{r})
		}
	}
	return runs, len(runs) <= 50
}

func kcat(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "kcat", args...)
	command.Stdin, command.Stderr = bytes.NewReader(input), &stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("kcat %q: %w: %s", args, err, &stderr)
	}
	return output, nil
}

func kcatWrite(ctx context.Context, broker string, runs []run) error {
	for _, records := range runs {
		first := records[0]
		args := []string{
			"-P", "-b", broker, "-t", first.Topic, "-p", strconv.Itoa(int(first.Partition)), "-Z", "-K", keyEnd, "-D", recordEnd,
			"-X", "enable.idempotence=false", "-X", "max.in.flight=1", "-X", "message.max.bytes=1048588",
		}
		for _, h := range first.Headers.All() {
			if h.Value != nil {
				h.Key += "=" + string(h.Value)
			}
			args = append(args, "-H", h.Key)
		}
		var input []byte
		for _, r := range records {
			input = fmt.Appendf(input, "%s%s%s%s", r.Key, keyEnd, r.Value, recordEnd)
		}
		if _, err := kcat(ctx, input, args...); err != nil {
			return err
		}
	}
	return nil
}

var errNotText = errors.New("the topic holds binary data, which kcat's JSON cannot carry")

func kcatRead(ctx context.Context, broker, topic string) ([]record.Record, error) {
	output, err := kcat(ctx, nil, "-C", "-b", broker, "-t", topic, "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10", "-X", "allow.auto.create.topics=false")
	if err != nil {
		return nil, err
	}
	if !utf8.Valid(output) {
		return nil, errNotText
	}
	raw := func(text *string) []byte {
		if text == nil {
			return nil
		}
		return []byte(*text)
	}
	var records []record.Record
	for line := range bytes.Lines(output) {
		var in struct {
			Partition    int32
			Offset, TS   int64
			Headers      []*string
			Key, Payload *string
		}
		if err := json.Unmarshal(line, &in); err != nil {
			return nil, fmt.Errorf("reading kcat's output: %w", err)
		}
		r := record.Record{Topic: topic, Partition: in.Partition, Offset: in.Offset, Key: raw(in.Key), Value: raw(in.Payload), Timestamp: time.UnixMilli(in.TS)}
		for pair := range slices.Chunk(in.Headers, 2) {
			r.Headers.Add(*pair[0], raw(pair[1]))
		}
		records = append(records, r)
	}
	slices.SortStableFunc(records, func(a, b record.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	return records, nil
}
