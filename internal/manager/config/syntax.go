package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// documents parses every YAML document in text.
func documents(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; !isNull(root) {
			roots = append(roots, root)
		}
	}
}

var errorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxMistake finds where text went wrong. The parser's own line is missing for some errors, and for
// others is that of the enclosing block, so this looks for the shortest start of text that fails alike.
func syntaxMistake(text string, failure error) mistake {
	lines := slices.Collect(strings.Lines(text))
	if at := slices.IndexFunc(lines, func(line string) bool { return !utf8.ValidString(line) }); at >= 0 {
		return mistake{at + 1, "it is not UTF-8; save the file as UTF-8"}
	}
	failureOf := func(count int) string {
		if _, err := documents(strings.Join(lines[:count], "")); err != nil {
			return err.Error()
		}
		return ""
	}
	firstWith := func(problem string, among int) int {
		return 1 + sort.Search(among-1, func(i int) bool { return failureOf(i+1) == problem })
	}
	const openQuote = "found unexpected end of stream"
	problem, line := failure.Error(), firstWith(failure.Error(), len(lines))
	// A quote that is left open runs on to the next one, and only what follows that fails.
	if before := failureOf(line - 1); strings.HasSuffix(before, openQuote) {
		problem, line = before, firstWith(before, line-1)
	}
	if problem = errorPrefix.ReplaceAllString(problem, ""); problem == openQuote {
		return mistake{line, "a quote is not closed"}
	}
	// An invisible character in place of a space makes a line part of a value, and the next one fails.
	if line > 1 && strings.HasPrefix(problem, "mapping values") && strings.ContainsFunc(lines[line-2], isInvisible) {
		line--
	}
	return mistake{line, explainSyntax(problem, lines[line-1])}
}

// explainSyntax says what is likely wrong with a line. It never quotes the line.
func explainSyntax(problem, line string) string {
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t-"))]
	_, value, hasValue := strings.Cut(line, ": ")
	value = strings.TrimSpace(value)
	switch {
	case strings.Contains(indent, "\t"):
		return "it is indented with a tab; YAML takes only spaces"
	case strings.ContainsFunc(line, isInvisible):
		return invisibleText(line)
	case strings.Contains(problem, "escape") || strings.Contains(problem, "hexdecimal"):
		return `in double quotes, \ starts an escape; use single quotes`
	case strings.HasPrefix(problem, "unknown anchor"): // The rest of it may be a password.
		return "* starts an alias, and no anchor has that name; put the value in quotes"
	case strings.Contains(problem, "expected ',' or") && strings.Contains(line, "${"):
		return "inside {…} or […], ${NAME} needs quotes around it"
	case strings.Contains(problem, "expected ',' or"):
		return problem + "; close the bracket, or put the value in quotes"
	case strings.Contains(value, ": ") && !strings.HasPrefix(value, "{"), strings.IndexAny(value, "*&!%@`|>{[\"'") == 0:
		return problem + "; put the whole value in quotes"
	case !hasValue && !strings.HasSuffix(strings.TrimSpace(line), ":") && !strings.Contains(indent, "-"):
		return problem + "; write name: value, with a space after the colon"
	}
	return problem + "; check the indentation, and that the line before has a space after its colon"
}

// isInvisible is true of the characters that come with text copied from a web page, and that YAML takes for letters.
func isInvisible(r rune) bool {
	return r != ' ' && unicode.Is(unicode.Zs, r) || r == '\u200b' || r == '\u2060' || r == '\ufeff' ||
		unicode.IsControl(r) && r != '\t' && r != '\n'
}

func invisibleText(text string) string {
	r, _ := utf8.DecodeRuneInString(text[strings.IndexFunc(text, isInvisible):])
	return fmt.Sprintf("it has the invisible character %U; delete it, or type a plain space", r)
}
