package connect

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/magiconair/properties"

	"github.com/spillway-streams/spillway/internal/base/names"
)

var (
	// beforeValue is the start of a line, up to its first separator.
	beforeValue = regexp.MustCompile(`(?m)^[^=:\n]+`)
	// noKey is a line that starts with a separator, such as a rule of = signs.
	noKey = regexp.MustCompile(`(?m)^([ \t\f]*)([=:])`)
	// escape is a pair of UTF-16 surrogates, a \u with its digits if it has them, or any other escape.
	escape = regexp.MustCompile(`\\u([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})|\\u[[:xdigit:]]{4}|\\.`)
	// remark is a comment after a value. To Java it is part of the value, but no errors.* value can hold one.
	remark = regexp.MustCompile(`(^|[\s\pZ])(#|//).*$`)
)

// parseProperties follows java.util.Properties, where the last of two entries with one key wins.
// It also reads keys and values in quotes, as YAML, TOML and Terraform have them.
func parseProperties(text string) (Settings, error) {
	if err := checkOneConnector(text); err != nil {
		return nil, err
	}
	// Expansion is off, since ${...} is a config provider in Connect, and the library would read the environment.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(tidyProperties(text)))
	if err != nil {
		return nil, fmt.Errorf("it is not a valid .properties file: %w", err)
	}
	settings := Settings{}
	for _, written := range parsed.Keys() {
		value, _ := parsed.Get(written)
		key, value := unquote(written), strings.TrimSpace(value)
		if aboutErrors(key) {
			value = strings.TrimSpace(remark.ReplaceAllString(value, ""))
		}
		if key != written {
			value = strings.TrimSuffix(value, ",")
		}
		value = unquote(value)
		if other, twice := settings[key]; twice && other != value && aboutErrors(key) {
			return nil, fmt.Errorf("%s is given twice, with different quotes around it; keep one", names.Label(key))
		} else if !twice || key == written {
			settings[key] = value
		}
	}
	return settings, nil
}

// tidyProperties rewrites what the library would refuse or misread, so that a slip in a setting
// that Policy does not read is no error.
func tidyProperties(text string) string {
	// Text that is copied from a web page has no-break spaces.
	text = beforeValue.ReplaceAllStringFunc(text, func(start string) string {
		return strings.Map(func(r rune) rune {
			if unicode.Is(unicode.Z, r) {
				return ' '
			}
			return r
		}, start)
	})
	text = escape.ReplaceAllStringFunc(text, func(escaped string) string {
		if escaped == `\u` { // As in C:\users
			return "u"
		}
		if pair := escape.FindStringSubmatch(escaped); pair[1] != "" {
			high, _ := strconv.ParseUint(pair[1], 16, 16) // The pattern has checked the digits.
			low, _ := strconv.ParseUint(pair[2], 16, 16)
			return string(utf16.DecodeRune(rune(high), rune(low)))
		}
		return escaped
	})
	// The last line needs an end, in case it is continued.
	return noKey.ReplaceAllString(text, `$1\$2`) + "\n"
}

func unquote(value string) string {
	if len(value) >= 2 && (value[0] == '"' || value[0] == '\'') && value[len(value)-1] == value[0] {
		return value[1 : len(value)-1]
	}
	return value
}
