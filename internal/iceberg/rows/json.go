package rows

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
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

// The decoder checks only syntax. Encode refuses a name that is given twice, and quoted refuses half
// a surrogate pair, because their errors can name the field without quoting the record.
var syntaxOnly = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// jsonReader puts JSON's tokens into a Document. Numbers keep their text, so none is rounded.
type jsonReader struct {
	doc     *Document
	text    string
	source  strings.Reader
	decoder jsontext.Decoder
}

// parse adds the JSON value in text.
func (d *Document) parse(name, text string, depth int) *Error {
	if !utf8.ValidString(text) {
		return refuse("JSON must be UTF-8")
	}
	if d.json == nil {
		d.json = &jsonReader{}
	}
	r := d.json
	r.doc, r.text = d, text
	r.source.Reset(text)
	r.decoder.Reset(&r.source, syntaxOnly...)
	if err := r.value(name, depth); err != nil {
		return err
	}
	if _, err := r.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return r.malformed(err)
	}
	return nil
}

// malformed leaves out the decoder's own words, which quote the record.
func (r *jsonReader) malformed(err error) *Error {
	offset := r.decoder.InputOffset()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset = syntax.ByteOffset
	}
	return refuse("malformed JSON at byte %d", offset)
}

func (r *jsonReader) value(name string, depth int) *Error {
	n := node{name: name}
	var err *Error
	switch r.decoder.PeekKind() {
	case '{':
		return r.container(node{name: name, kind: kindObject}, '}', depth)
	case '[':
		return r.container(node{name: name, kind: kindList}, ']', depth)
	case '"':
		n.kind = kindText
		n.text, err = r.quoted()
	case '0':
		n.kind = kindNumber
		n.text, err = r.raw()
	case 't':
		n.kind, n.num = kindBool, 1
		_, err = r.raw()
	case 'f':
		n.kind = kindBool
		_, err = r.raw()
	default:
		_, err = r.raw()
	}
	if err != nil {
		return err
	}
	return r.doc.leaf(n)
}

// raw returns the next value as a part of the text, which costs no allocation.
func (r *jsonReader) raw() (string, *Error) {
	value, err := r.decoder.ReadValue()
	if err != nil {
		return "", r.malformed(err)
	}
	end := int(r.decoder.InputOffset())
	return r.text[end-len(value) : end], nil
}

// quoted reads a string or an object's name.
func (r *jsonReader) quoted() (string, *Error) {
	text, err := r.raw()
	if err != nil {
		return "", err
	}
	if strings.IndexByte(text, '\\') < 0 {
		return text[1 : len(text)-1], nil
	}
	unquoted, invalid := jsontext.AppendUnquote(nil, text)
	if invalid != nil {
		return "", refuse("its text has half of a surrogate pair, which UTF-8 cannot hold")
	}
	return string(unquoted), nil
}

func (r *jsonReader) container(n node, closer jsontext.Kind, depth int) *Error {
	if depth >= MaxDepth {
		return tooDeep()
	}
	index, err := r.doc.push(n)
	if err != nil {
		return err
	}
	if _, err := r.decoder.ReadToken(); err != nil {
		return r.malformed(err)
	}
	for r.decoder.PeekKind() != closer {
		if n.kind == kindList {
			if err := r.value("", depth+1); err != nil {
				return err.in(stepElement, true)
			}
			continue
		}
		key, err := r.quoted()
		if err != nil {
			return err
		}
		if err := r.value(key, depth+1); err != nil {
			return err.in(key, false)
		}
	}
	if _, err := r.decoder.ReadToken(); err != nil {
		return r.malformed(err)
	}
	r.doc.finish(index)
	return nil
}

func tooDeep() *Error { return refuse("nesting is limited to %d levels", MaxDepth) }
