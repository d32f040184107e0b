package letter

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/spillway-streams/spillway/internal/base/names"
)

// patternLimit is how much of a message, and of its cause, tells one error from another.
const patternLimit = 200

// fingerprint names an error's cause, and returns the text that all errors of that cause share.
func fingerprint(stage, errorType, message string) (id, pattern string) {
	head, cause, hasCause := strings.Cut(message, causedBy)
	pattern = generalise(head)
	if hasCause {
		pattern += causedBy + generalise(cause)
	}
	sum := sha256.Sum256([]byte(stage + "\x00" + errorType + "\x00" + pattern))
	return hex.EncodeToString(sum[:6]), pattern
}

// generalise returns the first line of text with # for each word that holds a digit or an address,
// and … for whatever is quoted or in braces. Status codes stay: a 404 and a 503 are different causes.
func generalise(text string) string {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\n")
	out := make([]byte, 0, patternLimit+32)
	previous := ""
	for i := 0; i < len(text) && len(out) < patternLimit; {
		end := i
		for end < len(text) && inWord(text[end]) {
			end++
		}
		if word := strings.TrimRight(text[i:end], ".-"); word != "" {
			if !strings.ContainsFunc(word, varies) || isStatus(previous, word) {
				out = append(out, word...)
			} else if shorter, list := cutListTail(out); list {
				out = shorter
			} else {
				out = append(out, '#')
			}
			previous, i = word, i+len(word)
		} else if length := enclosed(text[i:]); length > 0 && (text[i] != '\'' || i == 0 || !inWord(text[i-1])) {
			out = append(append(append(out, text[i]), "…"...), text[i+length-1])
			i += length
		} else {
			next := max(end, i+1)
			out, i = append(out, text[i:next]...), next
		}
	}
	return strings.TrimSpace(names.Cut(string(out), patternLimit))
}

func varies(r rune) bool { return '0' <= r && r <= '9' || r == '@' }

func inWord(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c >= 0x80 ||
		c == '-' || c == '_' || c == '.' || c == '@'
}

func isStatus(previous, word string) bool {
	if len(word) != 3 || word[0] < '1' || word[0] > '5' || strings.Trim(word, "0123456789") != "" {
		return false
	}
	switch strings.ToLower(previous) {
	case "status", "code", "http", "returned", "answered":
		return true
	}
	return false
}

// cutListTail drops the separator after a #, so that lists of numbers read the same at any length.
func cutListTail(out []byte) ([]byte, bool) {
	shorter := bytes.TrimRight(out, ", ")
	return shorter, bytes.HasSuffix(shorter, []byte("#"))
}

// enclosed returns the length of the quotation or the braces that text starts with, or 0.
func enclosed(text string) int {
	open, end := text[0], text[0]
	switch open {
	case '"', '\'', '`':
	case '{':
		end = '}'
	default:
		return 0
	}
	// The search is bounded, or a text of unclosed braces would take quadratic time.
	for i, depth := 1, 1; i < min(len(text), 8<<10); i++ {
		switch text[i] {
		case '\\':
			i++
		case end:
			depth--
			if depth == 0 {
				return i + 1
			}
		case open:
			depth++
		}
	}
	return 0
}
