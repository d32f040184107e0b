package check

import (
	"encoding/binary"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The records of a scene.
const (
	older = iota
	middle
	newer
	bad
	filtered
	keyless
	audited
)

// scene is the topics of a run, which starts out faultless.
type scene struct {
	source, outputs, letters []*kgo.Record
	stored, exactlyOnce      bool
}

func text(key, value string) kgo.RecordHeader {
	return kgo.RecordHeader{Key: key, Value: []byte(value)}
}

func newScene() *scene {
	s := &scene{stored: true}
	add := func(key []byte, headers ...kgo.RecordHeader) {
		n := len(s.source)
		s.source = append(s.source, &kgo.Record{
			Topic: "in", Offset: int64(n), Key: key, Value: append(binary.AppendVarint([]byte{0, 0, 0, 0, 1}, int64(n)), "note"...),
			Timestamp: time.UnixMilli(1000), Headers: append(headers, text(Number, strconv.Itoa(n))),
		})
	}
	add([]byte("k"), text(Output, "a"))
	add([]byte("k"), text(Output, "a"))
	add([]byte("k"), text(Output, "a"))
	add([]byte("k"), text(Letter, "process"), kgo.RecordHeader{Key: "null"}, text("spillway.offset", "theirs"))
	add([]byte("k"))
	add(nil, text(Output, "a"))
	add([]byte("j"), text(Output, "b"), text(Stored, ""))
	s.write(older, middle, newer, keyless, audited)
	s.letter(bad)
	return s
}

func (s *scene) write(numbers ...int) (last *kgo.Record) {
	for _, n := range numbers {
		topic, wanted := header(s.source[n], Output)
		if !wanted {
			topic = "a"
		}
		last = &kgo.Record{Topic: topic, Key: s.source[n].Key, Value: slices.Clone(s.source[n].Value), Timestamp: time.UnixMilli(1010)}
		last.Value[prefix-1] = 9 // An output has a schema of its own.
		s.outputs = append(s.outputs, last)
	}
	return last
}

func (s *scene) drop(number int) {
	s.outputs = slices.DeleteFunc(s.outputs, func(r *kgo.Record) bool { return int(r.Value[prefix]/2) == number })
}

func (s *scene) letter(number int) {
	r := detached(s.source[number])
	for i := range r.Headers {
		r.Headers[i].Key = strings.Replace(r.Headers[i].Key, "spillway.", "spillway.original.", 1)
	}
	r.Topic, r.Headers = "dlq", append(r.Headers, text("spillway.topic", "in"), text("spillway.partition", "0"),
		text("spillway.offset", strconv.Itoa(number)), text("spillway.timestamp", "1000"), text("spillway.stage", "process"))
	s.letters = append(s.letters, r)
}

func (s *scene) judge() (*Report, error) {
	l := newLedger(Run{Source: "in", Letters: "dlq", Outputs: []string{"a", "b"}, Records: audited + 1, ExactlyOnce: s.exactlyOnce, InStore: func(int) bool { return s.stored }})
	for _, r := range s.source {
		if err := l.source(r); err != nil {
			return nil, err
		}
	}
	for _, r := range s.outputs {
		l.output(r)
	}
	for _, r := range s.letters {
		l.letter(r)
	}
	return l.close()
}

func TestVerdicts(t *testing.T) {
	const wrongLetter, wrongOutput = "letters that differ from their source: 1", "outputs that differ from their source: 1"
	setOwn := func(key string) func(*scene) {
		return func(s *scene) { s.letters[0].Headers = append(s.letters[0].Headers, text("spillway."+key, "7")) }
	}
	for _, c := range []struct {
		name   string
		change func(*scene)
		// want is the only violation, if any, and sample is part of its description.
		want, sample   string
		repeats, moved int
	}{
		{name: "faultless", change: func(s *scene) { s.exactlyOnce = true }},
		{name: "lost output", change: func(s *scene) { s.drop(middle) }, want: "lost: 1", sample: "record 1 (in/0@1"},
		{name: "lost output with no key", change: func(s *scene) { s.drop(keyless) }, want: "lost: 1", sample: "record 5 "},
		{name: "lost letter", change: func(s *scene) { s.letters = nil }, want: "lost: 1", sample: "not in dlq"},
		{name: "lost by the sink", change: func(s *scene) { s.stored = false }, want: "lost: 1", sample: "not in the store"},
		{name: "good record as a letter", change: func(s *scene) { s.drop(middle); s.letter(middle) }, want: "good records dead-lettered: 1", sample: "record 1 "},
		{name: "filtered record as a letter", change: func(s *scene) { s.letter(filtered) }, want: "good records dead-lettered: 1"},

		{name: "late write", change: func(s *scene) { s.write(middle) }, want: "keys that end stale: 1", sample: `key "k" ends on record 1 `, repeats: 1},
		{name: "replay to the end", change: func(s *scene) { s.write(older, middle, newer) }, repeats: 3},
		{name: "overtaken", change: func(s *scene) { s.outputs[0], s.outputs[1] = s.outputs[1], s.outputs[0] }, want: "keys out of order: 1", sample: "record 0 "},
		{name: "no order across a move in the source", change: func(s *scene) { s.source[newer].Partition = 1; s.write(middle) }, repeats: 1, moved: 1},
		{name: "order before a move in the source", change: func(s *scene) { s.source[newer].Partition = 1; s.write(older) }, want: "keys that end stale: 1", repeats: 1, moved: 1},
		{name: "no order across a move in the output", change: func(s *scene) { s.write(older).Partition = 1 }, repeats: 1, moved: 1},
		{name: "stale on both output partitions", change: func(s *scene) { s.write(older, middle).Partition = 1 }, want: "keys that end stale: 1", repeats: 2, moved: 1},

		{name: "repeats at least once", change: func(s *scene) { s.write(newer); s.letter(bad) }, repeats: 2},
		{name: "repeats exactly once", change: func(s *scene) { s.exactlyOnce = true; s.write(newer); s.letter(bad) }, want: "repeats under exactly-once: 2", repeats: 2},

		{name: "letter's key", change: func(s *scene) { s.letters[0].Key = nil }, want: wrongLetter, sample: "its key"},
		{name: "letter's value", change: func(s *scene) { s.letters[0].Value[0]++ }, want: wrongLetter, sample: "its value"},
		{name: "letter's null header", change: func(s *scene) { s.letters[0].Headers[1].Value = []byte{} }, want: wrongLetter, sample: "its headers"},
		{name: "letter's header order", change: func(s *scene) { slices.Reverse(s.letters[0].Headers[:2]) }, want: wrongLetter, sample: "its headers"},
		{name: "letter's topic", change: setOwn("topic"), want: wrongLetter, sample: "its topic"},
		{name: "letter's partition", change: setOwn("partition"), want: wrongLetter, sample: "its partition"},
		{name: "letter's offset", change: setOwn("offset"), want: wrongLetter, sample: "its offset"},
		{name: "letter's timestamp", change: setOwn("timestamp"), want: wrongLetter, sample: "its timestamp"},
		{name: "letter's stage", change: setOwn("stage"), want: wrongLetter, sample: "its stage"},
		{name: "letter from nowhere", change: func(s *scene) { s.letters = append(s.letters, &kgo.Record{}) }, want: wrongLetter},

		{name: "output of a filtered record", change: func(s *scene) { s.write(filtered) }, want: wrongOutput},
		{name: "output of a bad record", change: func(s *scene) { s.write(bad) }, want: wrongOutput},
		{name: "output's topic", change: func(s *scene) { s.write(newer).Topic = "b" }, want: wrongOutput},
		{name: "output's key", change: func(s *scene) { s.write(keyless).Key = []byte{} }, want: wrongOutput},
		{name: "output's value", change: func(s *scene) { s.write(newer).Value[prefix+1]++ }, want: wrongOutput},
		{name: "output from nowhere", change: func(s *scene) { s.write(newer).Value = nil }, want: wrongOutput},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene()
			c.change(s)
			r, err := s.judge()
			if err != nil {
				t.Fatal(err)
			}
			got := r.Violations()
			if first, samples, _ := strings.Cut(strings.Join(got, "\n"), "\n"); len(got) > 1 || first != c.want || !strings.Contains(samples, c.sample) {
				t.Errorf("violations are %q, want %q with %q", got, c.want, c.sample)
			}
			if r.Repeats.N != c.repeats || r.Moved != c.moved || r.Bad != 1 || r.Keys != 2 {
				t.Errorf("%d repeats, %d bad, and %d of %d keys moved; want %d, 1, and %d of 2", r.Repeats.N, r.Bad, r.Moved, r.Keys, c.repeats, c.moved)
			}
		})
	}
}

