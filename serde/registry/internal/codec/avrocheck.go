package codec

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// The Avro library's own bounds. Check refuses what is past them, so that a checked payload decodes.
const (
	maxEmptyItems   = 4096
	maxDecimalBytes = 32 << 10
)

// avroReader walks a payload. A method that returns false has set problem or err.
type avroReader struct {
	budget
	data []byte

	// problem quotes nothing from the payload. path has the fields that lead to it, innermost first.
	problem string
	path    []string
	err     error
}

func (r *avroReader) fail(problem string) bool {
	r.problem = problem
	return false
}

func (r *avroReader) failure() error {
	switch {
	case r.err != nil || r.problem == "":
		return r.err
	case len(r.path) == 0:
		return malformed("Avro %s", r.problem)
	}
	slices.Reverse(r.path)
	return malformed("Avro %s, in field %s", r.problem, strings.Join(r.path, "."))
}

func (r *avroReader) long() (int64, bool) {
	if len(r.data) > 0 && r.data[0] < 0x80 {
		b := int64(r.data[0])
		r.data = r.data[1:]
		return b>>1 ^ -(b & 1), true
	}
	value, n := binary.Varint(r.data)
	switch {
	case n == 0:
		return 0, r.fail("data ends early")
	case n < 0:
		return 0, r.fail("long has more than 64 bits")
	}
	r.data = r.data[n:]
	return value, true
}

func (r *avroReader) int() (int64, bool) {
	before := len(r.data)
	value, ok := r.long()
	if ok && (value != int64(int32(value)) || before-len(r.data) > binary.MaxVarintLen32) {
		return 0, r.fail("int has more than 32 bits")
	}
	return value, ok
}

// index reads the position of a union's branch or an enum's symbol.
func (r *avroReader) index(count int) (int, bool) {
	index, ok := r.int()
	if ok && (index < 0 || index >= int64(count)) {
		return 0, r.fail("union or enum index is out of range")
	}
	return int(index), ok
}

func (r *avroReader) take(size int64) ([]byte, bool) {
	if size < 0 {
		return nil, r.fail("length is negative")
	}
	if size > int64(len(r.data)) {
		return nil, r.fail("data ends early")
	}
	taken := r.data[:size]
	r.data = r.data[size:]
	return taken, true
}

func (r *avroReader) bytes() ([]byte, bool) {
	size, ok := r.long()
	if !ok {
		return nil, false
	}
	return r.take(size)
}

// blob reads bytes or a fixed.
func (r *avroReader) blob(node *avroNode) ([]byte, bool) {
	if node.kind == avroFixed {
		return r.take(int64(node.size))
	}
	return r.bytes()
}

func (r *avroReader) text() bool {
	var text []byte
	// Most strings have a length of one byte, which is even unless it is negative.
	if data := r.data; len(data) > 0 && data[0]&0x81 == 0 && int(data[0]>>1) < len(data) {
		end := 1 + int(data[0]>>1)
		text, r.data = data[1:end], data[end:]
	} else if long, ok := r.bytes(); ok {
		text = long
	} else {
		return false
	}
	return utf8.Valid(text) || r.fail("string is not UTF-8")
}

// block reads the head of an array's or a map's next block. Its size in bytes is -1 if it gives none.
func (r *avroReader) block() (count, size int64, ok bool) {
	if count, ok = r.long(); !ok || count >= 0 {
		return count, -1, ok
	}
	if size, ok = r.long(); ok && (size < 0 || count == math.MinInt64) {
		return 0, 0, r.fail("length is negative")
	}
	return -count, size, ok
}

// skip checks one value, which has depth containers around it.
func (r *avroReader) skip(node *avroNode, depth int) (ok bool) {
	if node.kind == avroUnion {
		branch, ok := r.index(len(node.children))
		if !ok {
			return false
		}
		node = node.children[branch]
	}
	if !r.spend() {
		r.err = r.tooMany()
		return false
	}
	switch node.kind {
	case avroNull:
		return true
	case avroString:
		return r.text()
	case avroBoolean:
		b, ok := r.take(1)
		return ok && (b[0] <= 1 || r.fail("boolean is neither 0 nor 1"))
	case avroInt:
		_, ok = r.int()
	case avroLong:
		const longest = math.MaxInt64 / int64(time.Microsecond)
		n, ok := r.long()
		return ok && (node.logical != "time-micros" || (-longest <= n && n <= longest) || r.fail("time is out of range"))
	case avroFloat:
		_, ok = r.take(4)
	case avroDouble:
		_, ok = r.take(8)
	case avroBytes, avroFixed:
		b, ok := r.blob(node)
		return ok && (len(b) <= maxDecimalBytes || node.logical != "decimal" || r.fail("decimal is longer than 32 KiB"))
	case avroEnum:
		_, ok = r.index(len(node.labels))
	default:
		return r.skipContainer(node, depth+1)
	}
	return ok
}

func (r *avroReader) skipContainer(node *avroNode, depth int) bool {
	if depth > r.limits.Depth {
		r.err = r.tooDeep()
		return false
	}
	if node.kind == avroRecord {
		for i, field := range node.children {
			if !r.skip(field, depth) {
				r.path = append(r.path, node.labels[i])
				return false
			}
		}
		return true
	}
	empty := 0
	for {
		count, size, ok := r.block()
		if !ok || count == 0 {
			return ok
		}
		start := len(r.data)
		for range count {
			if (node.kind == avroMap && !r.text()) || !r.skip(node.children[0], depth) {
				return false
			}
			if len(r.data) == start {
				empty++
				if empty > maxEmptyItems {
					r.err = Refuse(ErrOverLimit, "it has an array of more than %d items that take no bytes", maxEmptyItems)
					return false
				}
			}
		}
		// A reader that drops this field jumps by the size, and must land where this walk did.
		if size >= 0 && size != int64(start-len(r.data)) {
			return r.fail("block is not of the size that it gives")
		}
	}
}
