package registrytest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/spillway-streams/spillway/serde/registry/internal/codec"
)

// maxRequest is the store's limit, and about a real registry's.
const maxRequest = 1 << 20

// routes adds to the store what it lacks: it compiles no schema, so it finds none invalid or incompatible.
func (s *Server) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /subjects/{subject}/versions", s.register)
	mux.HandleFunc("POST /compatibility/subjects/{subject}/versions", s.tryOut)
	mux.HandleFunc("POST /compatibility/subjects/{subject}/versions/{version}", s.tryOut)
	mux.HandleFunc("GET /schemas/types", func(w http.ResponseWriter, _ *http.Request) {
		respond(w, http.StatusOK, []string{codec.JSON, codec.Protobuf, codec.Avro})
	})
	mux.HandleFunc("/", s.relay)
	return mux
}

// relay passes a request to the store, and puts its answer in the form that a real registry's has.
func (s *Server) relay(w http.ResponseWriter, req *http.Request) {
	answer := httptest.NewRecorder()
	s.store.Handler().ServeHTTP(answer, req)
	var stored sr.SubjectSchema
	switch {
	case answer.Code >= http.StatusBadRequest && !json.Valid(answer.Body.Bytes()):
		Error(answer.Code, answer.Code, "HTTP "+strconv.Itoa(answer.Code)+" "+http.StatusText(answer.Code)).ServeHTTP(w, req)
		return
	case req.URL.Query().Get("format") == "serialized" && json.Unmarshal(answer.Body.Bytes(), &stored) == nil && stored.Type == sr.TypeProtobuf:
		compiled, err := s.compile(stored.Subject, stored.Schema)
		if file, ok := compiled.(*codec.ProtobufSchema); ok {
			stored.Schema.Schema, err = codec.Serialized(file.File)
		}
		if err == nil {
			respond(w, http.StatusOK, stored)
			return
		}
	}
	forward(w, answer)
}

func forward(w http.ResponseWriter, answer *httptest.ResponseRecorder) {
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}

// ask makes a request of the store. The path is a pattern with a place for subject.
func (s *Server) ask(method, path, subject string, body []byte) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	s.store.Handler().ServeHTTP(answer, httptest.NewRequest(method, fmt.Sprintf(path, url.PathEscape(subject)), bytes.NewReader(body)))
	return answer
}

// query leaves into alone if the store has no answer.
func (s *Server) query(path, subject string, into any) {
	if answer := s.ask(http.MethodGet, path, subject, nil); answer.Code == http.StatusOK {
		_ = json.Unmarshal(answer.Body.Bytes(), into)
	}
}

// candidate returns a request's schema and its body. If the schema is nil, it has answered.
func (s *Server) candidate(w http.ResponseWriter, req *http.Request) (codec.Schema, []byte) {
	body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxRequest))
	if err != nil {
		Error(http.StatusUnprocessableEntity, 42209, "Schema is too large").ServeHTTP(w, req)
		return nil, nil
	}
	var schema sr.Schema
	var compiled codec.Schema
	if err = json.Unmarshal(body, &schema); err == nil {
		compiled, err = s.compile(req.PathValue("subject"), schema)
	}
	if err != nil {
		Error(http.StatusUnprocessableEntity, 42201, err.Error()).ServeHTTP(w, req)
	}
	return compiled, body
}

func (s *Server) register(w http.ResponseWriter, req *http.Request) {
	compiled, body := s.candidate(w, req)
	if compiled == nil {
		return
	}
	subject := req.PathValue("subject")
	s.writing.Lock()
	defer s.writing.Unlock()
	// A version that the subject has already is not checked against the later ones.
	if s.ask(http.MethodPost, "/subjects/%s", subject, body).Code != http.StatusOK {
		if err := s.compatible(subject, compiled, s.versionsOf(subject)); err != nil {
			Error(http.StatusConflict, 409, err.Error()).ServeHTTP(w, req)
			return
		}
	}
	answer := s.ask(http.MethodPost, "/subjects/%s/versions", subject, body)
	// The store answers with an id alone. Writers of the header form need the GUID, which a look-up has.
	if whole := s.ask(http.MethodPost, "/subjects/%s", subject, body); answer.Code == http.StatusOK && whole.Code == http.StatusOK {
		answer = whole
	}
	forward(w, answer)
}

