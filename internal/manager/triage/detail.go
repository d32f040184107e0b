package triage

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

// Record is a Kafka record in JSON. Its bytes are base64, and null when they are null.
type Record struct {
	Key       []byte   `json:"key" nullable:"true"`
	Value     []byte   `json:"value" nullable:"true"`
	Headers   []Header `json:"headers"`
	Timestamp int64    `json:"timestamp,omitempty" doc:"Milliseconds since 1970, if known."`
}

// Header is one header of a Record.
type Header struct {
	Key    string `json:"key"`
	RawKey []byte `json:"key_base64,omitempty" doc:"The key, if it is not UTF-8."`
	Value  []byte `json:"value" nullable:"true"`
}

func toRecord(r record.Record) Record {
	out := Record{Key: r.Key, Value: r.Value, Headers: []Header{}, Timestamp: max(r.Timestamp.UnixMilli(), 0)}
	for _, h := range r.Headers.All() {
		header := Header{Key: h.Key, Value: h.Value}
		if !utf8.ValidString(h.Key) {
			header.RawKey = []byte(h.Key)
		}
		out.Headers = append(out.Headers, header)
	}
	return out
}

// Complete is a letter with all of its bytes.
type Complete struct {
	letter.Letter
	Original Record  `json:"original" doc:"The record that failed, without the framework's error headers."`
	Raw      Record  `json:"raw" doc:"The letter as it was read."`
	Edit     *Record `json:"edit,omitempty" doc:"What is resent in place of the original."`
}

func complete(l *store.Full) Complete {
	out := Complete{Letter: l.Letter, Original: toRecord(l.Original()), Raw: toRecord(l.Parsed.Raw)}
	if l.EditedRecord != nil {
		out.Edit = new(toRecord(*l.EditedRecord))
	}
	return out
}

// Detail is a letter as a person reads it.
type Detail struct {
	Complete
	KeyView   payload.View  `json:"key_view"`
	ValueView payload.View  `json:"value_view"`
	EditView  *payload.View `json:"edit_view,omitempty" doc:"The edited value."`
	Stack     string        `json:"stack,omitempty"`
	Details   []letter.Fact `json:"details,omitempty"`
	Target    string        `json:"target,omitempty" doc:"Where a resend goes unless another topic is named."`
	History   []store.Event `json:"history" doc:"Oldest first."`
}

// Detail returns one letter.
func (s *Service) Detail(ctx context.Context, id letter.ID) (*Detail, error) {
	l, err := s.Store.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	history, err := s.Store.History(ctx, id)
	if err != nil {
		return nil, err
	}
	arrival := store.Event{At: l.IngestedAt, Actor: store.System, Action: "ingested", Detail: "from " + l.ReadAt.String()}
	d := &Detail{Complete: complete(l), Stack: l.Parsed.Stack, Details: l.Parsed.AllDetails(), History: slices.Insert(history, 0, arrival)}
	d.Target, _, _ = s.route(l, store.Target{}) // A dry run says why there is none.

	// A registry that is down must not keep the letter from being shown.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	d.KeyView, d.ValueView = s.Decoder.Show(ctx, l.Original(), true), s.Decoder.Show(ctx, l.Original(), false)
	if l.EditedRecord != nil {
		d.EditView = new(s.Decoder.Show(ctx, *l.EditedRecord, false))
	}
	return d, nil
}

// Content is a key or a value in an Edit. It has exactly one field.
type Content struct {
	Text   *string `json:"text,omitempty"`
	Base64 *[]byte `json:"base64,omitempty"`
	Null   bool    `json:"null,omitempty"`
}

func (c *Content) replace(data *[]byte) error {
	switch {
	case c == nil:
	case c.Text != nil && c.Base64 == nil && !c.Null:
		*data = []byte(*c.Text)
	case c.Text == nil && c.Base64 != nil && !c.Null:
		*data = append([]byte{}, *c.Base64...)
	case c.Text == nil && c.Base64 == nil && c.Null:
		*data = nil
	default:
		return store.Errorf(store.ErrInvalid, "a key or a value needs exactly one of text, base64 and null")
	}
	return nil
}

// Edit changes what a letter's resend holds. What it leaves out stays as it is.
type Edit struct {
	Key     *Content  `json:"key,omitempty"`
	Value   *Content  `json:"value,omitempty"`
	Headers *[]Header `json:"headers,omitempty" doc:"All of the headers."`
	Reason  string    `json:"reason" maxLength:"1000"`
}

// Edit stores an edit beside the original.
func (s *Service) Edit(ctx context.Context, id letter.ID, edit Edit, actor string) error {
	l, err := s.Store.Get(ctx, id)
	if err != nil {
		return err
	}
	if l.NoPayload && !l.Fetched {
		return store.Errorf(store.ErrConflict, "letter %d came without its payload; fetch the original first", id)
	}
	r := l.Current()
	if err := cmp.Or(edit.Key.replace(&r.Key), edit.Value.replace(&r.Value), checkReason(edit.Reason, true)); err != nil {
		return err
	}
	if edit.Headers != nil {
		headers := make([]record.Header, len(*edit.Headers))
		for i, h := range *edit.Headers {
			headers[i] = record.Header{Key: cmp.Or(string(h.RawKey), h.Key), Value: h.Value}
		}
		r.Headers = record.NewHeaders(headers...)
	} else if edit.Key == nil && edit.Value == nil {
		return store.Errorf(store.ErrInvalid, "the edit changes nothing")
	}
	return s.Store.SetVersion(ctx, id, store.Edited, &r, store.Cause{Actor: actor, Reason: edit.Reason})
}

// ErrUnavailable means that Kafka could not be asked.
var ErrUnavailable = errors.New("unavailable")

// FetchOriginal gets the record of a letter that came without it from the topic where it failed.
func (s *Service) FetchOriginal(ctx context.Context, id letter.ID, actor string) error {
	l, err := s.Store.Get(ctx, id)
	switch {
	case err != nil:
		return err
	case !l.NoPayload || l.Fetched:
		return store.Errorf(store.ErrConflict, "letter %d already has its payload", id)
	case !l.Origin.Exact():
		return store.Errorf(store.ErrConflict, "letter %d does not say where the original is", id)
	}
	err = s.fetch(ctx, l, store.Cause{Actor: actor, Reason: "it came without its payload"})
	switch handlers.ClassOf(err) {
	case handlers.ClassBadRecord:
		return store.Errorf(store.ErrConflict, "%v", err)
	case handlers.ClassOutage, handlers.ClassFatal:
		return store.Errorf(ErrUnavailable, "%v", err)
	}
	return err
}
