package codec

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/twmb/avro"
)

// maxJSON bounds the text made from one payload, in which a schema's names repeat at no cost in bytes.
const maxJSON = 64 << 20

// JSON implements Type. Unlike Avro's own JSON encoding it is meant for reading: unions are bare,
// times are RFC 3339, decimals are exact numbers and bytes are base64.
func (t *AvroType) JSON(payload []byte) ([]byte, error) {
	p := avroPrinter{in: avroReader{data: t.body(payload)}}
	p.quoter = json.NewEncoder(&p.out)
	p.quoter.SetEscapeHTML(false)
	p.print(t.node)
	if p.out.Len() > maxJSON {
		return nil, jsonTooLong()
	}
	return p.out.Bytes(), nil
}

func jsonTooLong() error {
	return Refuse(ErrOverLimit, "as JSON it is longer than %d MiB", maxJSON>>20)
}

// avroPrinter reads only checked payloads, so its reads cannot fail.
type avroPrinter struct {
	in     avroReader
	out    bytes.Buffer
	quoter *json.Encoder
}

func (p *avroPrinter) quote(text string) {
	_ = p.quoter.Encode(text) // Strings always encode.
	p.out.Truncate(p.out.Len() - len("\n"))
}

func (p *avroPrinter) print(node *avroNode) {
	switch node.kind {
	case avroNull:
		p.out.WriteString("null")
	case avroBoolean:
		b, _ := p.in.take(1)
		p.out.WriteString(strconv.FormatBool(b[0] == 1))
	case avroInt, avroLong:
		n, _ := p.in.long()
		p.integer(node, n)
	case avroFloat:
		b, _ := p.in.take(4)
		p.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(b))), 32)
	case avroDouble:
		b, _ := p.in.take(8)
		p.float(math.Float64frombits(binary.LittleEndian.Uint64(b)), 64)
	case avroString:
		text, _ := p.in.bytes()
		p.quote(string(text))
	case avroBytes, avroFixed:
		b, _ := p.in.blob(node)
		p.blob(node, b)
	case avroEnum:
		symbol, _ := p.in.index(len(node.labels))
		p.quote(node.labels[symbol])
	case avroUnion:
		branch, _ := p.in.index(len(node.children))
		p.print(node.children[branch])
	case avroRecord:
		p.out.WriteByte('{')
		for i, field := range node.children {
			if !p.next(i) {
				return
			}
			p.quote(node.labels[i])
			p.out.WriteByte(':')
			p.print(field)
		}
		p.out.WriteByte('}')
	case avroArray:
		p.items(node, '[', ']')
	case avroMap:
		p.items(node, '{', '}')
	}
}

// next starts a container's member, unless the text is too long already.
func (p *avroPrinter) next(position int) bool {
	if position > 0 {
		p.out.WriteByte(',')
	}
	return p.out.Len() <= maxJSON
}

func (p *avroPrinter) items(node *avroNode, open, end byte) {
	p.out.WriteByte(open)
	position := 0
	for count, _, _ := p.in.block(); count > 0; count, _, _ = p.in.block() {
		for range count {
			if !p.next(position) {
				return
			}
			position++
			if node.kind == avroMap {
				key, _ := p.in.bytes()
				p.quote(string(key))
				p.out.WriteByte(':')
			}
			p.print(node.children[0])
		}
	}
	p.out.WriteByte(end)
}

func (p *avroPrinter) float(value float64, bits int) {
	switch {
	case math.IsNaN(value):
		p.quote("NaN")
	case math.IsInf(value, 1):
		p.quote("Infinity")
	case math.IsInf(value, -1):
		p.quote("-Infinity")
	case bits == 32:
		text, _ := json.Marshal(float32(value)) // Finite numbers always encode.
		p.out.Write(text)
	default:
		text, _ := json.Marshal(value)
		p.out.Write(text)
	}
}

const localTime, timeOfDay = "2006-01-02T15:04:05.999999999", "15:04:05.999999"

var avroTimes = map[string]struct {
	kind   avroKind
	at     func(int64) time.Time
	layout string
}{
	"date":                   {avroInt, func(days int64) time.Time { return time.Unix(days*24*60*60, 0) }, time.DateOnly},
	"time-millis":            {avroInt, time.UnixMilli, timeOfDay},
	"time-micros":            {avroLong, time.UnixMicro, timeOfDay},
	"timestamp-millis":       {avroLong, time.UnixMilli, time.RFC3339Nano},
	"timestamp-micros":       {avroLong, time.UnixMicro, time.RFC3339Nano},
	"timestamp-nanos":        {avroLong, unixNano, time.RFC3339Nano},
	"local-timestamp-millis": {avroLong, time.UnixMilli, localTime},
	"local-timestamp-micros": {avroLong, time.UnixMicro, localTime},
	"local-timestamp-nanos":  {avroLong, unixNano, localTime},
}

func unixNano(n int64) time.Time { return time.Unix(0, n) }

// integer prints a time as text, unless the text would hide that it is out of range.
func (p *avroPrinter) integer(node *avroNode, n int64) {
	if logical, found := avroTimes[node.logical]; found && logical.kind == node.kind {
		at := logical.at(n).UTC()
		if at.Year() >= 1 && at.Year() <= 9999 && (logical.layout != timeOfDay || at.Format(time.DateOnly) == "1970-01-01") {
			p.quote(at.Format(logical.layout))
			return
		}
	}
	p.out.WriteString(strconv.FormatInt(n, 10))
}

func (p *avroPrinter) blob(node *avroNode, b []byte) {
	const maxScale = 1000
	switch {
	case node.logical == "decimal" && node.scale >= 0 && node.scale <= maxScale:
		p.out.WriteString(avro.RatFromBytes(b, node.scale).FloatString(node.scale))
	case node.logical == "uuid" && node.kind == avroFixed && len(b) == 16:
		p.quote(Ref{ByGUID: true, GUID: [16]byte(b)}.String())
	case node.logical == "duration" && node.kind == avroFixed && len(b) == 12:
		p.quote(avro.DurationFromBytes(b).String())
	default:
		p.quote(base64.StdEncoding.EncodeToString(b))
	}
}
