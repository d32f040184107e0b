package handlers

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"time"
)

// Backoff is a Handler that retries with growing delays, and then asks another.
// Its zero value makes three attempts and fails.
type Backoff struct {
	_ struct{} // Literals must name their fields, so that more can be added.

	// Attempts limits the attempts, counting the first. Zero means 3, or no limit if Within is set.
	// Negative means no limit.
	Attempts int
	// Within limits the time from the first failure to the last retry. Zero means no limit.
	Within time.Duration

	// Initial is the first delay. Zero means 100 ms.
	Initial time.Duration
	// Max caps each delay. Zero means 30 s, or Initial if that is longer.
	Max time.Duration
	// Factor multiplies the delay at each attempt. Zero means 2.
	Factor float64
	// Jitter is the largest fraction taken off a delay at random. Zero means 0.2; negative means none.
	Jitter float64

	// If says which failures to retry. Nil means those that are Retriable.
	If func(Failure) bool
	// Then decides about a failure that is not retried. Nil means Fail.
	Then Handler
}

// Handle retries f, or passes it to Then.
func (b Backoff) Handle(ctx context.Context, f Failure) Decision {
	left := time.Duration(math.MaxInt64)
	if b.Within > 0 {
		left = b.Within - f.Time.Sub(f.FirstFailure)
	}
	switch {
	case left > 0 && b.allows(f):
		return Retry(min(b.delay(f.Attempt), left))
	case b.Then != nil:
		return b.Then.Handle(ctx, f)
	}
	return Fail()
}

func (b Backoff) allows(f Failure) bool {
	attempts := b.Attempts
	if attempts == 0 && b.Within <= 0 {
		attempts = 3
	}
	if attempts > 0 && f.Attempt >= attempts {
		return false
	}
	if b.If != nil {
		return b.If(f)
	}
	return f.Retriable
}

func (b Backoff) delay(attempt int) time.Duration {
	initial := cmp.Or(b.Initial, 100*time.Millisecond)
	delay := cmp.Or(b.Max, max(30*time.Second, initial))
	if grown := float64(initial) * math.Pow(cmp.Or(b.Factor, 2), float64(max(attempt, 1)-1)); grown < float64(delay) {
		delay = time.Duration(grown)
	}
	if jitter := cmp.Or(b.Jitter, 0.2); jitter > 0 {
		delay -= time.Duration(float64(delay) * min(jitter, 1) * rand.Float64())
	}
	return delay
}
