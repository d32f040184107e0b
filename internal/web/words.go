package web

import (
	"fmt"
	"html/template"
	"regexp"
	"strings"
	"time"
)

// Functions returns the template functions that the pages share. prefix is as for Head.
func Functions(prefix string) template.FuncMap {
	return template.FuncMap{
		"head":  func() template.HTML { return Head(prefix) },
		"utc":   func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
		"clock": func(t time.Time) string { return t.UTC().Format(time.TimeOnly) + " UTC" },
		"now":   time.Now, "words": Words, "number": Number, "count": Count, "title": Title, "elide": Elide,
		"typeName": TypeName, "errorName": ErrorName,
	}
}

// Number writes a whole number that is not negative with commas.
func Number(n any) string {
	text := fmt.Sprint(n)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

// Count writes a number with its noun, in the plural if that is needed.
func Count(n any, noun string) string {
	if text := Number(n); text != "1" {
		return text + " " + noun + "s"
	}
	return "1 " + noun
}

// Title starts a phrase with a capital, unless its first word is a name such as a topic's.
func Title(text string) string {
	first, _, _ := strings.Cut(text, " ")
	if text == "" || strings.Trim(first, "abcdefghijklmnopqrstuvwxyz:,") != "" {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// Elide shortens a name to limit characters. It keeps more of the end, where long names differ.
func Elide(limit int, name string) string {
	runes := []rune(name)
	if len(runes) <= limit {
		return name
	}
	start := limit / 4
	return string(runes[:start]) + "…" + string(runes[len(runes)-(limit-start-1):])
}

// other is the label that metrics give to the values beyond their limit.
const other = "_OTHER"

var ownWords = strings.NewReplacer(other, "others", "dead_letter", "dead-letter", "_", " ")

// Words writes one of Spillway's own names, such as a state or a decision, for people.
func Words(name any) string { return ownWords.Replace(fmt.Sprint(name)) }

// TypeName writes a message type for people. A user's own type stays as it is.
func TypeName(messageType string) string {
	switch messageType {
	case other:
		return "other types"
	case "N/A":
		return "no type"
	}
	return messageType
}

var (
	goType    = regexp.MustCompile(`^\*?([a-z][a-z0-9]*)\.([A-Za-z0-9]+)$`)
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)
	label     = regexp.MustCompile(`^[a-z0-9_]+$`)
)

// ErrorName writes an error's type for people. Of a Java class it gives the name without the package.
func ErrorName(errorType string) string {
	switch strings.TrimPrefix(errorType, "*") {
	case "", "errors.errorString", "fmt.wrapError":
		return "error"
	case other:
		return "other errors"
	case "net.OpError", "syscall.Errno":
		return "network or system error"
	case "url.Error":
		return "failed HTTP request"
	case "kerr.Error":
		return "Kafka error"
	}
	if parts := goType.FindStringSubmatch(errorType); parts != nil {
		return strings.ToLower(wordStart.ReplaceAllString(parts[2], "$1$3 $2$4")) + " (" + parts[1] + ")"
	}
	if label.MatchString(errorType) {
		return Words(errorType)
	}
	if strings.Count(errorType, ".") >= 2 {
		return errorType[strings.LastIndex(errorType, ".")+1:]
	}
	return errorType
}
