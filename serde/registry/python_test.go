//go:build integration

package registry_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"os/exec"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/genproto/googleapis/api/distribution"
	"google.golang.org/genproto/googleapis/api/monitoredres"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

// job and result are the lines of a talk with testdata/peer.py, which holds the same samples.
type job struct {
	Kind       string            `json:"kind"`
	Schema     string            `json:"schema"`
	References map[string]string `json:"references"`
	Topic      string            `json:"topic"`
	Strategy   registry.Strategy `json:"strategy"`
	InHeader   bool              `json:"inHeader"`
	Data       []byte            `json:"data"`
}

type result struct {
	Data    []byte
	Headers []record.Header
	Matches bool
	Got     string
}

func python(t *testing.T, server *registrytest.Server, jobs []job) (results []result) {
	t.Helper()
	var stderr bytes.Buffer
	peer := exec.CommandContext(t.Context(), "../../.cache/registry-venv/bin/python", "testdata/peer.py", server.URL())
	peer.Stdin, peer.Stderr = bytes.NewReader(must(json.Marshal(jobs))), &stderr
	out, err := peer.Output()
	if err == nil {
		err = json.Unmarshal(out, &results)
	}
	if err != nil || len(results) != len(jobs) {
		t.Fatalf("the Python peer, which .ci/parts/registry.sh installs: %v\n%s", err, &stderr)
	}
	return results
}

func pythonReads(t *testing.T, server *registrytest.Server, kind string, payloads [][]byte) {
	t.Helper()
	var jobs []job
	for _, data := range payloads {
		jobs = append(jobs, job{Kind: kind, Topic: "out", Data: data})
	}
	for i, r := range python(t, server, jobs) {
		if !r.Matches {
			t.Errorf("Python read %x as %s", payloads[i], r.Got)
		}
	}
}

// exchange checks one sample in both directions, each with a registry of its own.
func exchange[T any](t *testing.T, base job, sample T, asJSON string, typed func(*registry.Client, registry.Options) (serde.Serde[T], error)) {
	t.Helper()
	t.Run(base.Kind+" from Python and back", func(t *testing.T) {
		server, client := registrytest.New(t)
		var jobs []job
		for _, strategy := range []registry.Strategy{registry.TopicName, registry.RecordName, registry.TopicRecordName} {
			for _, inHeader := range []bool{false, true} {
				j := base
				j.Topic, j.Strategy, j.InHeader = fmt.Sprint("in", len(jobs)), strategy, inHeader
				jobs = append(jobs, j)
			}
		}
		var passed [][]byte
		for i, r := range python(t, server, jobs) {
			if jobs[i].InHeader != (len(r.Headers) == 1) {
				t.Fatalf("%+v gave headers %v", jobs[i], r.Headers)
			}
			got := must(must(typed(client, registry.Options{})).Decode(t.Context(), on("in", r.Headers...), bytes.Clone(r.Data)))
			if diff := cmp.Diff(sample, got, sameRat, protocmp.Transform()); diff != "" {
				t.Error(diff)
			}
			values := registry.Values(client, registry.Options{})
			v := must(values.Decode(t.Context(), on("in", r.Headers...), bytes.Clone(r.Data)))
			wantJSON(t, must(v.With(must(v.Data()))), asJSON)
			passed = append(passed, must(values.Encode(t.Context(), on("out"), v)))

			// A look-up succeeds only under the very subject that Python chose.
			finder := registry.Values(client, registry.Options{Subjects: jobs[i].Strategy, LookUpOnly: true})
			if same := must(finder.Encode(t.Context(), on(jobs[i].Topic), v)); !jobs[i].InHeader && !bytes.Equal(same, r.Data) {
				t.Errorf("wrote %x where Python wrote %x", same, r.Data)
			}
		}
		pythonReads(t, server, base.Kind, passed)
	})
	t.Run(base.Kind+" to Python", func(t *testing.T) {
		server, client := registrytest.New(t)
		pythonReads(t, server, base.Kind, [][]byte{must(must(typed(client, registry.Options{})).Encode(t.Context(), on("out"), sample))})
	})
}

func TestPythonAvro(t *testing.T) {
	type address struct {
		City string `avro:"city"`
	}
	type order struct {
		ID     int64     `avro:"id"`
		Placed time.Time `avro:"placed"`
		Total  *big.Rat  `avro:"total"`
		Note   *string   `avro:"note"`
		Tags   []string  `avro:"tags"`
		To     address   `avro:"to"`
	}
	sample := order{1<<53 + 1, time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC), big.NewRat(25, 2), new("naïve <b>"), []string{"a", "b"}, address{"Oslo"}}
	exchange(t, job{Kind: "avro", Schema: orderAvro, References: map[string]string{"shop.Address": addressAvro}}, sample, orderAsJSON,
		func(client *registry.Client, options registry.Options) (serde.Serde[order], error) {
			return registry.AvroOf[order](client, avroOrder(), options)
		})
	exchange(t, job{Kind: "avro-bytes", Schema: `{"type":"bytes"}`}, []byte("raw"), `"cmF3"`,
		func(client *registry.Client, options registry.Options) (serde.Serde[[]byte], error) {
			return registry.AvroOf[[]byte](client, must(registry.Parse(registry.Avro, `"bytes"`)), options)
		})
}

func TestPythonProtobuf(t *testing.T) {
	exchange(t, job{Kind: "protobuf"}, &monitoredres.MonitoredResource{Type: "vm", Labels: map[string]string{"zone": "b"}},
		`{"type":"vm","labels":{"zone":"b"}}`, registry.ProtobufOf[*monitoredres.MonitoredResource])
	exchange(t, job{Kind: "protobuf-nested"}, &distribution.Distribution_BucketOptions_Linear{Width: 2},
		`{"width":2}`, registry.ProtobufOf[*distribution.Distribution_BucketOptions_Linear])

	t.Run("source text to Python", func(t *testing.T) {
		server, _ := registrytest.New(t)
		schema := must(registry.Parse(registry.Protobuf, `syntax = "proto3"; package google.api;
			message Unused {} message MonitoredResource { string type = 1; map<string, string> labels = 2; }`))
		v := must(schema.NewNamedValue("google.api.MonitoredResource", &monitoredres.MonitoredResource{Type: "vm", Labels: map[string]string{"zone": "b"}}))
		pythonReads(t, server, "protobuf", [][]byte{must(server.Encode("out-value", v))})
	})
}

func TestPythonJSONSchema(t *testing.T) {
	exchange(t, job{Kind: "json", Schema: orderJSON, References: map[string]string{"address.json": addressJSON}},
		jsonOrderValue{ID: 1<<53 + 1, To: map[string]any{"city": "Oslo"}}, `{"id":9007199254740993,"to":{"city":"Oslo"}}`,
		func(client *registry.Client, options registry.Options) (serde.Serde[jsonOrderValue], error) {
			return registry.JSONOf[jsonOrderValue](client, jsonOrder(), options)
		})
}
