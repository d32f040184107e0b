package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/twmb/avro"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

// avroRewrite follows a plan over one checked payload, so its reads cannot fail. A method that
// returns false has set problem, and left path at the value that has it.
type avroRewrite struct {
	in      avroReader
	out     []byte
	path    avroPath
	problem string
	// finer has the values that the reader's unit or scale cannot hold. Out has a zero for each.
	finer []finerValue
}

func newAvroRewrite(body []byte) *avroRewrite {
	return &avroRewrite{
		in:  avroReader{data: body, budget: budget{limits: Own, left: math.MaxInt}},
		out: make([]byte, 0, len(body)+16), path: make(avroPath, 0, 4),
	}
}

func (r *avroRewrite) fail(format string, args ...any) bool {
	r.problem = fmt.Sprintf(format, args...)
	return false
}

func (r *avroRewrite) refusal(name string) error {
	return Refuse(ErrWrongType, "its schema %s does not resolve to the reader's%s: %s", name, r.path.place(), r.problem)
}

func (r *avroRewrite) long(n int64) { r.out = binary.AppendVarint(r.out, n) }

func (r *avroRewrite) value(p *avroPlan) bool {
	if p.problem == "" && p.writer.kind == avroUnion {
		branch, _ := r.in.index(len(p.inner))
		p = p.inner[branch]
	}
	if p.problem != "" {
		return r.fail("%s", p.problem)
	}
	if p.branch >= 0 {
		r.long(int64(p.branch))
	}
	switch p.writer.kind {
	case avroRecord:
		return r.record(p)
	case avroArray, avroMap:
		return r.items(p)
	case avroInt, avroLong:
		n, _ := r.in.long()
		return r.integer(p, n)
	case avroBytes, avroString, avroFixed:
		b, _ := r.in.blob(p.writer)
		return r.blob(p, b)
	case avroEnum:
		symbol, _ := r.in.index(len(p.from))
		r.long(int64(p.from[symbol]))
		return p.from[symbol] >= 0 || r.fail("the reader's enum %s lacks its symbol, and has no default", p.reader.name)
	}
	before := r.in.data
	r.in.skip(p.writer, 0)
	if p.writer.kind == avroFloat && p.reader.kind == avroDouble {
		r.double(float64(math.Float32frombits(binary.LittleEndian.Uint32(before))))
	} else {
		r.out = append(r.out, before[:len(before)-len(r.in.data)]...)
	}
	return true
}

func (r *avroRewrite) double(f float64) {
	r.out = binary.LittleEndian.AppendUint64(r.out, math.Float64bits(f))
}

func (r *avroRewrite) within(step avroStep, p *avroPlan) bool {
	r.path = append(r.path, step)
	if !r.value(p) {
		return false
	}
	r.path = r.path[:len(r.path)-1]
	return true
}

// record finds where each of the writer's fields starts, since the reader may want them in another order.
func (r *avroRewrite) record(p *avroPlan) bool {
	starts := make([][]byte, 0, 16)
	for _, field := range p.writer.children {
		starts = append(starts, r.in.data)
		r.in.skip(field, 0)
	}
	rest := r.in.data
	for i, source := range p.from {
		if source < 0 {
			r.out = append(r.out, p.defaults[i]...)
			continue
		}
		r.in.data = starts[source]
		if !r.within(avroStep{of: avroRecord, name: p.reader.labels[i]}, p.inner[i]) {
			return false
		}
	}
	r.in.data = rest
	return true
}

func (r *avroRewrite) items(p *avroPlan) bool {
	step := avroStep{of: p.writer.kind}
	for count, _, _ := r.in.block(); count > 0; count, _, _ = r.in.block() {
		r.long(count)
		for range count {
			if step.of == avroMap {
				key, _ := r.in.bytes()
				r.long(int64(len(key)))
				r.out, step.name = append(r.out, key...), string(key)
			}
			if !r.within(step, p.inner[0]) {
				return false
			}
			step.index++
		}
	}
	r.long(0)
	return true
}

// integer converts a time to the reader's unit. Java keeps the number, and so changes the time.
func (r *avroRewrite) integer(p *avroPlan, n int64) bool {
	from, to := p.writer.meaning, p.reader.meaning
	switch {
	case p.reader.kind == avroFloat:
		r.out = binary.LittleEndian.AppendUint32(r.out, math.Float32bits(float32(n)))
	case p.reader.kind == avroDouble:
		r.double(float64(n))
	case from.Unit == 0 || to.Unit == 0:
		r.long(n)
	case (from.Kind == datum.Time) != (to.Kind == datum.Time):
		return r.fail("one has a time of day where the other has a date or a timestamp")
	default:
		if count, exact := convertCount(n, from.Unit, to.Unit); exact && (p.reader.kind == avroLong || count == int64(int32(count))) {
			r.long(count)
			break
		}
		r.long(0)
		if from.Kind != datum.Time && (from.Unit != day || n == int64(int32(n))) {
			r.keep(instantOf(n, from.Unit))
		} else if nanos, exact := convertCount(n, from.Unit, time.Nanosecond); exact {
			r.keep(time.Duration(nanos))
		} else {
			return r.fail("its time is out of range")
		}
	}
	return true
}

func convertCount(n int64, from, to time.Duration) (count int64, exact bool) {
	if from < to {
		return n / int64(to/from), n%int64(to/from) == 0
	}
	count = n * int64(from/to)
	return count, count/int64(from/to) == n
}

func (r *avroRewrite) keep(value any) {
	r.finer = append(r.finer, finerValue{path: slices.Clone(r.path), value: value})
}

func (r *avroRewrite) blob(p *avroPlan, b []byte) bool {
	from, to := p.writer.meaning, p.reader.meaning
	if p.reader.kind == avroString && p.writer.kind == avroBytes && !utf8.Valid(b) {
		return r.fail("its bytes are not UTF-8, which the reader's string must be")
	}
	ownScale := func(n *avroNode) bool { return n.logical == "big-decimal" }
	if from.Kind == datum.Decimal && to.Kind == datum.Decimal && (from.Scale != to.Scale || ownScale(p.writer) != ownScale(p.reader)) {
		digits, scale, ok := p.writer.decimal(b)
		if !ok {
			return r.fail("its decimal is malformed, or has a scale past 1,000")
		}
		value := avro.RatFromBytes(digits, scale)
		var fits bool
		b, fits = p.reader.encodeDecimal(value)
		if !fits {
			r.keep(value)
			b, _ = p.reader.encodeDecimal(new(big.Rat))
		}
	}
	if p.reader.kind != avroFixed {
		r.long(int64(len(b)))
	}
	r.out = append(r.out, b...)
	return true
}

// encodeDecimal returns the bytes of value at the node's scale, if it has an exact form there.
func (n *avroNode) encodeDecimal(value *big.Rat) ([]byte, bool) {
	scale := n.meaning.Scale
	if n.logical == "big-decimal" {
		scale, _ = value.FloatPrec()
	}
	scaled := new(big.Rat).Mul(value, avro.RatFromBytes([]byte{1}, -scale))
	digits := scaled.Num()
	size := digits.BitLen()/8 + 1
	if n.kind == avroFixed && size <= n.size {
		size = n.size
	}
	if !scaled.IsInt() || n.kind == avroFixed && size > n.size && digits.Sign() != 0 {
		return nil, false
	}
	if digits.Sign() < 0 {
		digits.Add(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	b := digits.FillBytes(make([]byte, size))
	if n.logical == "big-decimal" {
		b = binary.AppendVarint(append(binary.AppendVarint(nil, int64(len(b))), b...), int64(scale))
	}
	return b, true
}
