// Package textfile reads a settings file however an editor saved it. Every line keeps its number,
// and no error quotes the file, which may hold secrets.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf16"
)

// MaxSize is the most bytes that Decode takes.
const MaxSize = 1 << 20

// codeFence comes along when settings are copied from Markdown.
var codeFence = regexp.MustCompile("(?m)^```\\w*[ \t]*$")

// Read returns no more of a file than Decode needs.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	return data, errors.Join(err, file.Close())
}

// Decode returns data with \n for line ends, and without a byte-order mark or code fences.
// UTF-16 becomes UTF-8. Other bytes stay as they are, so the result may not be valid UTF-8.
func Decode(data []byte) (string, error) {
	if len(data) > MaxSize {
		return "", errors.New("it is larger than 1 MiB")
	}
	text := string(data)
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) {
		text = wide(binary.LittleEndian, data)
	} else if bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		text = wide(binary.BigEndian, data)
	}
	if strings.ContainsRune(text, 0) {
		return "", errors.New("it is not text; save it as UTF-8")
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
	if text = codeFence.ReplaceAllString(text, ""); strings.TrimSpace(text) == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

func wide(order binary.ByteOrder, data []byte) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
