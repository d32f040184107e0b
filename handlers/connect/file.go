package connect

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/spillway-streams/spillway/internal/base/names"
)

const maxFileSize = 1 << 20

// ReadFile is Parse for a file.
func ReadFile(path string) (Settings, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	settings, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

// Parse reads a .properties file or a connector's JSON, of up to 1 MiB, and tells which by its content.
// The text is UTF-8, or UTF-16 with a byte order mark.
// It keeps only the settings that Policy reads, so the result holds none of the connector's secrets.
// Policy checks their names and values.
func Parse(data []byte) (Settings, error) {
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	var settings Settings
	switch plain := plainJSON(text); {
	case looksLikeJSON(plain):
		settings, err = parseJSON(plain)
	case strings.HasPrefix(strings.TrimSpace(text), "<"):
		err = errors.New("it is HTML or XML; give a .properties file or a connector's JSON")
	default:
		settings, err = parseProperties(text)
	}
	if err == nil {
		err = cmp.Or(checkEncoding(settings), checkBuried(settings))
	}
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(settings, func(key, _ string) bool { return !isRead(key) })
	return settings, nil
}

// codeFence comes along when settings are copied from Markdown.
var codeFence = regexp.MustCompile("(?m)^```\\w*[ \t]*$")

// decodeText returns the text with \n for line ends, and without code fences or characters of no width.
// Every line keeps its number. A byte that is not UTF-8 becomes U+FFFD.
func decodeText(data []byte) (string, error) {
	if len(data) > maxFileSize {
		return "", errors.New("it is larger than 1 MiB")
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return "", errors.New("it is not text; save it as UTF-8")
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "").Replace(text)
	text = codeFence.ReplaceAllString(text, "")
	if strings.TrimSpace(text) == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

// checkEncoding refuses a byte that is not UTF-8 where it would change the policy. Comments and other settings may have them.
func checkEncoding(settings Settings) error {
	const unreadable = "\ufffd"
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		// Such a byte is often a no-break space, which hides where the key ends.
		name, _, _ := strings.Cut(strings.TrimLeft(key, unreadable), unreadable)
		if isRead(name) && strings.Contains(key+settings[key], unreadable) {
			return fmt.Errorf("the setting %s has a character that is not UTF-8; save the file as UTF-8", names.Label(name))
		}
	}
	return nil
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
