package pages

import (
	"encoding/hex"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/payload"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

// The ways in which a key or a value can be written in a form. A browser gives every line break back
// as CRLF, so text with carriage returns needs a way of its own.
const (
	asText   = "text"
	asCRLF   = "text, CRLF line ends"
	asMarked = "text, ␍ for each CR"
	asHex    = "hex"
	asNull   = "null"
)

// part is the key or the value in the form. As is how Text is written.
type part struct{ Name, As, Text string }

// Ways are what the part's menu offers.
func (p part) Ways() []string {
	if p.As == asCRLF || p.As == asMarked {
		return []string{p.As, asHex, asNull}
	}
	return []string{asText, asHex, asNull}
}

// toPart writes data as text if that keeps every byte.
func toPart(name string, data []byte) part {
	text := string(data)
	switch returns := strings.Count(text, "\r"); {
	case data == nil:
		return part{name, asNull, ""}
	case !payload.IsText(data):
	case returns == 0:
		return part{name, asText, text}
	case returns == strings.Count(text, "\r\n") && returns == strings.Count(text, "\n"):
		return part{name, asCRLF, strings.ReplaceAll(text, "\r", "")}
	case !strings.Contains(text, "␍"):
		return part{name, asMarked, strings.ReplaceAll(text, "\r", "␍")}
	}
	return part{name, asHex, hex.EncodeToString(data)}
}

func (p part) bytes() ([]byte, error) {
	text := strings.ReplaceAll(p.Text, "\r\n", "\n")
	switch p.As {
	case asText:
	case asCRLF:
		text = strings.ReplaceAll(text, "\n", "\r\n")
	case asMarked:
		text = strings.ReplaceAll(text, "␍", "\r")
	case asHex:
		data, err := hex.AppendDecode([]byte{}, []byte(strings.Join(strings.Fields(text), "")))
		if err != nil {
			return nil, store.Errorf(store.ErrInvalid, "the %s is not pairs of hex digits", p.Name)
		}
		return data, nil
	default:
		if p.As != asNull || strings.TrimSpace(text) != "" {
			return nil, store.Errorf(store.ErrInvalid, "the %s is marked null, but is not empty; choose text or hex", p.Name)
		}
		return nil, nil
	}
	return append([]byte{}, text...), nil
}

// convert writes the same bytes in another way. If it cannot, it returns p.
func (p part) convert(to string) (part, error) {
	switch {
	case to == p.As:
		return p, nil
	case to == asNull:
		return part{p.Name, asNull, ""}, nil
	case p.As == asNull: // It has no bytes, so whatever has been typed is meant in the new way.
		return part{p.Name, to, p.Text}, nil
	}
	data, err := p.bytes()
	if err != nil {
		return p, err
	}
	if to == asHex {
		return part{p.Name, asHex, hex.EncodeToString(data)}, nil
	}
	if converted := toPart(p.Name, data); converted.As != asHex {
		return converted, nil
	}
	return p, store.Errorf(store.ErrInvalid, "the %s has bytes that are not text, so it can only be edited as hex", p.Name)
}
