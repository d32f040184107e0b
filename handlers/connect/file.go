package connect

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spillway-streams/spillway/internal/textfile"
)

// ReadFile is Parse for a file.
func ReadFile(path string) (Settings, error) {
	data, err := textfile.Read(path)
	if err != nil {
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
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	text = strings.NewReplacer("\ufeff", "", "\u200b", "").Replace(orLatin1(text))
	var settings Settings
	switch plain := plainJSON(text); {
	case looksLikeJSON(plain):
		settings, err = parseJSON(plain)
	case strings.HasPrefix(strings.TrimSpace(text), "<"):
		err = errors.New("it is HTML or XML; give a .properties file or a connector's JSON")
	default:
		settings = parseProperties(text)
	}
	if err == nil {
		err = checkBuried(settings)
	}
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(settings, func(key, _ string) bool { return !isRead(key) })
	return settings, nil
}

func isRead(key string) bool {
	return key == keyName || key == keyTopics || key == keyTopicsRegex || aboutErrors(key)
}

var buried = regexp.MustCompile(`(?i)(errors[._](?:tolerance|retry|log|deadletterqueue)[\w.]{0,40})\\?["']?\s*[=:]`)

// checkBuried finds an errors.* setting that was read as part of another's value, as in a curl
// command or after a stray backslash. It would have no effect.
func checkBuried(settings Settings) error {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if found := buried.FindStringSubmatch(settings[key]); found != nil {
			return fmt.Errorf("%s is inside another setting's value; give only the connector's JSON, "+
				"or start each setting on a line of its own, with no \\ at the end of the one before", found[1])
		}
	}
	return nil
}

// orLatin1 reads text that is not UTF-8 as Java does.
func orLatin1(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	runes := make([]rune, len(text))
	for i := range len(text) {
		runes[i] = rune(text[i])
	}
	return string(runes)
}
