package letter

import (
	"slices"
	"strings"
)

// The formats that need more than their row in the table of frameworks, or have none.
const (
	formatSpillway = "spillway"
	formatConnect  = "kafka-connect"
	formatUnknown  = "unknown"
)

// framework says how another system describes a failure. Every name is a whole header key.
type framework struct {
	format string
	// binary numbers are big-endian; others are decimal.
	binary bool
	// prepends is set if the first of two headers with one name is the newer.
	prepends bool

	topic, partition, offset, timestamp, group, stage string
	// Of each list, the first header that is present counts.
	errorType, message, cause, stack []string
	// details are shown with the letter.
	details []string
}

func spring(format, prefix string) framework {
	both := func(name string) []string {
		return []string{prefix + "exception-" + name, prefix + "key-exception-" + name}
	}
	return framework{
		format: format, binary: true,
		topic: prefix + "original-topic", partition: prefix + "original-partition", offset: prefix + "original-offset",
		timestamp: prefix + "original-timestamp", group: "kafka_dlt-original-consumer-group",
		// The outer exception is nearly always the container's own wrapper.
		errorType: append(both("cause-fqcn"), both("fqcn")...), message: both("message"), stack: both("stacktrace"),
		details: append(both("fqcn"), prefix+"original-timestamp-type"),
	}
}

func smallRye(prefix string) framework {
	const undecodable = "deserialization-failure-"
	return framework{
		format: "smallrye", prepends: true,
		topic: prefix + "topic", partition: prefix + "partition", offset: prefix + "offset",
		errorType: []string{prefix + "exception-class-name"},
		message:   []string{prefix + "reason", undecodable + "reason"},
		cause:     []string{prefix + "cause", undecodable + "cause"},
		details:   []string{prefix + "cause-class-name", undecodable + "deserializer"},
	}
}

func frameworks() []framework {
	const connect, streams, share = "__connect.errors.", "__streams.errors.", "__dlq.errors."
	return []framework{
		{
			format: formatConnect,
			topic:  connect + "topic", partition: connect + "partition", offset: connect + "offset",
			group: connect + "connector.name", stage: connect + "stage",
			errorType: []string{connect + "exception.class.name"}, message: []string{connect + "exception.message"},
			stack: []string{connect + "exception.stacktrace"}, details: []string{connect + "class.name", connect + "task.id"},
		},
		{
			format: "kafka-streams",
			topic:  streams + "topic", partition: streams + "partition", offset: streams + "offset",
			errorType: []string{streams + "exception"}, message: []string{streams + "message"}, stack: []string{streams + "stacktrace"},
		},
		spring("spring-kafka", "kafka_dlt-"),
		spring("spring-kafka", "kafka_"),
		spring("spring-cloud-stream", "x-"),
		smallRye("dead-letter-"),
		smallRye("delayed-retry-"),
		{
			format: "share-group",
			topic:  share + "topic", partition: share + "partition", offset: share + "offset", group: share + "group",
			message: []string{share + "message"}, details: []string{share + "delivery.count"},
		},
		{format: "watermill", topic: "topic_poisoned", group: "handler_poisoned", message: []string{"reason_poisoned"}},
	}
}

// markers maps each header that gives a framework away to that framework. errorHeaders holds those
// and the other exact names that a resend leaves out. Neither changes after start-up.
var markers, errorHeaders = func() (map[string]*framework, map[string]bool) {
	byKey := map[string]*framework{}
	names := map[string]bool{"subscriber_poisoned": true, "springDeserializerExceptionKey": true, "springDeserializerExceptionValue": true}
	for _, f := range frameworks() {
		marks := slices.Concat([]string{f.topic, f.partition, f.offset}, f.errorType, f.message, f.stack)
		for _, key := range marks {
			if key != "" && byKey[key] == nil {
				byKey[key] = &f
			}
		}
		for _, key := range slices.Concat(marks, f.cause, f.details, []string{f.timestamp, f.group, f.stage}) {
			names[key] = true
		}
	}
	delete(names, "")
	return byKey, names
}()

// isErrorHeader reports whether a framework added the header to describe a failure. Prefixes that
// applications use too, such as x- and kafka_, are matched by whole names only.
func isErrorHeader(key string, f *framework) bool {
	prefixed := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	}
	return errorHeaders[key] ||
		prefixed("__connect.errors.", "__streams.errors.", "__dlq.errors.", "kafka_dlt-", "retry_topic-", "deserialization-failure-") ||
		f.prepends && prefixed("dead-letter-", "delayed-retry-")
}