func (s *Server) tryOut(w http.ResponseWriter, req *http.Request) {
	compiled, _ := s.candidate(w, req)
	if compiled == nil {
		return
	}
	subject := req.PathValue("subject")
	versions := s.versionsOf(subject)
	if asked := req.PathValue("version"); asked == "latest" || asked == "-1" {
		versions = versions[max(len(versions)-1, 0):]
	} else if asked != "" {
		versions = slices.DeleteFunc(versions, func(v sr.SubjectSchema) bool { return strconv.Itoa(v.Version) != asked })
		if len(versions) == 0 {
			Error(http.StatusNotFound, 40402, "Version not found").ServeHTTP(w, req)
			return
		}
	}
	messages := []string{}
	if err := s.compatible(subject, compiled, versions); err != nil {
		messages = append(messages, err.Error())
	}
	respond(w, http.StatusOK, map[string]any{"is_compatible": len(messages) == 0, "messages": messages})
}

// compatible applies a subject's level. Of Protobuf and JSON schemas it checks only that the format stays.
func (s *Server) compatible(subject string, candidate codec.Schema, versions []sr.SubjectSchema) error {
	var config struct {
		Level string `json:"compatibilityLevel"`
	}
	s.query("/config/%s?defaultToGlobal=true", subject, &config)
	direction, transitive := strings.CutSuffix(config.Level, "_TRANSITIVE")
	if direction == "NONE" {
		return nil
	}
	if !transitive {
		versions = versions[max(len(versions)-1, 0):]
	}
	for _, version := range versions {
		earlier, err := s.compile(subject, version.Schema)
		if err == nil {
			err = compare(direction, earlier, candidate)
		}
		if err != nil {
			return fmt.Errorf("the schema is not %s compatible with version %d: %w", config.Level, version.Version, err)
		}
	}
	return nil
}

func compare(direction string, earlier, later codec.Schema) (err error) {
	if fmt.Sprintf("%T", earlier) != fmt.Sprintf("%T", later) {
		return errors.New("it is of another format")
	}
	before, isAvro := earlier.(*codec.AvroSchema)
	after, _ := later.(*codec.AvroSchema)
	if isAvro && direction != "FORWARD" {
		err = avro.CheckCompatibility(before.Whole, after.Whole)
	}
	if isAvro && direction != "BACKWARD" && err == nil {
		err = avro.CheckCompatibility(after.Whole, before.Whole)
	}
	return err
}

func (s *Server) compile(subject string, schema sr.Schema) (codec.Schema, error) {
	source, err := s.gather(subject, schema, map[sr.SchemaReference]*codec.Source{})
	if err != nil {
		return nil, err
	}
	source.Strict = source.Format != codec.Avro // A real registry takes an Avro default of the wrong type.
	return codec.Compile(source)
}

// gather meets no cycle: the store takes references only to versions that it has already.
func (s *Server) gather(subject string, schema sr.Schema, seen map[sr.SchemaReference]*codec.Source) (*codec.Source, error) {
	source := &codec.Source{Format: schema.Type.String(), Text: schema.Schema}
	for _, reference := range schema.References {
		if parts := strings.SplitAfterN(subject, ":", 3); len(parts) == 3 && parts[0] == ":" && !strings.HasPrefix(reference.Subject, ":") {
			reference.Subject = ":" + parts[1] + reference.Subject // A reference is in the context of the subject that has it.
		}
		if seen[reference] == nil {
			var stored sr.SubjectSchema
			s.query("/subjects/%s/versions/"+strconv.Itoa(reference.Version), reference.Subject, &stored)
			if stored.Version == 0 {
				return nil, fmt.Errorf("reference %q: subject %q has no version %d", reference.Name, reference.Subject, reference.Version)
			}
			inner, err := s.gather(reference.Subject, stored.Schema, seen)
			if err != nil {
				return nil, err
			}
			seen[reference] = inner
		}
		source.Imports = append(source.Imports, codec.Import{Name: reference.Name, Source: seen[reference]})
	}
	return source, nil
}
