package produce

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

func TestASearchWhoseRefusedOutputIsRevokedLeavesBatchesLarge(t *testing.T) {
	const refused, small = 260_000, 300
	var s search
	now := time.Unix(1, 0)
	s.noteRefused(2, 2, refused, handlers.ErrTooLarge)
	// Both candidates are swept away, and the next two outputs pass in their place.
	s.noteAcknowledged(1, small, now)
	s.noteAcknowledged(1, small, now)
	if _, bytes := s.limits(now); s.candidates != 0 || bytes != refused/2 {
		t.Errorf("%d candidates are left, and batches are limited to %d bytes", s.candidates, bytes)
	}
}

func TestSendAllBlamesExactlyTheRefusedRecordsAndKeepsTheOrderOfTheRest(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		records, maxBatch := make([]*record.Record, 1+random.IntN(200)), 1+random.IntN(300)
		var good, bad, written, blamed []int
		for i := range records {
			records[i] = &record.Record{}
			if random.IntN(20) == 0 {
				bad = append(bad, i)
			} else {
				good = append(good, i)
			}
		}
		done, err := SendAll(records, func(from, to int) (int, error) {
			// The client may split a batch in two, of which the first passes.
			acknowledged := random.IntN(to - from)
			if slices.ContainsFunc(bad, func(i int) bool { return from <= i && i < from+acknowledged }) {
				acknowledged = 0
			}
			var err error
			if to-from > maxBatch || slices.ContainsFunc(bad, func(i int) bool { return from <= i && i < to }) {
				err, to = handlers.BadRecord(handlers.ErrTooLarge), from+acknowledged
			}
			for i := from; i < to; i++ {
				written = append(written, i)
			}
			return to - from, err
		}, MayBeRecordsFault, func(i int, _ error) { blamed = append(blamed, i) })
		if done != len(records) || err != nil || !slices.Equal(written, good) || !slices.Equal(blamed, bad) {
			t.Fatalf("seed %d: stopped at %d with %v, wrote %v and blamed %v, of which %v are bad", seed, done, err, written, blamed, bad)
		}
	}
}

func TestSendAllStopsAtAnOutage(t *testing.T) {
	down := handlers.Outage(handlers.ErrUnconfirmed)
	done, err := SendAll([]*record.Record{{}, {}, {}}, func(int, int) (int, error) { return 1, down }, MayBeRecordsFault,
		func(i int, _ error) { t.Errorf("record %d was blamed", i) })
	if done != 1 || !errors.Is(err, down) {
		t.Errorf("stopped at %d with %v", done, err)
	}
}
