package connect

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const maxFile = 1 << 20

// codeFence comes along when a configuration is copied from Markdown.
var codeFence = regexp.MustCompile("(?m)^```\\w*$")

// ReadFile is Parse for a file.
func ReadFile(path string) (Settings, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	settings, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

// Parse reads a .properties file or a connector's JSON, of up to 1 MiB, and tells which by its content.
// It keeps only the settings that Policy reads, so the result holds none of the connector's secrets.
// Policy checks their names and values.
func Parse(data []byte) (Settings, error) {
	if len(data) > maxFile {
		return nil, errors.New("it is larger than 1 MiB, which no connector's configuration is")
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "").Replace(decodeText(data))
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not text; save it as UTF-8")
	}
	if text = codeFence.ReplaceAllString(text, ""); strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty")
	}
	var settings Settings
	var err error
	if plain := plainJSON(text); looksLikeJSON(plain) {
		settings, err = parseJSON(plain)
	} else {
		settings = parseProperties(text)
	}
	maps.DeleteFunc(settings, func(key, _ string) bool { return !isRead(key) })
	return settings, err
}

func isRead(key string) bool {
	return key == keyName || key == keyTopics || key == keyTopicsRegex || aboutErrors(key)
}

// decodeText reads UTF-8, the UTF-16 that Windows tools write, and the Latin-1 that Java assumes.
func decodeText(data []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	case utf8.Valid(data):
		return string(data)
	}
	var units []uint16
	if order == nil {
		for _, b := range bytes.TrimPrefix(data, []byte("\ufeff")) {
			units = append(units, uint16(b))
		}
	}
	for ; order != nil && len(data) >= 2; data = data[2:] {
		units = append(units, order.Uint16(data))
	}
	return string(utf16.Decode(units))
}
