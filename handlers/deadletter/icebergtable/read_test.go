package icebergtable_test

import (
	"errors"
	"testing"

	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/handlers/deadletter/icebergtable"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
)

func TestCursorOutlivesCompactionAndExpiry(t *testing.T) {
	c := icebergtest.Catalog(t)
	writer := open(t, icebergtable.Config{Catalog: c})
	none, cursor := icebergtest.Letters(t, c, standard, "")
	same(t, none, nil)
	must(t, writer.Write(t.Context(), letters(0, 3)))
	_, cursor = icebergtest.Letters(t, c, standard, cursor)

	must(t, writer.Write(t.Context(), letters(3, 6)))
	must(t, icebergtest.Compact(t.Context(), c, standard))
	must(t, writer.Write(t.Context(), letters(6, 7)))
	icebergtest.Alter(t, c, standard, func(txn *table.Transaction) error { return txn.ExpireSnapshots(table.WithRetainLast(1)) })
	got, cursor := icebergtest.Letters(t, c, standard, cursor)
	same(t, got, letters(3, 7))

	must(t, icebergtest.Compact(t.Context(), c, standard))
	none, _ = icebergtest.Letters(t, c, standard, cursor)
	same(t, none, nil)
}

func TestReadingOnFromAnyPageMissesNothing(t *testing.T) {
	c, all := icebergtest.Catalog(t), letters(0, 1200)
	for i := range all { // Two files of one commit then have interleaved numbers.
		all[i].FailedAt = all[i].FailedAt.AddDate(0, 0, i%2)
	}
	writer := open(t, icebergtable.Config{Catalog: c})
	must(t, writer.Write(t.Context(), all[:700]))
	must(t, writer.Write(t.Context(), all[700:]))
	seen := map[string]bool{}
	for page, err := range icebergtable.Read(t.Context(), c, standard, "") {
		must(t, err)
		if len(page.Letters) > 256 {
			t.Errorf("a page has %d letters", len(page.Letters))
		}
		for _, l := range page.Letters {
			seen[l.ID] = true
		}
		rest, _ := icebergtest.Letters(t, c, standard, page.Next)
		total := len(seen)
		for _, l := range rest {
			if !seen[l.ID] {
				total++
			}
		}
		if total != len(all) {
			t.Fatalf("after %s, %d of %d letters are found", page.Next, total, len(all))
		}
	}
	if len(seen) != len(all) {
		t.Errorf("read %d letters", len(seen))
	}
	for _, err := range icebergtable.Read(t.Context(), c, standard, "") {
		must(t, err)
		break // The runtime panics if Read goes on.
	}
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	c := icebergtest.Catalog(t)
	must(t, open(t, coordinates(t, c)).Write(t.Context(), []handlers.Letter{letter(0)}))
	for _, test := range []struct {
		table  string
		cursor icebergtable.Cursor
		want   error
	}{
		{"shop.missing", "", icebergtable.ErrUnknownTable},
		{"shop.where", "", icebergtable.ErrMisconfigured},
		{"", "", icebergtable.ErrMisconfigured},
		{standard, "v2:x:1", icebergtable.ErrMisconfigured},
	} {
		var got error
		for _, err := range icebergtable.Read(t.Context(), c, test.table, test.cursor) {
			got = err
		}
		if !errors.Is(got, test.want) {
			t.Errorf("%+v: got %v", test, got)
		}
	}

	_, batches, err := icebergtest.Load(t, c, "shop.where").Scan().ToArrowRecords(t.Context())
	must(t, err)
	for batch, err := range batches {
		must(t, err)
		for _, row := range []int{-1, 0, 1} {
			if _, err := icebergtable.FromRow(batch, row); !errors.Is(err, deadletter.ErrNotLetter) {
				t.Errorf("row %d of another schema: %v", row, err)
			}
		}
	}
}
