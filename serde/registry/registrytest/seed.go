package registrytest

import (
	"context"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// Register adds schema and its references, as another app would, and returns its id.
// Like Encode and EncodeWithHeader, it is seen by no rule.
func (s *Server) Register(subject string, schema *registry.Schema) (int, error) {
	client, err := registry.NewClient(registry.Config{URL: s.url, Transport: direct{s.api}})
	if err != nil {
		return 0, err
	}
	defer client.Close()
	return client.Register(context.Background(), subject, schema)
}

// Encode registers a value's schema under subject, and returns the value in the prefix form.
func (s *Server) Encode(subject string, value registry.Value) ([]byte, error) {
	id, err := s.Register(subject, value.Schema())
	if err != nil {
		return nil, err
	}
	return value.Frame(id), nil
}

// EncodeWithHeader is Encode for the header form, of a record's key or of its value.
func (s *Server) EncodeWithHeader(subject string, value registry.Value, isKey bool) (record.Header, []byte, error) {
	framed, err := s.Encode(subject, value)
	if err != nil {
		return record.Header{}, nil, err
	}
	ref, rest, err := codec.ReadPrefix(framed)
	if err != nil {
		return record.Header{}, nil, err
	}
	for _, stored := range s.versionsOf(subject) {
		if stored.ID == int(ref.ID) {
			guid, err := hex.DecodeString("01" + strings.ReplaceAll(stored.GUID, "-", ""))
			split := len(rest) - len(value.Payload())
			return record.Header{Key: codec.HeaderKey(isKey), Value: append(guid, rest[:split]...)}, rest[split:], err
		}
	}
	return record.Header{}, nil, fmt.Errorf("subject %q was deleted meanwhile", subject)
}

// IDs returns the schema id of each version of subject, oldest first.
func (s *Server) IDs(subject string) []int {
	var ids []int
	for _, stored := range s.versionsOf(subject) {
		ids = append(ids, stored.ID)
	}
	return ids
}

// direct carries requests to a handler without a connection.
type direct struct{ http.Handler }

func (d direct) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer func() { _ = req.Body.Close() }()
	}
	recorder := httptest.NewRecorder()
	d.ServeHTTP(recorder, req.Clone(req.Context()))
	return recorder.Result(), nil
}

func (s *Server) versionsOf(subject string) []sr.SubjectSchema {
	var numbers []int
	s.query("/subjects/%s/versions", subject, &numbers)
	var versions []sr.SubjectSchema
	for _, number := range numbers {
		if stored, found := s.store.GetSchema(subject, number); found {
			versions = append(versions, stored)
		}
	}
	return versions
}
