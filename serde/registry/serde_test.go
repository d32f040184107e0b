package registry_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/api/monitoredres"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

type sample struct {
	value      registry.Value
	name, json string
}

// samples has a value of each format, each with a reference.
func samples(t *testing.T) map[string]sample {
	t.Helper()
	_, client := registrytest.New(t)
	resources := must(registry.ProtobufOf[*monitoredres.MonitoredResource](client, registry.Options{}))
	data := must(resources.Encode(t.Context(), on("in"), &monitoredres.MonitoredResource{Type: "vm", Labels: map[string]string{"zone": "b"}}))
	return map[string]sample{
		"avro": {must(avroOrder().NewValue(orderData())), "shop.Order", orderAsJSON},
		"protobuf": {
			must(client.Inspect(t.Context(), data, record.Headers{}, false)),
			"google.api.MonitoredResource", `{"type":"vm","labels":{"zone":"b"}}`,
		},
		"json": {
			must(jsonOrder().NewValue(map[string]any{"id": 1<<53 + 1, "to": map[string]any{"city": "Oslo"}})),
			"Order", `{"id":9007199254740993,"to":{"city":"Oslo"}}`,
		},
	}
}

func TestValuesPassThroughAndAreRegisteredAtTheDestination(t *testing.T) {
	for format, s := range samples(t) {
		t.Run(format, func(t *testing.T) {
			server, client := registrytest.New(t)
			values := registry.Values(client, registry.Options{})
			in := must(server.Encode("in-value", s.value))

			got := must(values.Decode(t.Context(), on("in"), bytes.Clone(in)))
			wantJSON(t, got, s.json)
			if got.Name() != s.name {
				t.Errorf("name %q, want %q", got.Name(), s.name)
			}
			if out := must(values.Encode(t.Context(), on("out"), got)); !bytes.Equal(out, in) {
				t.Errorf("wrote %x, read %x", out, in)
			}
			if ids := server.IDs("out-value"); len(ids) != 1 || !slices.Equal(ids, server.IDs("in-value")) {
				t.Errorf("out-value has %v, in-value %v", ids, server.IDs("in-value"))
			}
			wantJSON(t, must(got.With(must(got.Data()))), s.json)

			requests := server.Script(registrytest.Script{Answer: registrytest.Unavailable()})
			must(values.Encode(t.Context(), on("out"), must(values.Decode(t.Context(), on("in"), in))))
			if requests.Hits() != 0 {
				t.Errorf("%d requests for a cached schema", requests.Hits())
			}
		})
	}
}

func TestHeaderFormIsReadAndPrefixFormWritten(t *testing.T) {
	for format, s := range samples(t) {
		for _, isKey := range []bool{false, true} {
			server, client := registrytest.New(t)
			values := registry.Values(client, registry.Options{})
			header, payload, err := server.EncodeWithHeader("in", s.value, isKey)
			if err != nil {
				t.Fatal(err)
			}
			other := record.Text(map[bool]string{true: "__value_schema_id", false: "__key_schema_id"}[isKey], "kept")
			field := on("in", record.Text(header.Key, "an older one"), other, header)
			field.IsKey = isKey

			wantJSON(t, must(client.Inspect(t.Context(), payload, *field.Headers, isKey)), s.json)
			got := must(values.Decode(t.Context(), field, payload))
			if !field.Headers.Equal(record.NewHeaders(other)) {
				t.Errorf("%s: decoding left %v", format, field.Headers.All())
			}
			field.Headers.Add(header.Key, header.Value)
			if out := must(values.Encode(t.Context(), field, got)); !bytes.Equal(out, must(server.Encode("in", s.value))) {
				t.Errorf("%s: wrote %x", format, out)
			}
			if !field.Headers.Equal(record.NewHeaders(other)) {
				t.Errorf("%s: encoding left %v", format, field.Headers.All())
			}
		}
	}
}

func TestBrokenFramingIsABadRecord(t *testing.T) {
	server, client := registrytest.New(t)
	values := registry.Values(client, registry.Options{})
	header, payload, _ := server.EncodeWithHeader("in-value", click("home"), false)
	with := func(value []byte) serde.Field { return on("in", record.Header{Key: header.Key, Value: value}) }
	for name, c := range map[string]struct {
		field serde.Field
		data  []byte
		want  error
	}{
		"empty":        {on("in"), []byte{}, registry.ErrNotFramed},
		"short":        {on("in"), []byte{0, 0, 0, 1}, registry.ErrNotFramed},
		"plain JSON":   {on("in"), []byte(`{"id":1}`), registry.ErrNotFramed},
		"negative id":  {on("in"), framed(-1, payload), registry.ErrNotFramed},
		"unknown id":   {on("in"), framed(77, payload), registry.ErrUnknownSchema},
		"no payload":   {on("in"), framed(1, nil), serde.ErrMalformed},
		"empty header": {with([]byte{}), payload, registry.ErrNotFramed},
		"short header": {with(header.Value[:16]), payload, registry.ErrNotFramed},
		"long header":  {with(slices.Concat(header.Value, []byte{0})), payload, serde.ErrMalformed},
		"unknown GUID": {with(bytes.Repeat([]byte{1}, 17)), payload, registry.ErrUnknownSchema},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := values.Decode(t.Context(), c.field, c.data)
			wantError(t, err, handlers.ClassBadRecord, c.want)
		})
	}
	wantJSON(t, must(values.Decode(t.Context(), with(nil), framed(1, payload))), `{"page":"home"}`)
}

