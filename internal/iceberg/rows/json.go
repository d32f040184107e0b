package rows

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

func jsonText(value any) (string, bool) {
	switch v := value.(type) {
	case json.RawMessage:
		return string(v), true
	case []byte:
		return string(v), true
	case string:
		return v, true
	}
	return "", false
}

// parser reads JSON straight into a Document. The standard decoder would round large numbers,
// keep only the last of two equal keys, and replace half a surrogate pair, all in silence.
type parser struct {
	*Document
	text string
	at   int
}

func (d *Document) parse(name, text string, depth int) *Error {
	if !utf8.ValidString(text) {
		return refuse("JSON must be UTF-8")
	}
	p := parser{Document: d, text: text}
	if err := p.value(name, depth); err != nil {
		return err
	}
	if p.peek(); p.at < len(text) {
		return p.malformed()
	}
	return nil
}

func (p *parser) malformed() *Error { return refuse("malformed JSON at byte %d", p.at) }

// peek skips white space, and returns the next byte or zero.
func (p *parser) peek() byte {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (p *parser) take(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.at++
	return true
}

func (p *parser) value(name string, depth int) *Error {
	switch p.peek() {
	case '{':
		return p.container(name, kindObject, '}', depth)
	case '[':
		return p.container(name, kindList, ']', depth)
	case '"':
		text, err := p.quoted()
		if err != nil {
			return err
		}
		return p.leaf(node{name: name, kind: kindText, text: text})
	case 't':
		return p.word("true", node{name: name, kind: kindBool, num: 1})
	case 'f':
		return p.word("false", node{name: name, kind: kindBool})
	case 'n':
		return p.word("null", node{name: name})
	}
	length := numberLength(p.text[p.at:])
	if length == 0 {
		return p.malformed()
	}
	p.at += length
	return p.leaf(node{name: name, kind: kindNumber, text: p.text[p.at-length : p.at]})
}

func (p *parser) word(word string, n node) *Error {
	if !strings.HasPrefix(p.text[p.at:], word) {
		return p.malformed()
	}
	p.at += len(word)
	return p.leaf(n)
}

func (p *parser) container(name string, kind kind, closer byte, depth int) *Error {
	if depth >= MaxDepth {
		return tooDeep()
	}
	index, err := p.push(node{name: name, kind: kind})
	if err != nil {
		return err
	}
	p.at++
	for first := true; !p.take(closer); first = false {
		if !first && !p.take(',') {
			return p.malformed()
		}
		if kind == kindList {
			if err := p.value("", depth+1); err != nil {
				return err.in(stepElement, true)
			}
			continue
		}
		if p.peek() != '"' {
			return p.malformed()
		}
		key, err := p.quoted()
		if err != nil {
			return err
		}
		if !p.take(':') {
			return p.malformed()
		}
		if err := p.value(key, depth+1); err != nil {
			return err.in(key, false)
		}
	}
	p.finish(index)
	return nil
}

func tooDeep() *Error { return refuse("nesting is limited to %d levels", MaxDepth) }

// quoted reads the string that starts at the cursor.
func (p *parser) quoted() (string, *Error) {
	var unescaped []byte
	text, start := p.text, p.at+1
	for i := start; i < len(text); {
		switch c := text[i]; {
		case c == '"':
			p.at = i + 1
			if unescaped == nil {
				return text[start:i], nil
			}
			return string(append(unescaped, text[start:i]...)), nil
		case c == '\\':
			p.at = i
			r, err := p.escape()
			if err != nil {
				return "", err
			}
			unescaped = utf8.AppendRune(append(unescaped, text[start:i]...), r)
			start, i = p.at, p.at
		case c < ' ':
			p.at = i
			return "", p.malformed()
		default:
			i++
		}
	}
	p.at = len(text)
	return "", p.malformed()
}

func (p *parser) escape() (rune, *Error) {
	if p.at+1 < len(p.text) {
		if i := strings.IndexByte(`"\/bfnrt`, p.text[p.at+1]); i >= 0 {
			p.at += 2
			return rune("\"\\/\b\f\n\r\t"[i]), nil
		}
	}
	r, ok := p.codeUnit()
	if !ok {
		return 0, p.malformed()
	}
	if utf16.IsSurrogate(r) {
		low, _ := p.codeUnit()
		if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
			return 0, refuse("its text has half of a surrogate pair, which UTF-8 cannot hold")
		}
	}
	return r, nil
}

func (p *parser) codeUnit() (rune, bool) {
	const length = len(`\u0000`)
	rest := p.text[p.at:]
	if len(rest) < length || rest[:2] != `\u` {
		return 0, false
	}
	unit, err := strconv.ParseUint(rest[2:length], 16, 16)
	if err != nil {
		return 0, false
	}
	p.at += length
	return rune(unit), true
}
