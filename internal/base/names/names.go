// Package names checks Kafka topic names, and makes outside text fit to be a label.
package names

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxTopicLength = 249

// allowed is a table, since a routed name is checked for each record.
var allowed = func() (table [256]bool) {
	for _, c := range "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-" {
		table[c] = true
	}
	return table
}()

// CheckTopic says why Kafka would refuse name as a topic's.
// The error never quotes name, which may have come from a record.
func CheckTopic(name string) error {
	switch {
	case name == "":
		return errors.New("it is empty")
	case len(name) > maxTopicLength:
		return fmt.Errorf("it has %d characters, and Kafka allows %d", len(name), maxTopicLength)
	case name == "." || name == "..":
		return errors.New(`"." and ".." are reserved`)
	}
	for i := range len(name) {
		if !allowed[name[i]] {
			return errors.New("only a-z, A-Z, 0-9, '.', '_' and '-' are allowed")
		}
	}
	return nil
}

// Cut returns at most limit bytes of text, ending on a character boundary.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for back := 0; back < utf8.UTFMax && limit > 0 && !utf8.RuneStart(text[limit]); back++ {
		limit--
	}
	return text[:limit]
}

// Printable replaces invalid UTF-8 and every character that a terminal would act on.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}

// Label returns text as a short, printable label that shares no memory with it.
func Label(text string) string {
	const limit = 255
	return strings.Clone(Cut(Printable(Cut(text, limit)), limit))
}
