//go:build integration

package registry_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/avro"

	"github.com/spillway-streams/spillway/serde"
	"github.com/spillway-streams/spillway/serde/registry"
	"github.com/spillway-streams/spillway/serde/registry/registrytest"
)

// pairs makes a writer's schema and a reader's, which differ as versions do, or by mistake.
type pairs struct {
	*rand.Rand
	names int
}

var primitives = []string{`"null"`, `"boolean"`, `"int"`, `"long"`, `"float"`, `"double"`, `"string"`, `"bytes"`}

func (p *pairs) oneIn(n int) bool { return p.IntN(n) == 0 }

func (p *pairs) some(all []string) []string {
	all = slices.Clone(all)
	p.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:1+p.IntN(len(all))]
}

// named returns the name attributes of a named type. The reader's may be new, with the old as an alias.
func (p *pairs) named() (writer, reader string) {
	p.names++
	if writer = fmt.Sprintf(`"name":"N%d"`, p.names); p.oneIn(5) {
		return writer, fmt.Sprintf(`"name":"New%d","aliases":["N%[1]d"]`, p.names)
	}
	return writer, writer
}

func (p *pairs) any(depth int) (writer, reader string) {
	if !p.oneIn(3) {
		return p.branch(depth)
	}
	writers, readers := p.some(primitives), p.some(primitives)
	if p.oneIn(2) {
		readers = slices.Concat(writers, slices.DeleteFunc(readers, func(r string) bool { return slices.Contains(writers, r) }))
		slices.Reverse(readers)
	}
	if writer, reader = p.complex(depth); p.oneIn(2) {
		writers, readers = append(writers, writer), append([]string{reader}, readers...)
	}
	writer, reader = "["+strings.Join(writers, ",")+"]", "["+strings.Join(readers, ",")+"]"
	switch p.IntN(6) {
	case 0:
		writer = writers[len(writers)-1]
	case 1:
		reader = readers[0]
	}
	return writer, reader
}

func (p *pairs) branch(depth int) (writer, reader string) {
	if p.oneIn(2) {
		return p.complex(depth)
	}
	i := p.IntN(len(primitives))
	switch p.IntN(12) {
	case 0:
		return primitives[i], primitives[p.IntN(len(primitives))]
	case 1, 2, 3:
		return primitives[i], primitives[[]int{0, 1, 3 + p.IntN(3), 4 + p.IntN(2), 5, 5, 7, 7}[i]]
	}
	return primitives[i], primitives[i]
}

func (p *pairs) complex(depth int) (writer, reader string) {
	both := func(format, w, r string) (string, string) { return fmt.Sprintf(format, w), fmt.Sprintf(format, r) }
	kind := p.IntN(5)
	if depth == 0 {
		kind = p.IntN(2)
	}
	switch kind {
	case 0:
		w, r := p.named()
		symbols := []string{`"A"`, `"B"`, `"C"`, `"D"`}
		known := p.some(symbols)
		if p.oneIn(2) {
			r += `,"default":` + known[0]
		}
		return both(`{"type":"enum",%s]}`, w+`,"symbols":[`+strings.Join(p.some(symbols), ","), r+`,"symbols":[`+strings.Join(known, ","))
	case 1:
		w, r := p.named()
		return both(`{"type":"fixed",%s}`, w+`,"size":2`, r+`,"size":`+strconv.Itoa(2+p.IntN(10)/9))
	case 2:
		w, r := p.any(depth - 1)
		return both(`{"type":"array","items":%s}`, w, r)
	case 3:
		w, r := p.any(depth - 1)
		return both(`{"type":"map","values":%s}`, w, r)
	}
	return p.record(depth, nil, nil)
}

var addedFields = []string{
	`"int","default":-7`, `"double","default":1.5`, `"string","default":"é"`, `"bytes","default":"\u00ff"`, `["null","long"],"default":null`,
	`["long","null"],"default":3`, `{"type":"array","items":"long"},"default":[1,2]`, `{"type":"map","values":"boolean"},"default":{"k":true}`,
	`{"type":"int","logicalType":"date"},"default":1`, `"long"`,
}

