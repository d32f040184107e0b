package deadletter

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/record"
)

const (
	headerVersion = "1"
	ownPrefix     = "spillway."
	// escapedPrefix replaces ownPrefix on the source record's headers. Those come back whole,
	// and can never be taken for the letter's own.
	escapedPrefix = "spillway.original."
)

// ErrNotLetter means that a record or a line is not a letter in a form that this version reads.
var ErrNotLetter = errinfo.Sentinel("not_a_letter", "not a Spillway dead letter")

// textKeys are the headers that are copied to and from a letter's fields as they are.
var textKeys = [...]string{
	ownPrefix + "id", ownPrefix + "topic", ownPrefix + "group", ownPrefix + "stream", ownPrefix + "node",
	ownPrefix + "stage", ownPrefix + "part", ownPrefix + "class", ownPrefix + "message.type", ownPrefix + "destination",
	ownPrefix + "redrive.topic", ownPrefix + "traceparent", ownPrefix + "error.type", ownPrefix + "error.message",
}

// textFields is in the order of textKeys. Were the two one table, each letter would escape to the heap.
func textFields(l *handlers.Letter) [len(textKeys)]*string {
	return [...]*string{
		&l.ID, &l.Record.Topic, &l.Group, &l.Stream, &l.Node,
		(*string)(&l.Stage), (*string)(&l.Part), (*string)(&l.Class), &l.MessageType, &l.Destination,
		&l.RedriveTopic, &l.TraceParent, &l.ErrorType, &l.ErrorMessage,
	}
}

// ToRecord returns l as a dead-letter topic holds it: the source's key, value and headers, then
// headers named spillway.*, with the failure time as its timestamp. Its Topic is left empty.
// Written to l.RedriveTopic, the same record redrives the letter.
func ToRecord(l handlers.Letter) record.Record {
	original := zerocopy.Headers(l.Record.Headers).List()
	// Room for the version, the numbers and the chain. The rare stack makes both grow.
	fields, count, size := textFields(&l), len(original)+8, 56
	for _, field := range fields {
		count, size = count+min(len(*field), 1), size+len(*field)
	}
	list := make([]zerocopy.Header, 0, count)
	for _, h := range original {
		if rest, ok := strings.CutPrefix(h.Key, ownPrefix); ok {
			h.Key = escapedPrefix + rest
		}
		list = append(list, h)
	}
	// The values share one buffer, and each is clipped to its own part.
	values := make([]byte, 0, size)
	put := func(key string, extended []byte) {
		list, values = append(list, zerocopy.Header{Key: key, Value: slices.Clip(extended)}), extended[len(extended):]
	}
	add := func(key, text string) {
		if !utf8.ValidString(text) {
			text = strings.ToValidUTF8(text, "\uFFFD")
		}
		if text != "" {
			put(key, append(values, text...))
		}
	}
	addNumber := func(key string, n int64) { put(key, strconv.AppendInt(values, n, 10)) }
	add(ownPrefix+"version", headerVersion)
	for i, field := range fields {
		add(textKeys[i], *field)
	}
	addNumber(ownPrefix+"partition", int64(l.Record.Partition))
	addNumber(ownPrefix+"offset", l.Record.Offset)
	addNumber(ownPrefix+"timestamp", l.Record.Timestamp.UnixMilli())
	addNumber(ownPrefix+"failed.at", l.FailedAt.UnixMilli())
	addNumber(ownPrefix+"attempts", int64(l.Attempts))
	addNumber(ownPrefix+"redrives", int64(l.Redrives))
	if len(l.ErrorChain) > 0 {
		chain, _ := json.Marshal(l.ErrorChain) // Strings always encode, and as valid UTF-8.
		list = append(list, zerocopy.Header{Key: ownPrefix + "error.chain", Value: chain})
	}
	add(ownPrefix+"error.stack", l.Stack)
	if l.Trimmed {
		add(ownPrefix+"trimmed", "true")
	}
	return record.Record{Key: l.Record.Key, Value: l.Record.Value, Headers: record.Headers(zerocopy.Wrap(list)), Timestamp: l.FailedAt}
}

// FromRecord reads a letter from a record of a dead-letter topic. The letter's Record is the
// source record again. It shares its key and value with r. The error matches ErrNotLetter.
func FromRecord(r record.Record) (handlers.Letter, error) {
	var original []zerocopy.Header
	own := ownHeaders{text: make(map[string]string, 24)}
	for _, h := range zerocopy.Headers(r.Headers).List() {
		if rest, escaped := strings.CutPrefix(h.Key, escapedPrefix); escaped {
			original = append(original, zerocopy.Header{Key: ownPrefix + rest, Value: h.Value})
		} else if strings.HasPrefix(h.Key, ownPrefix) {
			own.text[h.Key] = string(h.Value)
		} else if _, past := own.text[ownPrefix+"version"]; !past || !strings.HasPrefix(h.Key, "__connect.errors.") {
			// The source's headers come before the letter's own. Connect's after them were added by package connect.
			original = append(original, h)
		}
	}
	switch version, found := own.text[ownPrefix+"version"]; {
	case !found:
		return handlers.Letter{}, notLetter(errors.New("it has no spillway.version header"))
	case version != headerVersion:
		return handlers.Letter{}, notLetter(errors.New("its spillway.version is not " + headerVersion + "; upgrade Spillway to read it"))
	}

	l := handlers.Letter{
		Record: record.Record{
			Partition: int32(own.number("partition", 32)), Offset: own.number("offset", 64),
			Key: r.Key, Value: r.Value, Headers: record.Headers(zerocopy.Wrap(original)),
			Timestamp: time.UnixMilli(own.number("timestamp", 64)),
		},
		FailedAt: time.UnixMilli(own.number("failed.at", 64)),
		Attempts: int(own.number("attempts", 32)),
		Redrives: int(own.number("redrives", 32)),
		Stack:    own.text[ownPrefix+"error.stack"],
		Trimmed:  own.text[ownPrefix+"trimmed"] == "true",
	}
	for i, field := range textFields(&l) {
		*field = own.text[textKeys[i]]
	}
	if chain, found := own.text[ownPrefix+"error.chain"]; found && json.Unmarshal([]byte(chain), &l.ErrorChain) != nil {
		own.err = errors.New("its spillway.error.chain is not a JSON list of strings")
	}
	if own.err == nil {
		own.err = checkIdentity(&l)
	}
	if own.err != nil {
		return handlers.Letter{}, notLetter(own.err)
	}
	return l, nil
}

type ownHeaders struct {
	text map[string]string
	err  error
}

func (h *ownHeaders) number(name string, bits int) int64 {
	n, err := strconv.ParseInt(h.text[ownPrefix+name], 10, bits)
	if err != nil && h.err == nil {
		h.err = fmt.Errorf("its %s%s is missing or not a %d-bit decimal number", ownPrefix, name, bits)
	}
	return n
}

func checkIdentity(l *handlers.Letter) error {
	switch {
	case l.ID == "" || l.Record.Topic == "":
		return errors.New("it has no id or no topic")
	case l.Record.Partition < 0 || l.Record.Offset < 0 || l.Attempts < 0 || l.Redrives < 0:
		return errors.New("its partition, offset, attempts or redrives is negative")
	}
	return nil
}

func notLetter(why error) error {
	return handlers.BadRecord(errinfo.Plain(fmt.Errorf("%w: %w", ErrNotLetter, why)))
}
