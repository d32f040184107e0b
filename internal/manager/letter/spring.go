package letter

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// HeaderText returns a header of the original record as its writer meant it. Spring writes some headers
// as JSON, and lists those in a header of its own.
func (p *Parsed) HeaderText(key string) string {
	value, _ := p.Original.Headers.Get(key)
	if !strings.HasPrefix(value, `"`) {
		return value
	}
	listed, _ := p.Original.Headers.Get("spring_json_header_types")
	var types map[string]string
	var text string
	if json.Unmarshal([]byte(listed), &types) != nil || types[key] == "" || json.Unmarshal([]byte(value), &text) != nil {
		return value
	}
	return text
}

// springWrappers are the exceptions in which Spring passes on whatever a listener threw.
var springWrappers = []string{
	"org.springframework.kafka.listener.ListenerExecutionFailedException",
	"org.springframework.kafka.listener.TimestampedException",
	"org.springframework.messaging.MessageHandlingException",
	"org.springframework.messaging.MessagingException",
}

// causeClass finds a cause in a stack trace, or in a message as Spring 5 writes them.
var causeClass = regexp.MustCompile(`(?:\nCaused by: |; nested exception is )((?:[\w$]+\.)+[\w$]+)`)

// unwrapSpring returns the class of what a wrapper holds, for a letter that has no header for it.
func unwrapSpring(errorType, message, stack string) string {
	if !slices.Contains(springWrappers, errorType) {
		return errorType
	}
	for _, text := range []string{stack, message} {
		for _, match := range causeClass.FindAllStringSubmatch(text, len(springWrappers)+1) {
			if !slices.Contains(springWrappers, match[1]) {
				return match[1]
			}
		}
	}
	return errorType
}
