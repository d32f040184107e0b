package search

import (
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Text is what is searched for. It is found in any case, and where JSON has escaped its characters.
type Text struct {
	text string
	// startsWord and endsWord are set if no letter or digit may come before, or after.
	startsWord, endsWord bool
}

// Literal returns a Text in which spaces are like any other character.
func Literal(text string) Text { return Text{text: text} }

// Typed returns a Text for what a person typed or pasted. A space at either end stands for the edge of a word.
func Typed(text string) Text {
	const spaces = " \t\r\n"
	trimmed := strings.Trim(text, spaces)
	if trimmed == "" {
		return Literal(text)
	}
	return Text{trimmed, strings.TrimLeft(text, spaces) != text, strings.TrimRight(text, spaces) != text}
}

// Terms returns what a Document that holds the text must have: all of long, or else ShortOnly and all of
// short. A text of under six bytes has no long terms, and then short alone decides. One of under three has neither.
func (t Text) Terms() (short, long []string) {
	folded := fold([]byte(t.text))
	return shortTerms().of(folded), longTerms().of(folded)
}

// isPlain is true of the characters that no JSON encoder escapes, and whose case every database can fold.
func isPlain(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(" -_.,:", r)
}

// Plain returns, in lower case, the longest part of the text that is spelt in one way only. Looking for
// it is much quicker than Pattern. If it is enough, whatever holds it holds the text.
func (t Text) Plain() (part string, enough bool) {
	for run := range strings.FieldsFuncSeq(t.text, func(r rune) bool { return !isPlain(r) }) {
		if len(run) > len(part) {
			part = run
		}
	}
	return strings.ToLower(part), part == t.text && !t.startsWord && !t.endsWord
}

// Pattern returns a regular expression that matches the lower-case hex of any bytes that hold the text.
// Payloads need not be UTF-8, and hex is a form in which Go and PostgreSQL can both search them.
func (t Text) Pattern() string {
	const notInWord = `(?:[0-2].|3[a-f]|[46]0|[57][b-f])`
	var pattern strings.Builder
	if t.startsWord {
		pattern.WriteString(`^(?:(?:..)*` + notInWord + `)?`)
	} else {
		pattern.WriteString(`^(?:..)*`)
	}
	for _, r := range t.text {
		if isPlain(r) {
			pattern.WriteString(inHex(string(r)))
		} else {
			pattern.WriteString("(?:" + strings.Join(spellings(r), "|") + ")")
		}
	}
	if t.endsWord {
		pattern.WriteString(`(?:$|` + notInWord + `)`)
	}
	return pattern.String()
}

// spellings returns a pattern for each way to write r.
func spellings(r rune) (all []string) {
	for _, c := range cases(r) {
		escaped := ""
		for _, unit := range utf16.AppendRune(nil, c) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		all = append(all, inHex(string(c)), inHex(escaped))
	}
	if r < utf8.RuneSelf && strings.ContainsRune(`"\/`, r) {
		all = append(all, inHex(`\`+string(r)))
	}
	return all
}

// inHex returns a pattern for the hex of text, with A to Z in either case.
func inHex(text string) string {
	var pattern strings.Builder
	for _, c := range []byte(text) {
		if lower := c | 0x20; 'a' <= lower && lower <= 'z' {
			fmt.Fprintf(&pattern, "[%x%x]%x", lower>>4-2, lower>>4, lower&15)
		} else {
			fmt.Fprintf(&pattern, "%02x", c)
		}
	}
	return pattern.String()
}