func TestADamagedSourceGivesNoVerdict(t *testing.T) {
	short, doubled := newScene(), newScene()
	short.source = short.source[1:]
	doubled.source = append(doubled.source, doubled.source[0])
	for name, s := range map[string]*scene{"short": short, "doubled": doubled} {
		if _, err := s.judge(); err == nil {
			t.Errorf("a %s source was judged", name)
		}
	}
}

func TestAStallIsTimeWithRecordsWaiting(t *testing.T) {
	passed := func(partition int32, sent, written int64) entry {
		return entry{partition: partition, sent: sent, written: written, outputs: 1}
	}
	got := longestStall([]entry{
		passed(0, 0, 10), passed(0, 9000, 9010), // idle
		passed(1, 0, 100), passed(1, 50, 3100), passed(1, 3000, 3200), // stalled, while the others go on
		passed(2, 0, 8000), passed(2, 2000, 2010), passed(2, 4000, 4010), passed(2, 6000, 6010), // one record is parked
	})
	if want := (Stall{3 * time.Second, 1, time.UnixMilli(100)}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheCheckerSharesNoCodeWithTheEngine(t *testing.T) {
	listed, err := exec.Command("go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.ImportPath}}{{end}}", ".").Output()
	if own := strings.Fields(string(listed)); err != nil || len(own) != 1 || !strings.HasSuffix(own[0], "/chaos/check") {
		t.Errorf("of this module, the checker links %q (%v); want only itself", own, err)
	}
}
