package codec

import "math"

const (
	// DepthCeiling is the highest Limits.Depth. It keeps every decoder within its own limit.
	DepthCeiling = 300

	// Values that take no bytes, such as Avro's nulls, would let a few bytes fill any fixed limit.
	freeValues, valuesPerByte = 4096, 16
)

// Limits bound what decoding one payload can cost.
type Limits struct {
	// Depth counts records, messages, objects, arrays and maps within one another.
	Depth int
	// Values counts fields and elements.
	Values int
}

// Own are the limits for a payload that this process has encoded, and so has held in memory already.
var Own = Limits{Depth: DepthCeiling, Values: math.MaxInt}

// budget is what is left of the limits during one walk over a payload.
type budget struct {
	limits  Limits
	allowed int
	left    int
}

func newBudget(limits Limits, payload []byte) budget {
	allowed := min(limits.Values, freeValues+valuesPerByte*len(payload))
	return budget{limits: limits, allowed: allowed, left: allowed}
}

// spend counts one value, and reports whether there was room for it.
func (b *budget) spend() bool {
	b.left--
	return b.left >= 0
}

func (b *budget) tooMany() error {
	if b.allowed == b.limits.Values {
		return Refuse(ErrOverLimit, "it holds more than %d values; see Config.MaxValues", b.allowed)
	}
	return Refuse(ErrOverLimit, "it expands to more than %d values, which is %d and %d for each byte", b.allowed, freeValues, valuesPerByte)
}

func (b *budget) tooDeep() error {
	return Refuse(ErrOverLimit, "it nests more than %d levels deep; see Config.MaxDepth", b.limits.Depth)
}
