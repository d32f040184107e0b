package store_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
	"github.com/spillway-streams/spillway/record"
)

func TestConformance(t *testing.T) {
	mt.OnEachDatabase(t, map[string]func(*testing.T, mt.Opener){
		"a record comes back byte for byte":     keepsBytes,
		"a letter is stored once":               storesOnce,
		"filters agree with a plain scan":       filtersAgree,
		"search treats its text as text":        searchIsLiteral,
		"a bad filter is refused":               refusesBadFilters,
		"traits can be replaced":                replacesTraits,
		"a job has one runner":                  oneRunner,
		"a letter is in one job":                oneJob,
		"a cancelled job gives back the rest":   givesBack,
		"a failure is linked to its resend":     links,
		"a failure can outrun its resend's ack": linksEarly,
		"retention takes only finished letters": retains,
		"the file owns its filters and rules":   fileOwns,
	})
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t *testing.T, kind, err error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Errorf("got the error %v, want %v", err, kind)
	}
}

// find returns every match, through pages of seven.
func find(t *testing.T, s *store.Store, f store.Filter) (ids []letter.ID) {
	t.Helper()
	for cursor, more := "", true; more; more = cursor != "" {
		page := mt.Must(s.List(t.Context(), f, cursor, 7))(t)
		for _, l := range page.Letters {
			ids = append(ids, l.ID)
		}
		cursor = page.Next
	}
	return ids
}

func keepsBytes(t *testing.T, open mt.Opener) {
	s := open()
	headers := record.NewHeaders(record.Header{Key: "a"}, record.Text("a", ""), record.Text("\xff\x00", "\x00"), record.Text("", "x"))
	at := time.UnixMilli(1_700_000_000_123)
	records := []record.Record{
		{Timestamp: time.UnixMilli(-1)},
		{Key: []byte{}, Value: []byte{}, Headers: headers, Timestamp: at},
		{Key: []byte("\x00\xff"), Value: []byte(strings.Repeat("\x00'\xfe", 1<<18)), Timestamp: time.UnixMilli(1 << 60)},
	}
	ids := mt.Add(t, s, records...)
	again := open()
	equal(t, "the database's id", s.ID(), again.ID())
	for i, id := range ids {
		want := records[i]
		want.Topic, want.Offset = "dlq", int64(i)
		got := mt.Must(again.Get(t.Context(), id))(t)
		equal(t, "the record", want, got.Parsed.Raw)
		if got.FailedAt.After(time.Now()) || got.FailedAt.Before(at) {
			t.Errorf("letter %d failed at %v", id, got.FailedAt)
		}
	}
	_, err := s.Get(t.Context(), 99)
	wantError(t, store.ErrNotFound, err)
}

