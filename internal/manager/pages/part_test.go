package pages

import (
	"bytes"
	"strings"
	"testing"
)

func TestAPartKeepsEveryByteThroughTheFormAndItsMenu(t *testing.T) {
	for data, as := range map[string]string{
		"": asText, "a\nb": asText, "{\r\n}\r\n": asCRLF, "a\r\nb\nc\r": asMarked, "␍\r": asHex, "\x00\xff": asHex,
	} {
		shown := toPart("value", []byte(data))
		shown.Text = strings.ReplaceAll(shown.Text, "\n", "\r\n") // As a browser sends it.
		hexed, err := shown.convert(asHex)
		if err != nil || shown.As != as {
			t.Fatalf("%q is shown as %s: %v", data, shown.As, err)
		}
		back, err := hexed.convert(asText)
		if back.As != as || (err != nil) != (as == asHex) {
			t.Errorf("%q came back from hex as %s: %v", data, back.As, err)
		}
		for _, p := range []part{shown, hexed, back} {
			if got, err := p.bytes(); err != nil || got == nil || !bytes.Equal(got, []byte(data)) {
				t.Errorf("%q as %s is saved as %q: %v", data, p.As, got, err)
			}
		}
	}
}
