// Package search says what it means for a letter to hold some text, in two forms that a database can
// use: a pattern that decides it, and index terms that rule most letters out. It does no I/O.
//
// The terms must never rule out bytes that hold the text as it was typed. They are stored, so a change
// to them needs a migration that empties the index.
package search

import (
	"bytes"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A search finds any part of a word, so the terms are hashes of every run of a few bytes. Short runs
// serve short texts. Long runs are needed because most ids share every short run with many others.
const (
	shortRun, shortBits = 3, 15
	longRun, longBits   = 6, 24
	// maxLongTerms bounds a Document of large or random payloads. Beyond it, only short terms are kept.
	maxLongTerms = 50_000
	// maxQueryTerms is how many terms of each length a search asks for.
	maxQueryTerms = 48
)

// ShortOnly is the term of a Document that has no long terms.
const ShortOnly = "shortonly"

// termSet is the distinct hashes of the runs of one length.
type termSet struct {
	run, bits int
	prefix    byte
	seen      []uint64
	hashes    []uint32
}

func shortTerms() termSet { return termSet{run: shortRun, bits: shortBits, prefix: 's'} }
func longTerms() termSet  { return termSet{run: longRun, bits: longBits, prefix: 'l'} }

// hash returns the hash of the run that fills the low bytes of window.
func (s *termSet) hash(window uint64) uint32 {
	const golden = 0x9e3779b97f4a7c15
	return uint32((window & (1<<(8*s.run) - 1)) * golden >> (64 - s.bits))
}

func (s *termSet) term(hash uint32) string {
	return string(s.prefix) + strconv.FormatUint(uint64(hash), 36)
}

// add stops once the set has more than limit hashes.
func (s *termSet) add(folded []byte, limit int) {
	if s.seen == nil {
		s.seen = make([]uint64, 1<<s.bits/64)
	}
	var window uint64
	for i := 0; i < len(folded) && len(s.hashes) <= limit; i++ {
		window = window<<8 | uint64(folded[i])
		if hash := s.hash(window); i+1 >= s.run && s.seen[hash/64]&(1<<(hash%64)) == 0 {
			s.seen[hash/64] |= 1 << (hash % 64)
			s.hashes = append(s.hashes, hash)
		}
	}
}

// take empties the set, and returns its terms.
func (s *termSet) take() []string {
	terms := make([]string, len(s.hashes))
	for i, hash := range s.hashes {
		terms[i], s.seen[hash/64] = s.term(hash), 0
	}
	s.hashes = s.hashes[:0]
	return terms
}

// of returns the terms of a text that is searched for. Of a long text, it takes some from every part.
func (s termSet) of(folded []byte) []string {
	var terms []string
	var window uint64
	for i, c := range folded {
		window = window<<8 | uint64(c)
		if start := i + 1 - s.run; start >= 0 && start%(len(folded)/maxQueryTerms+1) == 0 {
			terms = append(terms, s.term(s.hash(window)))
		}
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}

// Document gathers the terms of some letters. Letters that arrive together are much alike, so many
// letters have few more terms than one.
type Document struct {
	short, long termSet
	keys        []string
}

// NewDocument returns an empty document.
func NewDocument() *Document { return &Document{short: shortTerms(), long: longTerms()} }

// Add adds the terms of an error, a key or a value, both as it is and with JSON's escapes undone.
func (d *Document) Add(data []byte) {
	forms := [][]byte{data}
	if bytes.IndexByte(data, '\\') >= 0 {
		forms = append(forms, escapes.ReplaceAllFunc(data, unescape))
	}
	for _, form := range forms {
		folded := fold(form)
		d.short.add(folded, 1<<shortBits)
		d.long.add(folded, maxLongTerms)
	}
}

// AddKey is Add for a key, which also gets a term for the whole of it.
func (d *Document) AddKey(key []byte) {
	d.Add(key)
	if len(key) > 0 {
		d.keys = append(d.keys, KeyTerm(key))
	}
}

// KeyTerm is the term of a Document in which a letter has exactly this key.
func KeyTerm(key []byte) string { return "k" + strconv.FormatUint(uint64(crc32.ChecksumIEEE(key)), 36) }

// Take empties the document, and returns its terms. They are made of a to z and digits.
func (d *Document) Take() []string {
	short, long := append(d.short.take(), d.keys...), d.long.take()
	d.keys = nil
	if len(long) > maxLongTerms {
		return append(short, ShortOnly)
	}
	return append(short, long...)
}

var escapes = regexp.MustCompile(`(?:\\u[0-9a-fA-F]{4})+|\\["\\/]`)

func unescape(escape []byte) []byte {
	text, _ := jsontext.AppendUnquote(nil, `"`+string(escape)+`"`) // Half of a surrogate pair becomes U+FFFD.
	return text
}

// fold gives all the cases of a letter one form.
func fold(data []byte) []byte {
	if !slices.ContainsFunc(data, func(c byte) bool { return c >= utf8.RuneSelf }) {
		return bytes.ToUpper(data)
	}
	return bytes.Map(func(r rune) rune { return slices.Min(cases(r)) }, data)
}

// cases returns r in each of its cases.
func cases(r rune) []rune {
	all := append(make([]rune, 0, 4), r)
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		all = append(all, other)
	}
	return all
}
