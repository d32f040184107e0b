package registry_test

import (
	"bytes"
	"encoding/base64"
	"slices"
	"testing"

	"google.golang.org/genproto/googleapis/api/distribution"
	"google.golang.org/genproto/googleapis/api/monitoredres"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

const treeProto = `syntax = "proto3"; package shop;
import "google/protobuf/any.proto";
message Tree { Tree child = 1; string label = 2; repeated int32 sizes = 3; google.protobuf.Any extra = 4; }
message Outer { map<string, string> notes = 1; message Inner { int32 n = 1; } }`

func field(number protowire.Number, content ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(content...))
}

func first(payload ...[]byte) []byte { return append([]byte{0}, slices.Concat(payload...)...) }

func roundTrip[T proto.Message](t *testing.T, message T, indexes ...byte) {
	t.Helper()
	_, client := registrytest.New(t)
	messages := must(registry.ProtobufOf[T](client, registry.Options{}))
	data := must(messages.Encode(t.Context(), on("out"), message))
	if !bytes.Equal(data[5:], append(indexes, must(proto.Marshal(message))...)) {
		t.Errorf("wrote %x; want indexes %x", data, indexes)
	}
	if got := must(messages.Decode(t.Context(), on("out"), data)); !proto.Equal(got, message) {
		t.Errorf("got %v", got)
	}
}

func TestGeneratedMessagesAreWrittenWithTheirIndexes(t *testing.T) {
	roundTrip(t, &monitoredres.MonitoredResourceDescriptor{Name: "vm"}, 0)
	roundTrip(t, &monitoredres.MonitoredResource{}, 2, 2)
	roundTrip(t, &distribution.Distribution_BucketOptions_Linear{Width: 2}, 6, 0, 2, 0)
}

func TestProtobufOfRefusesOtherTypes(t *testing.T) {
	server, client := registrytest.New(t)
	resources := must(registry.ProtobufOf[*monitoredres.MonitoredResource](client, registry.Options{}))
	descriptors := must(registry.ProtobufOf[*monitoredres.MonitoredResourceDescriptor](client, registry.Options{}))
	_, err := descriptors.Decode(t.Context(), on("in"), must(resources.Encode(t.Context(), on("in"), &monitoredres.MonitoredResource{Type: "vm"})))
	wantError(t, err, handlers.ClassBadRecord, registry.ErrWrongType, "google.api.MonitoredResource,")
	_, err = resources.Encode(t.Context(), on("out"), nil)
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue)
	if len(server.IDs("google/api/label.proto")) != 1 || len(server.IDs("google/protobuf/struct.proto")) != 0 {
		t.Error("want imports registered under their paths, but for the built-in ones")
	}
	_, dynamic := registry.ProtobufOf[*dynamicpb.Message](client, registry.Options{})
	_, abstract := registry.ProtobufOf[proto.Message](client, registry.Options{})
	if dynamic == nil || abstract == nil {
		t.Errorf("got %v and %v", dynamic, abstract)
	}
}

