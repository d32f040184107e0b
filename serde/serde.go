// Package serde turns bytes into keys and values, and back. A serde never sees null.
package serde

import (
	"context"
	"fmt"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	"github.com/spillway-streams/spillway/record"
)

// Serde decodes and encodes one type. It is called from several goroutines at once.
//
// Mark an error with handlers.BadRecord if the data is at fault, or with handlers.Outage if a
// service is down.
type Serde[T any] interface {
	// Decode may keep or change data.
	Decode(ctx context.Context, field Field, data []byte) (T, error)
	// Encode gives up the slice that it returns. A nil slice is written as empty, not as null.
	Encode(ctx context.Context, field Field, value T) ([]byte, error)
}

// Field says what a serde is working on.
type Field struct {
	_ [0]func() // No == and no unkeyed literals, so that any field can be added.

	// Topic is the source when decoding, and the destination when encoding.
	Topic string
	IsKey bool
	// Headers are the record's. The serde may change them until it returns.
	Headers *record.Headers
}

// ErrMalformed means that bytes are not in the form that a serde of this package reads.
var ErrMalformed = errinfo.Sentinel("malformed", "malformed data")

// malformed reports a fault whose description quotes nothing from the data.
func malformed(format string, args ...any) error {
	return handlers.BadRecord(errinfo.Plain(fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))))
}
