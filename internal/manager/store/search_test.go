package store_test

import (
	"crypto/rand"
	"fmt"
	mrand "math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

func TestSearch(t *testing.T) {
	mt.OnEachDatabase(t, map[string]func(*testing.T, mt.Opener){
		"text is found as people type it":       findsAsTyped,
		"the index agrees with a plain scan":    indexAgrees,
		"the index follows edits and retention": indexFollows,
		"time filters can go by arrival":        byArrival,
		"letters are loaded some bytes at once": loadsByBytes,
	})
}

func withValue(key, value string) record.Record {
	return mt.Streams(record.Record{Topic: "t", Key: []byte(key), Value: []byte(value)}, "e")
}

// fill adds letters that no search of these tests finds, so that the blocks before them are full.
func fill(t *testing.T, s *store.Store, n int) {
	mt.Add(t, s, slices.Repeat([]record.Record{withValue("~", "~")}, n)...)
}

// beforeAndAfterIndexing runs check twice. Two replicas build the index at once.
func beforeAndAfterIndexing(t *testing.T, s, other *store.Store, check func()) {
	check()
	done := make(chan error)
	go func() { done <- other.SearchIndex().Update(t.Context()) }()
	mt.Check(t, s.SearchIndex().Update(t.Context()))
	mt.Check(t, <-done)
	check()
}

func findsAsTyped(t *testing.T, open mt.Opener) {
	s := open()
	long := strings.Repeat("я/", 333)
	var records []record.Record
	for _, pair := range [][2]string{
		{"cust-42", "{}"}, {"cust-420", `{"to":"cust-421"}`}, {"a", `{"to":"cust-42"}`}, {"b", "MÜLLER"}, {"c", `{"name":"Jos\u00E9 M\u00fcller"}`},
		{"d", `{"url":"https:\/\/a.example\/?x\u003d\ud83d\ude00"}`}, {"e", "\xff\x00ΟΔΟΣ"}, {"f", strings.ToUpper(long)},
	} {
		records = append(records, withValue(pair[0], pair[1]))
	}
	ids := mt.Add(t, s, records...)
	fill(t, s, 64)
	beforeAndAfterIndexing(t, s, open(), func() {
		for text, want := range map[string][]int{
			"cust-42": {0, 1, 2}, "cust-42 ": {0, 2}, " ust-42": nil, "müller": {3, 4}, "José": {4}, "JOSÉ MÜ": {4}, `s\u00e9`: {4}, "Jose": nil,
			"https://a.example/?x=😀": {5}, "οδος": {6}, "ü": {3, 4}, long: {7},
		} {
			var wanted []letter.ID
			for _, i := range want {
				wanted = append(wanted, ids[i])
			}
			equal(t, text, wanted, slices.Sorted(slices.Values(find(t, s, store.Filter{Search: text}))))
		}
		equal(t, "an exact key", ids[:1], find(t, s, store.Filter{Key: "cust-42"}))
		equal(t, "a key in another case", nil, find(t, s, store.Filter{Key: "CUST-42"}))
	})
}

// indexAgrees has rare text, common text, and random payloads that are too varied for the index's long terms.
func indexAgrees(t *testing.T, open mt.Opener) {
	s, random := open(), mrand.New(mrand.NewPCG(1, 2))
	var records []record.Record
	var texts []string
	for i := range 9000 {
		value := fmt.Sprintf(`{"order":"Order-%d","city":"%s"}`, random.IntN(1e6), []string{"Oslo", "Zürich", `c:\\dir`}[i%3])
		for i == 700 && len(value) < 200_000 {
			value += rand.Text()
		}
		message := fmt.Sprint("no account ", random.IntN(1e4))
		records, texts = append(records, mt.Streams(record.Record{Topic: "t", Value: []byte(value)}, message)), append(texts, value+"\n"+message)
	}
	mt.Add(t, s, records...)
	mt.Check(t, s.SearchIndex().Update(t.Context()))
	searches := []string{"oslo", "no account", "ch", "absent", texts[700][150_000:150_020], `:\\d`}
	for range 25 {
		line, _, _ := strings.Cut(texts[3*random.IntN(len(texts)/3)], "\n")
		start := 10 + random.IntN(10)
		searches = append(searches, line[start:start+2+random.IntN(9)])
	}
	for i := range texts {
		texts[i] = strings.ToLower(texts[i])
	}
	for _, search := range searches {
		want := 0
		for _, text := range texts {
			if strings.Contains(text, strings.ToLower(search)) {
				want++
			}
		}
		filter := store.Filter{Search: search, State: []string{"new"}}
		equal(t, "the count of "+search, want, int(mt.Must(s.Summarise(t.Context(), filter, 0))(t).Total))
		equal(t, "the page of "+search, min(want, 50), len(mt.Must(s.List(t.Context(), filter, "", 50))(t).Letters))
	}
}

func indexFollows(t *testing.T, open mt.Opener) {
	s, other, ctx := open(), open(), t.Context()
	ids := mt.Add(t, s, withValue("k", "original"), withValue("k", "neighbour"))
	fill(t, s, 130)
	finds := func(want map[string][]letter.ID) {
		t.Helper()
		beforeAndAfterIndexing(t, s, other, func() {
			for text, ids := range want {
				equal(t, text, ids, find(t, s, store.Filter{Search: text}))
			}
		})
	}
	finds(map[string][]letter.ID{"original": ids[:1], "mended": nil})
	mt.Check(t, s.Versions().SetEdit(ctx, ids[0], &record.Record{Value: []byte("mended")}, nil, store.Cause{}))
	mt.Check(t, s.Versions().SetFetched(ctx, ids[1], record.Record{Value: []byte("fetched")}, store.Cause{}))
	finds(map[string][]letter.ID{"original": ids[:1], "mended": ids[:1], "fetched": ids[1:]})
	mt.Check(t, s.Versions().SetEdit(ctx, ids[0], nil, nil, store.Cause{}))
	finds(map[string][]letter.ID{"mended": nil})
	finish(t, s, store.Dismiss, ids[0])
	equal(t, "letters removed", 1, mt.Must(s.Expire(ctx, "shop", -time.Hour))(t))
	finds(map[string][]letter.ID{"original": nil, "neighbour": ids[1:]})
}

func byArrival(t *testing.T, open mt.Opener) {
	s := open()
	old := withValue("k", "v")
	old.Timestamp = time.Now().Add(-30 * 24 * time.Hour)
	ids := mt.Add(t, s, old)
	equal(t, "by failure", nil, find(t, s, store.Filter{Since: "1h"}))
	equal(t, "by arrival", ids, find(t, s, store.Filter{ArrivedSince: "1h"}))
	equal(t, "before its arrival", nil, find(t, s, store.Filter{ArrivedUntil: "1h"}))
}

func loadsByBytes(t *testing.T, open mt.Opener) {
	s := open()
	mt.Add(t, s, withValue("k", strings.Repeat("x", 9<<20)), withValue("k", strings.Repeat("x", 3<<20)))
	mt.Add(t, s, withValue("k", strings.Repeat("x", 3<<20)), withValue("k", strings.Repeat("x", 3<<20)))
	var sizes []int
	mt.Check(t, s.Walk(t.Context(), store.Filter{}, func(letters []*store.Full) error {
		sizes = append(sizes, len(letters))
		return nil
	}))
	equal(t, "letters in each batch", []int{2, 1, 1}, sizes)
}