func TestSubjectStrategies(t *testing.T) {
	for subject, c := range map[string]struct {
		strategy registry.Strategy
		isKey    bool
	}{
		"out-value": {registry.TopicName, false},
		"out-key":   {registry.TopicName, true},
		"Click":     {registry.RecordName, false},
		"out-Click": {registry.TopicRecordName, true},
	} {
		server, client := registrytest.New(t)
		must(registry.Values(client, registry.Options{Subjects: c.strategy}).Encode(t.Context(), serde.Field{Topic: "out", IsKey: c.isKey}, click("home")))
		if len(server.IDs(subject)) != 1 {
			t.Errorf("nothing under %s", subject)
		}
	}
	_, client := registrytest.New(t)
	untitled := must(must(registry.Parse(registry.JSONSchema, `{}`)).NewValue(1))
	_, err := registry.Values(client, registry.Options{Subjects: registry.RecordName}).Encode(t.Context(), on("out"), untitled)
	wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidSchema, "title")
	_, err = registry.Values(client, registry.Options{Subjects: 9}).Encode(t.Context(), on("out"), untitled)
	wantError(t, err, handlers.ClassFatal, registry.ErrMisconfigured)
}

func TestLookUpOnlyRegistersNothing(t *testing.T) {
	for format, s := range samples(t) {
		t.Run(format, func(t *testing.T) {
			server, time := start(t, registrytest.Config{}), &clock{}
			values := registry.Values(newClient(t, registry.Config{URL: server.URL(), Now: time.now}), registry.Options{LookUpOnly: true})
			_, err := values.Encode(t.Context(), on("out"), s.value)
			wantError(t, err, handlers.ClassBadRecord, registry.ErrNotRegistered)
			if id := must(server.Register("other", click("").Schema())); id != 1 {
				t.Fatalf("%d schemas were registered", id-1)
			}
			want := must(server.Encode("out-value", s.value))
			time.advance(refusalTTL)
			if got := must(values.Encode(t.Context(), on("out"), s.value)); !bytes.Equal(got, want) {
				t.Errorf("wrote %x, want %x", got, want)
			}
		})
	}
}

func TestIncompatibleSchemaIsABadRecordAndIsAskedAboutOnce(t *testing.T) {
	server := start(t, registrytest.Config{})
	values := registry.Values(newClient(t, registry.Config{URL: server.URL(), Now: new(clock).now}), registry.Options{})
	must(server.Register("out-value", must(registry.Parse(registry.Avro, strings.Replace(clickAvro, "string", "int", 1)))))
	requests := server.Script(registrytest.Script{})
	for range 100 {
		_, err := values.Encode(t.Context(), on("out"), click("home"))
		wantError(t, err, handlers.ClassBadRecord, registry.ErrIncompatible, `"out-value"`, "page")
		wantNotLogged(t, err, "out-value")
	}
	if requests.Hits() != 1 {
		t.Errorf("%d requests", requests.Hits())
	}
	must(values.Encode(t.Context(), on("elsewhere"), click("home")))
}

func TestAValueMovesToAnotherRegistryWithItsReferences(t *testing.T) {
	from, reader := registrytest.New(t)
	to, writer := registrytest.New(t)
	// Here version 1 of the address is another schema, so the reference cannot be copied as it is.
	must(to.Register("address", must(registry.Parse(registry.Avro, strings.Replace(addressAvro, "}]", `},{"name":"zip","type":"int"}]`, 1)))))
	in := must(from.Encode("in-value", must(avroOrder().NewValue(orderData()))))

	v := must(registry.Values(reader, registry.Options{}).Decode(t.Context(), on("in"), in))
	out := must(registry.Values(writer, registry.Options{}).Encode(t.Context(), on("out"), v))
	wantJSON(t, must(writer.Inspect(t.Context(), out, record.Headers{}, false)), orderAsJSON)
	if len(to.IDs("address")) != 2 {
		t.Errorf("address has %v", to.IDs("address"))
	}
}

func TestAReferenceThatIsThereAlreadyNeedsNoWritePermission(t *testing.T) {
	server, client := registrytest.New(t)
	must(server.Register("address", must(registry.Parse(registry.Avro, addressAvro))))
	server.Script(registrytest.Script{Method: "POST", Path: "/subjects/address/versions", Answer: registrytest.Unauthorized()})
	if _, err := client.Register(t.Context(), "out-value", avroOrder()); err != nil {
		t.Error(err)
	}
}

