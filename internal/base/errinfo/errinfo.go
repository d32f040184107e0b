// Package errinfo takes errors apart for letters, logs and metrics.
// Only Type and SafeText are free of record data.
package errinfo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"reflect"
	"syscall"
)

// maxDepth bounds a walk, so that an error that wraps itself cannot hang a stream.
const maxDepth = 100

type sentinel struct{ kind, text string }

func (s *sentinel) Error() string     { return s.text }
func (s *sentinel) ErrorType() string { return s.kind }

// Sentinel returns an error for errors.Is, whose Type is kind.
func Sentinel(kind, text string) error { return &sentinel{kind: kind, text: text} }

type plain struct{ error }

func (p plain) Unwrap() error { return p.error }
func (plain) Transparent()    {}

// Plain vouches that the text of err holds no key, value or header.
func Plain(err error) error { return plain{err} }

// transparent is a wrapper that adds a mark and no text.
type transparent interface{ Transparent() }

// flatten lists err and what it wraps, outermost first.
func flatten(err error, into []error) []error {
	if err == nil || len(into) >= maxDepth {
		return into
	}
	into = append(into, err)
	switch wrapper := err.(type) { //nolint:errorlint // This is the unwrapping itself.
	case interface{ Unwrap() error }:
		return flatten(wrapper.Unwrap(), into)
	case interface{ Unwrap() []error }:
		for _, inner := range wrapper.Unwrap() {
			into = flatten(inner, into)
		}
	}
	return into
}

// Sound returns err, or a stand-in if its methods panic (as a nil pointer's do) or its chain has no end.
func Sound(err error) (sound error) {
	defer func() {
		if recover() != nil {
			sound = fmt.Errorf("a %T was returned as an error, and its methods panic; is it a nil pointer?", err)
		}
	}()
	if err == nil {
		return nil
	}
	depth := 0
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		depth++
		if depth > maxDepth*maxDepth {
			return fmt.Errorf("a %T was returned as an error, and it wraps itself", err)
		}
	}
	flatten(err, make([]error, 0, 8))
	_ = err.Error()
	return err
}

// Type names the kind of err. It is what an ErrorType method in the chain says; else the Go type
// of the outermost error that is more than text or a wrapper; else "error".
func Type(err error) string {
	chain := flatten(err, make([]error, 0, 8))
	for _, e := range chain {
		if named, ok := e.(interface{ ErrorType() string }); ok && named.ErrorType() != "" {
			return named.ErrorType()
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "timeout"
	}
	for _, e := range chain {
		if _, ok := e.(transparent); ok {
			continue
		}
		switch name := reflect.TypeOf(e).String(); name {
		case "*errors.errorString", "*errors.joinError", "*fmt.wrapError", "*fmt.wrapErrors":
		default:
			return name
		}
	}
	return "error"
}

// Chain returns "type: text" for err and each error that it wraps, outermost first.
func Chain(err error) []string {
	var lines []string
	for _, e := range flatten(err, make([]error, 0, 8)) {
		if _, ok := e.(transparent); !ok {
			lines = append(lines, reflect.TypeOf(e).String()+": "+e.Error())
		}
	}
	return lines
}

// Stack returns the first stack trace that the chain carries, through a Stack method or the %+v verb.
func Stack(err error) string {
	for _, e := range flatten(err, make([]error, 0, 8)) {
		switch carrier := e.(type) { //nolint:errorlint // The chain is unwrapped already.
		case interface{ Stack() []byte }:
			return string(carrier.Stack())
		case interface{ Stack() string }:
			return carrier.Stack()
		case fmt.Formatter:
			if verbose := fmt.Sprintf("%+v", carrier); verbose != e.Error() {
				return verbose
			}
		}
	}
	return ""
}

// SafeText returns the text of the outermost error in the chain that cannot quote a record, or "".
func SafeText(err error) string {
	for _, e := range flatten(err, make([]error, 0, 8)) {
		switch known := e.(type) { //nolint:errorlint // The chain is unwrapped already.
		case plain, *sentinel, *net.OpError, syscall.Errno:
			return e.Error()
		case *fs.PathError: // The path may have been made from a key.
			return known.Op + ": " + SafeText(known.Err)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return context.DeadlineExceeded.Error()
	}
	return ""
}
