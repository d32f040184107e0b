// Package letter reads dead letters, whichever framework wrote them. It does no I/O, never changes
// the record that it is given, and never refuses one: what it cannot read, it reports as a Problem.
package letter

import (
	"errors"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/record"
)

// ID names a stored letter. It is text in JSON, so that clients treat it as opaque.
type ID int64

// String returns the id in decimal.
func (id ID) String() string { return strconv.FormatInt(int64(id), 10) }

// MarshalText returns String.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what String wrote.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || n < 0 {
		return errors.New("a letter's id is a whole number")
	}
	*id = ID(n)
	return nil
}

// State is where a letter stands in triage.
type State string

// The states. New and Scheduled are open; the rest are finished.
const (
	New         State = "new"
	Scheduled   State = "scheduled"
	Resent      State = "resent"
	FailedAgain State = "failed_again"
	Dismissed   State = "dismissed"
	Handled     State = "handled_elsewhere"
)

// States returns every state, open ones first.
func States() []State { return []State{New, Scheduled, Resent, FailedAgain, Dismissed, Handled} }

// Label returns the state as people read it.
func (s State) Label() string { return strings.ReplaceAll(string(s), "_", " ") }

// Place is a position in Kafka.
type Place struct {
	Topic     string `json:"topic" doc:"Empty if unknown."`
	Partition int32  `json:"partition" doc:"-1 if unknown."`
	Offset    int64  `json:"offset" doc:"-1 if unknown."`
}

// Exact reports whether the place names one record.
func (p Place) Exact() bool { return p.Topic != "" && p.Partition >= 0 && p.Offset >= 0 }

// String returns as much of topic[partition]@offset as is known.
func (p Place) String() string {
	if p.Exact() {
		return record.Origin(p).String()
	}
	return p.Topic
}

// Letter is what the manager knows of a dead letter, without its bytes.
type Letter struct {
	ID       ID     `json:"id"`
	State    State  `json:"state" enum:"new,scheduled,resent,failed_again,dismissed,handled_elsewhere"`
	Workflow string `json:"workflow"`
	Format   string `json:"format" doc:"The framework that wrote the letter, or unknown."`
	Problem  string `json:"problem,omitempty" doc:"What could not be read from its headers."`

	Origin      Place  `json:"origin" doc:"Where the record was when it failed."`
	FirstOrigin *Place `json:"first_origin,omitempty" doc:"Where it was before any resend, if that differs."`
	ReadAt      Place  `json:"read_at" doc:"The dead-letter topic or table that it came from."`

	Group        string `json:"group"`
	Stage        string `json:"stage"`
	MessageType  string `json:"message_type"`
	ErrorType    string `json:"error_type"`
	ErrorMessage string `json:"error_message" doc:"In lists, its first 1,000 characters."`
	Fingerprint  string `json:"fingerprint" doc:"The same for all letters of one cause."`

	Key       string            `json:"key" doc:"The start of the key, as text or hex."`
	Size      int               `json:"size" doc:"Bytes in the value."`
	NoPayload bool              `json:"no_payload" doc:"The letter came without the record's key and value."`
	Fetched   bool              `json:"fetched" doc:"The record has since been fetched from its origin."`
	Edited    bool              `json:"edited"`
	Traits    map[string]string `json:"traits,omitempty"`

	FailedAt   time.Time `json:"failed_at"`
	IngestedAt time.Time `json:"ingested_at"`

	RedriveTopic string `json:"redrive_topic,omitempty"`
	Resends      int    `json:"resends" doc:"How often the record had been resent before this failure."`
	Previous     ID     `json:"previous,omitempty" doc:"The letter whose resend failed and became this one."`
	Next         ID     `json:"next,omitempty" doc:"The letter that this one's resend became."`
	Job          int64  `json:"job,omitempty" doc:"The last job that took the letter."`
}

// Source returns where the record was before any resend.
func (l *Letter) Source() Place {
	if l.FirstOrigin != nil {
		return *l.FirstOrigin
	}
	return l.Origin
}

// Label is names.Label, but does not copy the short ASCII text that most labels are.
func Label(text string) string {
	for i := range len(text) {
		if i == 255 || text[i] < ' ' || text[i] > '~' {
			return names.Label(text)
		}
	}
	return text
}

// Clean returns text as valid UTF-8 without NUL, which every database takes.
func Clean(text string) string {
	if !utf8.ValidString(text) {
		text = strings.ToValidUTF8(text, "\uFFFD")
	}
	return strings.ReplaceAll(text, "\x00", "\uFFFD")
}

// ShortType drops the package from a Java class's name. A Go type has one dot, and keeps it.
func ShortType(errorType string) string {
	if strings.Count(errorType, ".") < 2 {
		return errorType
	}
	return errorType[strings.LastIndex(errorType, ".")+1:]
}

// Gist puts an error's root cause first, for where one line is all there is room for.
func Gist(message string) string {
	head, cause, found := strings.Cut(message, causedBy)
	if !found {
		return message
	}
	if class, text, named := strings.Cut(cause, ": "); named && !strings.Contains(class, " ") {
		cause = ShortType(class) + ": " + text
	}
	return cause + " ← " + head
}