func TestProtobufSourceText(t *testing.T) {
	for name, c := range map[string]struct {
		schema  string
		payload []byte
		want    string
	}{
		"indexes skip map<> entries": {treeProto, []byte{4, 2, 0, 8, 7}, `{"n":7}`},
		"index 0 in long form":       {treeProto, append([]byte{2, 0}, field(2, []byte("x"))...), `{"label":"x"}`},
		"a map entry spelled out": {
			`syntax = "proto3"; message M { repeated .M.KvEntry kv = 1;
				message KvEntry { option map_entry = true; string key = 1; string value = 2; } }`,
			first(field(1, field(1, []byte("k")), field(2, []byte("v")))), `{"kv":{"k":"v"}}`,
		},
		"built-in imports": {
			`syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/date.proto";
				message M { confluent.type.Decimal d = 1 [(confluent.field_meta) = {params: [{key: "scale", value: "2"}]}];
				google.type.Date day = 2; optional int32 n = 3; }`,
			first(field(2, []byte{16, 5}), []byte{24, 0}), `{"day":{"month":5},"n":0}`,
		},
		"proto2": {`message M { required int32 n = 1; optional group G = 2 { optional int32 m = 3; } }`, first([]byte{8, 1, 19, 24, 2, 20}), `{"n":1,"G":{"m":2}}`},
		"an Any of an unknown type, inside one of a known type": {
			treeProto, first(field(4, field(1, []byte("x/shop.Tree")), field(2, field(4, field(1, []byte("x/Other")), field(2, []byte{0xff}))))),
			`{"extra":{"@type":"x/shop.Tree","extra":{"@type":"x/Other","value":"/w=="}}}`,
		},
	} {
		t.Run(name, func(t *testing.T) { wantJSON(t, must(decodeWith(t, registry.Protobuf, c.schema, c.payload)), c.want) })
	}
	for _, text := range []string{"", "message {", `import "other.proto";`, `message M { optional int32 a = 1; optional int32 b = 1; }`} {
		_, err := registry.Parse(registry.Protobuf, text)
		wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidSchema)
	}
}

func TestADescriptorNeedsNoJSONNames(t *testing.T) {
	file := &descriptorpb.FileDescriptorProto{}
	if err := prototext.Unmarshal([]byte(`syntax: "proto3" message_type { name: "M"
		field { name: "a_b" number: 1 label: LABEL_OPTIONAL type: TYPE_INT32 }
		field { name: "c" number: 2 label: LABEL_OPTIONAL type: TYPE_INT32 } }`), file); err != nil {
		t.Fatal(err)
	}
	text := base64.StdEncoding.EncodeToString(must(proto.Marshal(file)))
	wantJSON(t, must(decodeWith(t, registry.Protobuf, text, first([]byte{8, 1}))), `{"a_b":1}`)
}

func TestUndecodableProtobufIsABadRecord(t *testing.T) {
	for name, payload := range map[string][]byte{
		"no indexes":            nil,
		"negative count":        {1},
		"huge count":            longs(1 << 40),
		"index past the end":    {2, 4},
		"index of a map entry":  {4, 2, 2},
		"cut short":             first(field(2, []byte("label"))[:4]),
		"not UTF-8":             first(field(1, field(2, []byte{0xff}))),
		"packed and cut short":  first(field(3, []byte{0x80})),
		"field zero":            first([]byte{0, 0}),
		"group that has no end": first([]byte{0x4b}),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := decodeWith(t, registry.Protobuf, treeProto, payload)
			wantError(t, err, handlers.ClassBadRecord, serde.ErrMalformed)
		})
	}
	_, err := decodeWith(t, registry.Protobuf, `message M { required int32 n = 1; }`, first())
	wantError(t, err, handlers.ClassBadRecord, serde.ErrMalformed, "required")
}

func TestProtobufLimits(t *testing.T) {
	var children, anys []byte
	for range 99 {
		children, anys = field(1, children), field(4, field(1, []byte("x/shop.Tree")), field(2, anys))
	}
	must(must(decodeWith(t, registry.Protobuf, treeProto, first(children))).MarshalJSON())
	for _, payload := range [][]byte{field(1, children), anys, bytes.Repeat([]byte{0x4b}, 200), field(3, make([]byte, 1_000_000))} {
		_, err := decodeWith(t, registry.Protobuf, treeProto, first(payload))
		wantError(t, err, handlers.ClassBadRecord, registry.ErrOverLimit)
	}

	// Each Any comes in two pieces, which a decoder merges.
	merged := field(2, make([]byte, 500_000))
	for range 200 {
		merged = slices.Concat(field(4, field(1, []byte("x/shop.Tree"))), field(4, field(2, merged)))
	}
	_, err := must(decodeWith(t, registry.Protobuf, treeProto, first(merged))).MarshalJSON()
	wantError(t, err, handlers.ClassBadRecord, registry.ErrOverLimit)
}