func storesOnce(t *testing.T, open mt.Opener) {
	batch := func(topicID string, shift int64) (letters []store.Incoming) {
		for i := range 100 {
			own := store.Prepare(mt.Parsed(mt.Spillway(mt.Order(i, "k"), "e", 0), int64(i)+shift), topicID)
			foreign := store.Prepare(mt.Parsed(mt.Streams(mt.Order(i, "k"), "e"), int64(100+i)), topicID)
			letters = append(letters, own, foreign, own)
		}
		return letters
	}
	var added atomic.Int64
	var replicas sync.WaitGroup
	for i, s := range []*store.Store{open(), open(), open()} {
		replicas.Go(func() {
			n, err := s.Add(t.Context(), batch("first", int64(1000*i))) // An app that crashes writes its letter again.
			if added.Add(int64(n)); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	equal(t, "letters added", 200, added.Load())
	s := open()
	equal(t, "letters added from a recreated topic", 100, mt.Must(s.Add(t.Context(), batch("second", 0)))(t))
	equal(t, "totals", []store.Total{{Workflow: "shop", State: letter.New, Count: 300}}, mt.Must(s.Totals(t.Context()))(t))
}

func filtersAgree(t *testing.T, open mt.Opener) {
	s, random, now := open(), rand.New(rand.NewPCG(1, 2)), time.Now().Truncate(time.Second)
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	var batch []store.Incoming
	for i := range 300 {
		source := mt.Order(i, pick("north", "south"))
		source.Topic, source.Partition = pick("orders", "refunds", "clicks"), random.Int32N(2)
		l := mt.Letter(source, pick("timeout after 1s", "timeout after 22s", "no such user"), 0)
		l.Group, l.MessageType, l.FailedAt = pick("a", "b"), pick("X", "Y"), now.Add(-time.Duration(random.IntN(40))*time.Hour)
		in := mt.Parsed(deadletter.ToRecord(l), int64(i))
		in.Workflow, in.Traits = pick("shop", "web"), map[string]string{"tenant": pick("1", "2", "3"), "tier": pick("gold", "x=y")}
		batch = append(batch, store.Prepare(in, "first"))
	}
	mt.Must(s.Add(t.Context(), batch))(t)
	finish(t, s, store.Dismiss, find(t, s, store.Filter{Partition: []string{"1"}})...)
	all := mt.Must(s.List(t.Context(), store.Filter{}, "", store.MaxPage))(t).Letters
	if len(all) != 300 || !slices.IsSortedFunc(all, func(a, b letter.Letter) int { return b.FailedAt.Compare(a.FailedAt) }) {
		t.Fatalf("%d letters, or not newest first", len(all))
	}

	cut := now.Add(-20 * time.Hour)
	conditions := []struct {
		query string
		holds func(letter.Letter) bool
	}{
		{"state=new", func(l letter.Letter) bool { return l.Origin.Partition == 0 }},
		{"workflow=web", func(l letter.Letter) bool { return l.Workflow == "web" }},
		{"topic=orders&topic=clicks", func(l letter.Letter) bool { return l.Origin.Topic != "refunds" }},
		{"group=a&stage=process&format=spillway&error_type=*errors.errorString", func(l letter.Letter) bool { return l.Group == "a" }},
		{"message_type=Y", func(l letter.Letter) bool { return l.MessageType == "Y" }},
		{"fingerprint=" + all[0].Fingerprint, func(l letter.Letter) bool { return l.ErrorMessage[0] == all[0].ErrorMessage[0] }},
		{"trait=tenant%3D1&trait=tenant%3D2", func(l letter.Letter) bool { return l.Traits["tenant"] != "3" }},
		{"trait=tier%3Dx%3Dy", func(l letter.Letter) bool { return l.Traits["tier"] == "x=y" }},
		{"since=" + cut.UTC().Format(time.RFC3339), func(l letter.Letter) bool { return !l.FailedAt.Before(cut) }},
		{"until=" + cut.Add(9*time.Hour).UTC().Format(time.RFC3339), func(l letter.Letter) bool { return l.FailedAt.Before(cut.Add(9 * time.Hour)) }},
		{"error=TIMEOUT", func(l letter.Letter) bool { return l.ErrorMessage[0] == 't' }},
		{"q=South", func(l letter.Letter) bool { return l.Key == "south" }},
		{"job=1", func(l letter.Letter) bool { return l.State == letter.Dismissed }},
	}
	for round := range 60 {
		query, matching := "", slices.Clone(all)
		for i, c := range conditions {
			if i == round || round >= len(conditions) && random.IntN(5) == 0 {
				query += "&" + c.query
				matching = slices.DeleteFunc(matching, func(l letter.Letter) bool { return !c.holds(l) })
			}
		}
		var want []letter.ID
		wantGroups, gotGroups := map[string]int64{}, map[string]int64{}
		for _, l := range matching {
			want = append(want, l.ID)
			wantGroups[l.Fingerprint]++
		}
		f := mt.Must(store.ParseFilter(mt.Must(url.ParseQuery(query))(t)))(t)
		equal(t, query, want, find(t, s, f))
		equal(t, "selected by "+query, len(want), len(mt.Must(s.Select(t.Context(), store.Selection{Filter: f}))(t)))
		for _, g := range mt.Must(s.Summarise(t.Context(), f, 10))(t).Groups {
			gotGroups[g.Fingerprint] = g.Count
		}
		equal(t, "groups of "+query, wantGroups, gotGroups)
	}

	for _, span := range []time.Duration{time.Hour, 8 * time.Hour, 24 * time.Hour, 30 * 24 * time.Hour} {
		line := mt.Must(s.Timeline(t.Context(), []string{"web"}, span))(t)
		want := map[string][]int64{}
		for _, l := range all {
			if l.Workflow == "web" && !l.FailedAt.Before(line.Start) {
				want[l.Fingerprint] = append(want[l.Fingerprint], make([]int64, line.Steps-len(want[l.Fingerprint]))...)
				want[l.Fingerprint][(l.FailedAt.Unix()-line.Start.Unix())/line.StepSeconds]++
			}
		}
		equal(t, fmt.Sprint("the timeline of ", span), want, line.Causes)
	}
	equal(t, "choices", []string{"clicks", "orders", "refunds"}, mt.Must(s.Choices(t.Context()))(t)["topic"])
}

func searchIsLiteral(t *testing.T, open mt.Opener) {
	s := open()
	var records []record.Record
	for _, value := range []string{"100%", "a_b", `'); DROP TABLE letters; --`, "\x00\xffHidden", "café", `c:\dir?`, "id 303", "axb"} {
		records = append(records, mt.Streams(record.Record{Topic: "t", Value: []byte(value)}, "e"))
	}
	ids := mt.Add(t, s, records...)
	for text, want := range map[string]int{"%": 0, "a_b": 1, "'); drop": 2, "hIDDEN": 3, "Fé": 4, `\`: 5, "?": 5, "303": 6} {
		equal(t, text, ids[want:want+1], find(t, s, store.Filter{Search: text}))
	}
	equal(t, "a header's name", nil, find(t, s, store.Filter{Search: "streams"}))
}

func refusesBadFilters(t *testing.T, open mt.Opener) {
	for _, query := range []string{"sate=new", "state=old", "id=x", "partition=4294967296", "trait=x", "since=yesterday", "until=-1h", "q=a&q=b", "q=%00", "topic=%ff", "q=" + strings.Repeat("x", 1001)} {
		_, err := store.ParseFilter(mt.Must(url.ParseQuery(query))(t))
		wantError(t, store.ErrInvalid, err)
	}
	_, err := open().List(t.Context(), store.Filter{}, "nonsense", 1)
	wantError(t, store.ErrInvalid, err)
}

func replacesTraits(t *testing.T, open mt.Opener) {
	s := open()
	ids := mt.Add(t, s, mt.Streams(mt.Order(0, "k"), "e"))
	for _, value := range []string{"old", "new"} {
		mt.Check(t, s.SetTraits(t.Context(), map[letter.ID]map[string]string{ids[0]: {"t": value}}))
	}
	equal(t, "the new value", ids, find(t, s, store.Filter{Trait: []string{"t=new"}}))
	equal(t, "the old value", nil, find(t, s, store.Filter{Trait: []string{"t=old"}}))
}

func fileOwns(t *testing.T, open mt.Opener) {
	s, ctx, oncall := open(), t.Context(), store.Cause{Actor: "oncall"}
	rule := store.RuleSpec{Filter: "slow", Work: store.Work{Action: store.Resend}}
	sync := func() {
		mt.Check(t, s.SyncFile(ctx, map[string]store.Filter{"slow": {Error: "timeout"}}, map[string]store.RuleSpec{"retry": rule}))
	}
	sync()
	wantError(t, store.ErrConflict, s.SaveFilter(ctx, "slow", store.Filter{}, oncall))
	wantError(t, store.ErrConflict, s.DeleteRule(ctx, "retry", oncall))
	mt.Check(t, s.PauseRule(ctx, "retry", true, oncall))
	sync()
	if got := mt.Must(s.Rules(ctx))(t); !got[0].Paused || got[0].MaxResends != 3 {
		t.Errorf("after a restart the rule is %+v", got)
	}

	rule.Filter = "mine"
	wantError(t, store.ErrInvalid, s.SaveRule(ctx, "own", rule, oncall))
	mt.Check(t, s.SaveFilter(ctx, "mine", store.Filter{Search: "x"}, oncall))
	mt.Check(t, s.SaveRule(ctx, "own", rule, oncall))
	wantError(t, store.ErrConflict, s.DeleteFilter(ctx, "mine", oncall))
	mt.Check(t, s.SyncFile(ctx, nil, nil))
	equal(t, "filters", []store.SavedFilter{{Name: "mine", Filter: store.Filter{Search: "x"}}}, mt.Must(s.Filters(ctx))(t))
	var audit []string
	for _, e := range mt.Must(s.Audit(ctx, store.AuditFilter{}, 0, 100))(t) {
		audit = append(audit, e.Actor+" "+e.Action)
	}
	equal(t, "the audit", []string{
		"manager rule deleted", "manager filter deleted", "oncall rule saved", "oncall filter saved", "oncall rule paused", "manager rule saved", "manager filter saved",
	}, audit)
}

func TestNewerSchemaIsRefused(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#% name")
	mt.Check(t, mt.Must(store.OpenSQLite(t.Context(), dir))(t).Close())
	db := mt.Must(sql.Open("sqlite", store.SQLiteDSN(filepath.Join(dir, "letters.db"))))(t)
	mt.Must(db.Exec(`INSERT INTO migrations (version_id, is_applied) VALUES (999, 1)`))(t)
	mt.Check(t, db.Close())
	if _, err := store.OpenSQLite(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "upgrade Spillway") {
		t.Errorf("got %v", err)
	}
}
