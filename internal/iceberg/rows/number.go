package rows

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/go-json-experiment/json/jsontext"
)

const maxPrecision = 38

// isNumber reports whether text is a number in JSON's syntax, with no space around it.
func isNumber(text string) bool {
	value := jsontext.Value(text)
	return value.Kind() == '0' && strings.TrimSpace(text) == text && value.IsValid()
}

// exact is the number digits × 10^exponent. Digits neither start nor end with 0, and are empty for zero.
type exact struct {
	negative bool
	digits   string
	exponent int
}

// parseExact reads a number in JSON's syntax. It never expands an exponent, so 1e999999999 is cheap.
func parseExact(text string) exact {
	var e exact
	text, e.negative = strings.CutPrefix(text, "-")
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		// Out of range, this gives the nearest int32, which is far beyond every column too.
		exponent, _ := strconv.ParseInt(text[i+1:], 10, 31)
		e.exponent, text = int(exponent), text[:i]
	}
	whole, fraction, _ := strings.Cut(text, ".")
	all := strings.TrimLeft(whole+fraction, "0")
	e.digits = strings.TrimRight(all, "0")
	if e.digits == "" {
		return exact{}
	}
	e.exponent += len(all) - len(e.digits) - len(fraction)
	return e
}

// exactOf returns the value of a number. A float stands for the shortest decimal that reads back as it.
func exactOf(n *node) (exact, bool) {
	switch n.kind {
	case kindNumber:
		return parseExact(n.text), true
	case kindInt:
		return parseExact(strconv.FormatInt(n.num, 10)), true
	case kindFloat:
		f := math.Float64frombits(uint64(n.num))
		if math.IsNaN(f) || math.IsInf(f, 0) {
			return exact{}, false
		}
		if f == math.Trunc(f) {
			return parseExact(strconv.FormatFloat(f, 'f', 0, 64)), true
		}
		return parseExact(strconv.FormatFloat(f, 'e', -1, 64)), true
	default:
		return exact{}, false
	}
}

// scale is the number of digits after the point, and whole the number before it.
func (e exact) scale() int { return max(0, -e.exponent) }
func (e exact) whole() int { return max(0, len(e.digits)+e.exponent) }

// unscaled returns e × 10^scale as an integer's text. The caller has checked that it is short.
func (e exact) unscaled(scale int) string {
	if e.digits == "" {
		return "0"
	}
	text := e.digits + strings.Repeat("0", e.exponent+scale)
	if e.negative {
		return "-" + text
	}
	return text
}

// cut returns e without its fraction.
func (e exact) cut() exact {
	if e.scale() == 0 {
		return e
	}
	whole := parseExact("0" + e.digits[:e.whole()])
	whole.negative = e.negative && whole.digits != ""
	return whole
}

// plain returns e in decimal digits, with no exponent. The caller has checked that it is short.
func (e exact) plain() string {
	sign, digits := "", e.digits+strings.Repeat("0", max(e.exponent, 0))
	if e.negative {
		sign = "-"
	}
	digits = strings.Repeat("0", max(e.scale()+1-len(digits), 0)) + digits
	point := len(digits) - e.scale()
	return sign + strings.TrimSuffix(digits[:point]+"."+digits[point:], ".")
}

// scaled returns e × 10^scale, if that is a whole number of 64 bits.
func (e exact) scaled(scale int) (int64, bool) {
	if e.scale() > scale || e.whole() > 19 {
		return 0, false
	}
	value, err := strconv.ParseInt(e.unscaled(scale), 10, 64)
	return value, err == nil
}

func (e exact) decimal(scale int) decimal128.Num {
	if value, ok := e.scaled(scale); ok {
		return decimal128.FromI64(value)
	}
	value, _ := new(big.Int).SetString(e.unscaled(scale), 10)
	return decimal128.FromBigInt(value)
}

func integerOf(n *node) (int64, bool) {
	if n.kind == kindInt {
		return n.num, true
	}
	if n.kind == kindNumber {
		if value, err := strconv.ParseInt(n.text, 10, 64); err == nil {
			return value, true
		}
	}
	if e, ok := exactOf(n); ok {
		return e.scaled(0)
	}
	return 0, false
}

// floatOf returns a number as a float of 32 or 64 bits, if that float gives the number back when
// printed with as many digits. So 0.1 and 0.10000000000000001 are doubles, and 2^53+1 is not.
func floatOf(n *node, bits int) (float64, bool) {
	text := n.text
	switch n.kind {
	case kindInt:
		text = strconv.FormatInt(n.num, 10)
	case kindFloat:
		f := math.Float64frombits(uint64(n.num))
		if bits == 64 || math.IsNaN(f) || float64(float32(f)) == f {
			return f, true
		}
		text = strconv.FormatFloat(f, 'e', -1, 64)
	default:
	}
	f, err := strconv.ParseFloat(text, bits)
	if err != nil {
		return 0, false
	}
	if bits == 64 && len(text) <= 15 && math.Abs(f) > 1e-300 {
		return f, true // A double keeps any 15 digits.
	}
	want := parseExact(text)
	if want.exponent > 0 && !strings.ContainsAny(text, ".eE") {
		// An integer that is written out means its last zeros too.
		return f, parseExact(strconv.FormatFloat(f, 'f', 0, bits)) == want
	}
	const longest = 767 // No double has more significant digits.
	return f, parseExact(strconv.FormatFloat(f, 'e', -1, bits)) == want ||
		len(want.digits) <= longest && parseExact(strconv.FormatFloat(f, 'e', len(want.digits)-1, bits)) == want
}
