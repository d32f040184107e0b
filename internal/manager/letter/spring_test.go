package letter_test

import (
	"testing"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/record"
)

func TestATypeThatSpringWroteAsJSONLosesItsQuotes(t *testing.T) {
	for listed, want := range map[string]string{`{"ce_type":"java.lang.String"}`: "order/placed", `{"id":"java.util.UUID"}`: `"order\/placed"`, "": `"order\/placed"`} {
		headers := prefixed("", "ce_type", `"order\/placed"`, "spring_json_header_types", listed)
		if got := letter.Recognise(withHeaders(headers, nil)).MessageType; got != want {
			t.Errorf("with the list %s, the type is %s", listed, got)
		}
	}
}

func TestASpringLetterWithoutACauseHeaderHasTheCausesClass(t *testing.T) {
	const wrapper = "org.springframework.kafka.listener.ListenerExecutionFailedException"
	const stack = wrapper + ": failed\n\tat a\nCaused by: " + wrapper + ": failed\nCaused by: com.shop.Api$NoStock: none\nCaused by: java.io.IOException"
	for _, test := range [][4]string{
		{wrapper, "Listener failed", stack, "com.shop.Api$NoStock"},
		{wrapper, "Listener failed; nested exception is java.lang.IllegalStateException: closed", "", "java.lang.IllegalStateException"},
		{wrapper, "Listener failed", "", wrapper},
		{"com.shop.Own", "failed", stack, "com.shop.Own"},
	} {
		headers := prefixed("kafka_dlt-exception-", "fqcn", test[0], "message", test[1], "stacktrace", test[2])
		if got := letter.Recognise(record.Record{Value: []byte("v"), Headers: record.NewHeaders(headers...)}).ErrorType; got != test[3] {
			t.Errorf("%q: got %s", test, got)
		}
	}
}
