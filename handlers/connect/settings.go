// Package connect makes a [handlers.Policy] from Kafka Connect's errors.* settings, so that a
// connector's error handling carries over as it is.
//
// It never ignores an errors.* setting that it does not understand. It differs from Connect where
// Connect would lose a record: outages are waited out, and so is a letter that cannot be stored.
package connect

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spillway-streams/spillway/internal/base/names"
)

// Settings are a connector's configuration. Besides errors.*, only name, topics and topics.regex are read.
type Settings map[string]string

const (
	keyTolerance   = "errors.tolerance"
	keyTimeout     = "errors.retry.timeout"
	keyMaxDelay    = "errors.retry.delay.max.ms"
	keyLog         = "errors.log.enable"
	keyLogMessages = "errors.log.include.messages"
	keyTopic       = "errors.deadletterqueue.topic.name"
	keyReplicas    = "errors.deadletterqueue.topic.replication.factor"
	keyHeaders     = "errors.deadletterqueue.context.headers.enable"

	keyName, keyTopics, keyTopicsRegex = "name", "topics", "topics.regex"
)

var legalKeys = []string{keyTolerance, keyTimeout, keyMaxDelay, keyLog, keyLogMessages, keyTopic, keyReplicas, keyHeaders}

// config is what Settings say, with Connect's defaults for the rest.
type config struct {
	connector   string
	tolerateAll bool
	// timeout is negative for no limit.
	timeout, maxDelay time.Duration
	log, logMessages  bool

	topic    string
	replicas int16
	headers  bool
}

// aboutErrors reports whether key is an errors.* setting, or a misspelling of one that Connect
// would pass over in silence, such as error.tolerance or ERRORS_TOLERANCE.
func aboutErrors(key string) bool {
	words := strings.FieldsFunc(strings.ToLower(key), func(r rune) bool { return !unicode.IsLetter(r) })
	if len(words) == 0 || (words[0] != "errors" && words[0] != "error") {
		return false
	}
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), "errors.") || key == "errors" ||
		slices.Contains(legalKeys, "errors."+strings.Join(words[1:], "."))
}

// reader collects every mistake in one pass.
type reader struct {
	settings Settings
	mistakes []error
}

func (s Settings) read() (config, error) {
	r := &reader{settings: Settings{}}
	for _, key := range slices.Sorted(maps.Keys(s)) {
		trimmed := strings.TrimSpace(key)
		if _, twice := r.settings[trimmed]; twice && aboutErrors(key) {
			r.mistakes = append(r.mistakes, fmt.Errorf("%s is given twice, with different spaces around it", names.Label(trimmed)))
		} else if aboutErrors(key) && !slices.Contains(legalKeys, trimmed) {
			r.mistakes = append(r.mistakes, fmt.Errorf("unknown setting %q; the legal ones are %s", names.Label(key), strings.Join(legalKeys, ", ")))
		}
		r.settings[trimmed] = strings.TrimSpace(s[key])
	}
	c := config{
		connector:   r.settings[keyName],
		tolerateAll: r.either(keyTolerance, "none", "all"),
		timeout:     millis(r.number(keyTimeout, 0, -1, math.MaxInt64, "a number of milliseconds, 0 for no retries, or -1 for no limit")),
		maxDelay:    millis(r.number(keyMaxDelay, 60_000, 0, math.MaxInt64, "a number of milliseconds, 0 or more")),
		log:         r.either(keyLog, "false", "true"),
		logMessages: r.either(keyLogMessages, "false", "true"),
		topic:       r.topic(),
		replicas:    r.replicas(),
		headers:     r.either(keyHeaders, "false", "true"),
	}
	return c, errors.Join(r.mistakes...)
}

func (r *reader) refuse(key, why string) {
	value := r.settings[key]
	if strings.Contains(value, "${") {
		why += " (config providers are not run: put in the value itself)"
	}
	r.mistakes = append(r.mistakes, fmt.Errorf("%s is %q; %s", key, names.Label(value), why))
}

// either reports whether a setting is on, and not off, which is its default.
func (r *reader) either(key, off, on string) bool {
	value, given := r.settings[key]
	if given && !strings.EqualFold(value, off) && !strings.EqualFold(value, on) {
		r.refuse(key, "the legal values are "+off+" and "+on)
	}
	return strings.EqualFold(value, on)
}

func (r *reader) number(key string, fallback, lowest, highest int64, legal string) int64 {
	value, given := r.settings[key]
	if !given {
		return fallback
	}
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < lowest || n > highest {
		r.refuse(key, "it must be "+legal+", in plain digits")
		return fallback
	}
	return n
}

// millis saturates, since people write Java's largest long for "never".
func millis(n int64) time.Duration {
	return time.Duration(min(n, int64(math.MaxInt64/time.Millisecond))) * time.Millisecond
}

func (r *reader) replicas() int16 {
	const legal = "1 to 32767, or -1 for the broker's default"
	n := r.number(keyReplicas, 3, -1, math.MaxInt16, legal)
	if n == 0 {
		r.refuse(keyReplicas, "it must be "+legal)
	}
	return int16(max(n, 0))
}

func (r *reader) topic() string {
	topic := r.settings[keyTopic]
	if topic == "" {
		return ""
	}
	if err := names.CheckTopic(topic); err != nil {
		r.refuse(keyTopic, "no topic can have that name: "+err.Error())
	}
	consumed := slices.ContainsFunc(strings.Split(r.settings[keyTopics], ","), func(name string) bool { return strings.TrimSpace(name) == topic })
	// A pattern that only Java can read is left to the check that each stream makes when it starts.
	if pattern, err := regexp.Compile("^(?:" + r.settings[keyTopicsRegex] + ")$"); consumed || (err == nil && pattern.MatchString(topic)) {
		r.refuse(keyTopic, "it cannot be a topic that is consumed, as topics or topics.regex says it is")
	}
	return topic
}
