// Package backoff is the one formula for how long Spillway waits between its own tries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Doubling returns the wait after so many failed tries: first, then twice as long each time, up to longest.
func Doubling(first, longest time.Duration, tries int) time.Duration {
	return min(first<<min(max(tries-1, 0), 16), longest)
}

// Jitter takes up to a quarter off a wait, so that replicas do not retry in step. random is from 0 to 1.
func Jitter(wait time.Duration, random float64) time.Duration {
	return wait - time.Duration(random*float64(wait)/4)
}

// Jittered is Doubling with random jitter.
func Jittered(first, longest time.Duration, tries int) time.Duration {
	return Jitter(Doubling(first, longest, tries), rand.Float64())
}

// Sleep waits, and reports false if ctx ended first.
func Sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}