func (p *pairs) record(depth int, writers, readers []string) (writer, reader string) {
	for i := range 1 + p.IntN(3) {
		w, r := p.any(depth - 1)
		writers = append(writers, fmt.Sprintf(`{"name":"f%d","type":%s}`, i, w))
		switch p.IntN(8) {
		case 0: // The reader drops it.
		case 1:
			readers = append(readers, fmt.Sprintf(`{"name":"new%d","aliases":["f%[1]d"],"type":%s}`, i, r))
		default:
			readers = append(readers, fmt.Sprintf(`{"name":"f%d","type":%s}`, i, r))
		}
	}
	if p.oneIn(2) {
		readers = append(readers, `{"name":"added","type":`+addedFields[p.IntN(len(addedFields))]+`}`)
	}
	p.Shuffle(len(readers), func(i, j int) { readers[i], readers[j] = readers[j], readers[i] })
	w, r := p.named()
	const format = `{"type":"record",%s,"fields":[%s]}`
	return fmt.Sprintf(format, w, strings.Join(writers, ",")), fmt.Sprintf(format, r, strings.Join(readers, ","))
}

func decoded(schema *avro.Schema, payload []byte) (row map[string]any) {
	must(schema.Decode(payload, &row))
	return row
}

func TestJavaResolvesEachDatumAsWeDo(t *testing.T) {
	const count, data, jars = 400, 8, "../../.cache/registry-jars"
	if _, err := os.Stat(jars); err != nil {
		t.Fatalf("%v; run .ci/parts/registry.sh from the repository's root", err)
	}
	server, client := registrytest.New(t)
	p := pairs{Rand: rand.New(rand.NewPCG(18, 1))}
	at := func() []string {
		return []string{`{"name":"at","type":` + logical("long", []string{"timestamp-millis", "timestamp-micros"}[p.IntN(2)]) + `}`}
	}
	var lines []string
	var ids []int
	var serdes []serde.Serde[map[string]any]
	for i := range count {
		writer, reader := p.record(3, at(), at())
		lines, ids = append(lines, writer+"\t"+reader), append(ids, must(server.Register(strconv.Itoa(i), must(registry.Parse(registry.Avro, writer)))))
		serdes = append(serdes, must(registry.AvroOf[map[string]any](client, must(registry.Parse(registry.Avro, reader)), registry.Options{})))
	}
	java := exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-cp", jars+"/*", "testdata/Resolve.java", strconv.Itoa(data))
	java.Stdin, java.Stderr = strings.NewReader(strings.Join(lines, "\n")), t.Output()

	var read, refused, converted, notText int
	for line := range strings.Lines(string(must(java.Output()))) {
		parts := strings.Split(strings.TrimSpace(line), ",")
		pair, payload := must(strconv.Atoi(parts[0])), must(hex.DecodeString(parts[1]))
		writer, reader, _ := strings.Cut(lines[pair], "\t")
		got, err := serdes[pair].Decode(t.Context(), on("in"), framed(ids[pair], payload))
		switch {
		case parts[2] == "refused" && errors.Is(err, registry.ErrWrongType):
			refused++
			continue
		case err != nil && strings.Contains(err.Error(), "bytes are not UTF-8"):
			notText++ // Java reads such bytes as a string, and gives U+FFFD for them later.
			continue
		case parts[2] == "refused" || err != nil:
			t.Errorf("writer %s\nreader %s\nJava: %.40s; we: %v", writer, reader, parts[2], err)
			continue
		}
		read++
		// Java keeps a time's number and takes the reader's unit. We keep the time that the writer meant.
		want := decoded(avro.MustParse(reader), must(hex.DecodeString(parts[2])))
		if meant := decoded(avro.MustParse(writer), payload)["at"].(time.Time); !meant.Equal(want["at"].(time.Time)) {
			want["at"] = meant
			converted++
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("writer %s\nreader %s\n(-Java +we):\n%s", writer, reader, diff)
		}
	}
	t.Logf("both read %d, of which %d had a time that only we convert; both refused %d; only we refused %d that were not text", read, converted, refused, notText)
	if read+refused+notText != count*data || read < count*data/4 || refused < count*data/10 || converted == 0 {
		t.Error("the data do not cover every outcome")
	}
}
