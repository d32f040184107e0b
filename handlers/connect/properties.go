package connect

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

var (
	// entry splits a line at the first =, : or space that is not escaped. \pZ takes in the
	// no-break spaces of text copied from a web page.
	entry  = regexp.MustCompile(`^((?:\\.|[^\\=:\s\pZ])*)[\s\pZ]*[=:]?(.*)$`)
	escape = regexp.MustCompile(`(?:\\u[0-9a-fA-F]{4})+|\\.`)
	// remark is a comment after a value. To Java it is part of the value, but no errors.* value can hold one.
	remark = regexp.MustCompile(`(^|[\s\pZ])(#|//).*$`)
)

// parseProperties follows java.util.Properties, where the last of two entries with one key wins.
// A stray backslash, as in another setting's Windows path, is no error.
func parseProperties(text string) Settings {
	settings := Settings{}
	var pending strings.Builder
	for line := range strings.SplitSeq(text+"\n", "\n") {
		line = strings.TrimLeftFunc(line, unicode.IsSpace)
		if pending.Len() == 0 && (line == "" || line[0] == '#' || line[0] == '!') {
			continue
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			pending.WriteString(line[:len(line)-1])
			continue
		}
		pending.WriteString(line)
		parts := entry.FindStringSubmatch(pending.String())
		pending.Reset()

		key, value := unescape(parts[1]), strings.TrimSpace(unescape(parts[2]))
		if aboutErrors(key) {
			value = strings.TrimSpace(remark.ReplaceAllString(value, ""))
		}
		settings[key] = unquote(value)
	}
	return settings
}

func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(escaped string) string {
		if control := strings.IndexByte("tnrf", escaped[1]); control >= 0 {
			return "\t\n\r\f"[control : control+1]
		}
		if escaped[1] != 'u' || escaped == `\u` {
			return escaped[1:]
		}
		var units []uint16
		for digits := range strings.SplitSeq(escaped[2:], `\u`) {
			unit, _ := strconv.ParseUint(digits, 16, 16) // The pattern has checked them.
			units = append(units, uint16(unit))
		}
		return string(utf16.Decode(units))
	})
}

func unquote(value string) string {
	if len(value) >= 2 && (value[0] == '"' || value[0] == '\'') && value[len(value)-1] == value[0] {
		return value[1 : len(value)-1]
	}
	return value
}
