package codec

import (
	"encoding/binary"
	"fmt"

	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

const (
	prefixMagic, prefixSize = 0, 5
	headerMagic, headerSize = 1, 17

	// maxIndexes is above the depth to which protoc lets message declarations nest.
	maxIndexes = 64
)

// ErrNotFramed is exported and explained by package registry.
var ErrNotFramed = errinfo.Sentinel("not_framed", "data has no Schema Registry framing")

// HeaderKey names the header that holds the schema GUID of a key or of a value.
func HeaderKey(isKey bool) string {
	if isKey {
		return "__key_schema_id"
	}
	return "__value_schema_id"
}

// Ref is how a record names its schema: by ID in the prefix form, by GUID in the header form.
type Ref struct {
	ID     int32
	ByGUID bool
	GUID   [16]byte
}

// String returns the id or the GUID as the registry's paths spell it.
func (r Ref) String() string {
	if r.ByGUID {
		return fmt.Sprintf("%x-%x-%x-%x-%x", r.GUID[:4], r.GUID[4:6], r.GUID[6:8], r.GUID[8:10], r.GUID[10:])
	}
	return fmt.Sprint(r.ID)
}

// ReadPrefix splits data into its schema id and the rest: any indexes, then the payload.
func ReadPrefix(data []byte) (Ref, []byte, error) {
	switch {
	case len(data) < prefixSize:
		return Ref{}, nil, Refuse(ErrNotFramed, "it has %d bytes, and the prefix alone has %d", len(data), prefixSize)
	case data[0] != prefixMagic:
		return Ref{}, nil, Refuse(ErrNotFramed, "its first byte is not the magic byte 0")
	}
	id := int32(binary.BigEndian.Uint32(data[1:]))
	if id < 0 {
		return Ref{}, nil, Refuse(ErrNotFramed, "its schema id is negative")
	}
	return Ref{ID: id}, data[prefixSize:], nil
}

// ReadHeader splits the value of a schema header into its GUID and any indexes.
func ReadHeader(header []byte) (Ref, []byte, error) {
	if len(header) < headerSize || header[0] != headerMagic {
		return Ref{}, nil, Refuse(ErrNotFramed, "its schema header is not the magic byte 1 and a 16-byte GUID")
	}
	return Ref{ByGUID: true, GUID: [16]byte(header[1:])}, header[headerSize:], nil
}

// Frame returns a payload in the prefix form.
func Frame(id int32, indexes, payload []byte) []byte {
	data := make([]byte, prefixSize, prefixSize+len(indexes)+len(payload))
	binary.BigEndian.PutUint32(data[1:], uint32(id))
	return append(append(data, indexes...), payload...)
}

// firstMessage is shared, and must not be changed.
var firstMessage = []int{0}

// ReadIndexes splits data into the path to a Protobuf message within its file, and the rest.
func ReadIndexes(data []byte) ([]int, []byte, error) {
	count, n := binary.Varint(data)
	if n <= 0 || count < 0 || count > maxIndexes {
		return nil, nil, malformed("its count of Protobuf indexes is missing, or not 0 to %d", maxIndexes)
	}
	data = data[n:]
	if count == 0 {
		return firstMessage, data, nil
	}
	indexes := make([]int, count)
	for i := range indexes {
		index, n := binary.Varint(data)
		if n <= 0 || index < 0 || index != int64(int32(index)) {
			return nil, nil, malformed("one of its Protobuf indexes is missing or out of range")
		}
		indexes[i], data = int(index), data[n:]
	}
	return indexes, data, nil
}

func encodeIndexes(indexes []int) []byte {
	if len(indexes) == 1 && indexes[0] == 0 {
		return []byte{0}
	}
	data := binary.AppendVarint(nil, int64(len(indexes)))
	for _, index := range indexes {
		data = binary.AppendVarint(data, int64(index))
	}
	return data
}