func TestRulesGoWithAPassingSchema(t *testing.T) {
	server, client := registrytest.New(t)
	server.Script(registrytest.Script{Path: "/schemas/ids/2", Answer: text(200, `{"schema":"\"int\""}`)})
	server.Script(registrytest.Script{Method: "GET", Answer: text(200, `{"schema":"\"int\"","ruleSet":{"domainRules":[{"name":"hide"}]},
		"metadata":{"properties":{"owner":"shop","confluent:version":"7"}}}`)})
	var sent bytes.Buffer
	server.Script(registrytest.Script{Method: "POST", Answer: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = sent.ReadFrom(req.Body)
		sent.WriteString(req.URL.RawQuery)
		text(200, `{"id":4}`).ServeHTTP(w, req)
	})})
	values := registry.Values(client, registry.Options{Normalize: true})
	must(values.Encode(t.Context(), on("out"), must(values.Decode(t.Context(), on("in"), framed(1, []byte{2})))))
	if want := `{"schema":"\"int\"","metadata":{"properties":{"owner":"shop"}},"ruleSet":{"domainRules":[{"name":"hide"}]}}normalize=true`; sent.String() != want {
		t.Errorf("sent %s", &sent)
	}
	sent.Reset()
	must(values.Encode(t.Context(), on("out"), must(values.Decode(t.Context(), on("in"), framed(2, []byte{2})))))
	if want := `{"schema":"\"int\""}normalize=true`; sent.String() != want {
		t.Errorf("for the same text with no rules, sent %s", &sent)
	}
}

func TestBrokenReferencesAreRefused(t *testing.T) {
	const selfish = `{"schema":"\"int\"","references":[{"name":"a","subject":"a","version":1}]}`
	endless := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		next := strings.Split(req.URL.Path, "/")[2] + "a"
		text(200, strings.ReplaceAll(selfish, `"a"`, `"`+next+`"`)).ServeHTTP(w, req)
	})
	for words, answer := range map[string]http.Handler{"cycle": text(200, selfish), "more than 500": endless, "does not have": nil} {
		server, client := registrytest.New(t)
		server.Script(registrytest.Script{Path: "/schemas", Answer: text(200, selfish)})
		server.Script(registrytest.Script{Path: "/subjects", Answer: answer})
		_, err := client.Inspect(t.Context(), framed(1, []byte{2}), record.Headers{}, false)
		wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidSchema, words)
	}
}

func TestSchemaFetchesAVersion(t *testing.T) {
	server, client := registrytest.New(t)
	must(server.Register("shop/orders", avroOrder()))
	for _, version := range []int{1, registry.Latest} {
		wantJSON(t, must(must(client.Schema(t.Context(), "shop/orders", version)).NewValue(orderData())), orderAsJSON)
	}
	for _, version := range []int{0, 2} {
		_, err := client.Schema(t.Context(), "shop/orders", version)
		wantError(t, err, handlers.ClassBadRecord, registry.ErrNotRegistered)
	}
}

func TestZeroValueIsRefusedNotWritten(t *testing.T) {
	_, client := registrytest.New(t)
	var zero registry.Value
	_, encoding := registry.Values(client, registry.Options{}).Encode(t.Context(), on("out"), zero)
	_, reading := zero.Data()
	_, changing := zero.With(1)
	for _, err := range []error{encoding, reading, changing} {
		wantError(t, err, handlers.ClassBadRecord, registry.ErrInvalidValue)
	}
	wantJSON(t, zero, "null")
	if zero.Name() != "" || zero.Schema() != nil || zero.AvroType() != nil || zero.Frame(1) != nil {
		t.Error("the zero Value is not empty")
	}
}

func TestANilClientIsFatal(t *testing.T) {
	_, err := registry.Values(nil, registry.Options{}).Decode(t.Context(), on("in"), click("").Frame(1))
	wantError(t, err, handlers.ClassFatal, registry.ErrMisconfigured)
	_, err = registry.Values(nil, registry.Options{}).Encode(t.Context(), on("out"), click(""))
	wantError(t, err, handlers.ClassFatal, registry.ErrMisconfigured)
}

func TestASerdeOfOneFormatRefusesAnother(t *testing.T) {
	server, client := registrytest.New(t)
	other := samples(t)["json"].value
	avro := registry.AvroValues(client, registry.Options{})
	_, err := avro.Decode(t.Context(), on("in"), must(server.Encode("in-value", other)))
	wantError(t, err, handlers.ClassBadRecord, registry.ErrWrongType, "JSON, not AVRO")
	_, err = avro.Encode(t.Context(), on("out"), other)
	wantError(t, err, handlers.ClassBadRecord, registry.ErrWrongType)
}
