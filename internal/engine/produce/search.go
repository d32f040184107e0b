package produce

import (
	"cmp"
	"errors"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

const (
	// maxBatchBytes keeps a batch within Kafka's default size limit.
	maxBatchBytes   = 900_000
	maxBatchRecords = 8192
	// recordFraming is the most that a batch adds to the size of each record.
	recordFraming = 24
	// A size limit that a search has found is forgotten after this long, in case it was raised.
	limitMemory = time.Minute
)

// search sizes the batches for one partition. A broker refuses a batch as a whole, so after a
// refusal the search halves the batches until the refused record is alone. The zero value is ready.
type search struct {
	// One of the next candidates records may be the refused one. limit is the most records in a batch, if set.
	candidates, limit int
	// passed counts the records that were acknowledged since the last one was found.
	passed int
	// If all candidates get through, their batch was too large as a whole. Batches then stay within
	// maxBytes, the largest that passed, until cappedUntil.
	tooLarge          bool
	largest, maxBytes int
	cappedUntil       time.Time
}

// limits returns the most records and bytes for the next batch.
func (s *search) limits(now time.Time) (records, bytes int) {
	if now.Before(s.cappedUntil) {
		return cmp.Or(s.limit, maxBatchRecords), s.maxBytes
	}
	return cmp.Or(s.limit, maxBatchRecords), maxBatchBytes
}

// noteAcknowledged takes a batch that was written whole.
func (s *search) noteAcknowledged(records, bytes int, now time.Time) {
	s.passed = min(s.passed+records, maxBatchRecords)
	if s.candidates == 0 {
		s.limit = min(s.limit*2, maxBatchRecords)
		return
	}
	s.candidates, s.largest = max(s.candidates-records, 0), max(s.largest, bytes)
	s.limit = max(s.candidates/2, 1)
	if s.candidates == 0 && s.tooLarge {
		s.maxBytes, s.cappedUntil = s.largest, now.Add(limitMemory)
	}
}

// noteRefused takes a batch of so many records and bytes, whose last refused records were refused.
// It reports whether that has found the record at fault, which is so only if it was sent alone.
func (s *search) noteRefused(records, refused, bytes int, err error) (found bool) {
	if records == 1 {
		// The next refusal is likely to be about as far away as this one was.
		s.candidates, s.limit, s.passed = 0, max(s.passed/2, 1), 0
		return true
	}
	s.candidates, s.limit, s.tooLarge = refused, max(refused/2, 1), errors.Is(err, handlers.ErrTooLarge)
	// Half is worth a try, whatever passes. A rebalance may yet take the refused record away, and
	// the size of its neighbours then says nothing about the limit.
	s.largest = bytes / 2
	return false
}

// SendAll is the search for a caller that may block. It writes records to one partition, in order,
// through send, which is given a range of them and returns how many of the first were acknowledged.
// Each record that is refused on its own is passed to refused. Any error for which isRefusal is false
// ends the writing, and is returned with the index of the first record that has no result.
func SendAll(records []*record.Record, send func(from, to int) (int, error), isRefusal func(error) bool, refused func(int, error)) (int, error) {
	var s search
	for from := 0; from < len(records); {
		maxRecords, maxBytes := s.limits(time.Time{})
		to, bytes := from, 0
		for ; to < min(from+maxRecords, len(records)); to++ {
			size := records[to].Size() + 10*records[to].Headers.Len() + recordFraming
			if to > from && bytes+size > maxBytes {
				break
			}
			bytes += size
		}
		acknowledged, err := send(from, to)
		switch {
		case err == nil:
			s.noteAcknowledged(acknowledged, bytes, time.Time{})
		case !isRefusal(err):
			return from + acknowledged, err
		case s.noteRefused(to-from, to-from-acknowledged, bytes, err):
			refused(from, err)
			from++
		}
		from += acknowledged
	}
	return len(records), nil
}
