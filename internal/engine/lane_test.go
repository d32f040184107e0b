package engine

import (
	"testing"
	"time"
)

func TestASearchWhoseGuiltyOutputIsRevokedLeavesWindowsLarge(t *testing.T) {
	const refused, small = 260_000, 300
	l := &lane{limit: maxWindowRecords, maxBytes: MaxWindowBytes, window: Window{bytes: refused}}
	l.halve(2, true)
	// Both suspects are swept away, and the next two outputs pass in their place.
	l.passed(1, small, time.Time{})
	l.passed(1, small, time.Time{})
	if l.suspects != 0 || l.maxBytes != refused/2 {
		t.Errorf("%d suspects are left, and windows are limited to %d bytes", l.suspects, l.maxBytes)
	}
}
