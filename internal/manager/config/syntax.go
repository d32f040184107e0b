package config

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	goccy "github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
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

// syntaxMistake says where text, which documents refused, went wrong. The parser that reads the settings
// gives no position to a program, so goccy/go-yaml is asked for one. The messages of both parsers may
// quote a secret, and neither is shown.
func syntaxMistake(text string) mistake {
	lines := slices.Collect(strings.Lines(text))
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return mistake{i + 1, "it is not UTF-8; save the file as UTF-8"}
		}
	}
	at := faultyToken(text)
	last := len(lines)
	if at != nil {
		last = min(max(at.Position.Line, 1), last)
	}
	// An invisible character in place of a space changes what its line means, and only a later one may fail.
	if i := slices.IndexFunc(lines[:last], hasInvisible); i >= 0 && (at == nil || i+2 >= last) {
		return mistake{i + 1, invisibleText(lines[i])}
	}
	if at == nil {
		return mistake{0, "it is not valid YAML; check its indentation, and put values that have punctuation in quotes"}
	}
	return mistake{last, advice(at, lines[last-1])}
}

// faultyToken returns the token at which text stops being YAML, or nil if it finds none.
func faultyToken(text string) *token.Token {
	var failure goccy.Error
	file, err := parser.ParseBytes([]byte(text), 0, parser.AllowDuplicateMapKey())
	if errors.As(err, &failure) {
		return culprit(failure.GetToken())
	} else if err != nil {
		return nil
	}
	anchors := map[string]bool{}
	for _, anchor := range ast.FilterFile(ast.AnchorType, file) {
		anchors[anchor.(*ast.AnchorNode).Name.String()] = true
	}
	for _, alias := range ast.FilterFile(ast.AliasType, file) {
		if !anchors[alias.(*ast.AliasNode).Value.String()] {
			return alias.GetToken()
		}
	}
	return nil
}

// culprit returns the token that made the parser fail at another. A quote, a bracket or a value that
// runs on into the following lines is sound by itself, and only what comes after it fails.
func culprit(at *token.Token) *token.Token {
	spansLines := func(t *token.Token) bool { return strings.Contains(strings.TrimSpace(t.Origin), "\n") }
	if at == nil {
		return nil
	}
	closed := 0
	for t := at; t != nil; t = t.Prev {
		switch t.Type {
		case token.SingleQuoteType, token.DoubleQuoteType:
			if spansLines(t) && (t == at || t.Next == at) {
				return t
			}
		case token.SequenceEndType, token.MappingEndType:
			closed++
		case token.SequenceStartType, token.MappingStartType:
			closed--
			if closed < 0 {
				return t
			}
		}
	}
	if spansLines(at) && at.Next != nil && at.Prev != nil && at.Prev.Position.Line == at.Position.Line {
		return at.Next // The next line is indented too far, and was read as more of this value.
	}
	return at
}

// advice says what is likely wrong with a line. It never quotes the line.
func advice(at *token.Token, line string) string {
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t-"))]
	_, value, hasValue := strings.Cut(line, ": ")
	value = strings.TrimSpace(value)
	switch {
	case strings.Contains(indent, "\t"):
		return "it is indented with a tab; YAML takes only spaces"
	case at.Type == token.AliasType:
		return "* starts an alias, and no anchor has that name; put the value in quotes"
	case strings.HasPrefix(value, `"`) && strings.Contains(value, `\`):
		return `in double quotes, \ starts an escape; use single quotes`
	case strings.IndexAny(value, `"'`) == 0 && strings.Count(value, value[:1]) == 1:
		return "a quote is not closed"
	case strings.IndexAny(value, "{[") == 0 && strings.Contains(value, "${"):
		return "inside {…} or […], ${NAME} needs quotes around it"
	case strings.Count(value, "[")+strings.Count(value, "{") > strings.Count(value, "]")+strings.Count(value, "}"):
		return "close the bracket, or put the value in quotes"
	case strings.Contains(value, ": ") && !strings.HasPrefix(value, "{"), strings.IndexAny(value, "*&!%@`|>{[\"'") == 0:
		return "YAML cannot read the value; put the whole value in quotes"
	case !hasValue && !strings.HasSuffix(strings.TrimSpace(line), ":") && !strings.Contains(indent, "-"):
		return "write name: value, with a space after the colon"
	}
	return "YAML cannot read it; check the indentation, and that the line before has a space after its colon"
}

func hasInvisible(text string) bool { return strings.ContainsFunc(text, isInvisible) }

// isInvisible is true of the characters that come with text copied from a web page, and that YAML takes for letters.
func isInvisible(r rune) bool {
	return r != ' ' && unicode.Is(unicode.Zs, r) || r == '\u200b' || r == '\u2060' || r == '\ufeff' ||
		unicode.IsControl(r) && r != '\t' && r != '\n'
}

func invisibleText(text string) string {
	r, _ := utf8.DecodeRuneInString(text[strings.IndexFunc(text, isInvisible):])
	return fmt.Sprintf("it has the invisible character %U; delete it, or type a plain space", r)
}
