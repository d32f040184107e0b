package expr_test

import (
	"strings"
	"testing"

	"github.com/spillway-streams/spillway/internal/manager/expr"
	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/record"
)

func eval(t *testing.T, source, value string) (string, error) {
	t.Helper()
	program, err := expr.Compile(source)
	if err != nil {
		t.Fatal(err)
	}
	r := record.Record{Key: []byte("k"), Value: []byte(value), Headers: record.NewHeaders(record.Text("h", "1"))}
	result, err := program.Eval(t.Context(), expr.Input{Letter: &letter.Letter{Group: "g"}, Record: r, JSON: func() []byte { return r.Value }})
	if err != nil {
		return "", err
	}
	data, err := expr.Bytes(result)
	return string(data), err
}

func TestResults(t *testing.T) {
	const value = `{"id":9007199254740993,"price":2.5,"tags":["<a>"]}`
	for source, want := range map[string]string{
		`value.id`: "9007199254740993", `value.price > 2`: "true", `key + headers.h + letter.group`: "k1g",
		`value.?none`: "", `value.?none.orValue("x")`: "x", `value`: value, `text.size()`: "50",
	} {
		if got, err := eval(t, source, value); got != want || err != nil {
			t.Errorf("%s: got %q, %v", source, got, err)
		}
	}
	if got, err := eval(t, "value", `{"id":123456789012345678901234}`); err == nil {
		t.Errorf("a large number became %s", got)
	}
}

func TestCostIsLimited(t *testing.T) {
	list := "[" + strings.Repeat("1,", 5000) + "1]"
	for _, source := range []string{
		`value.all(a, value.all(b, value.all(c, a == c)))`, `value.map(a, value)`, `value.map(a, text)`, `text.replace("1", text)`,
	} {
		if _, err := eval(t, source, list); err == nil || !strings.Contains(err.Error(), "cost limit") {
			t.Errorf("%s: got %v", source, err)
		}
	}
}

func TestPathsHaveNoHiddenSyntax(t *testing.T) {
	data := []byte(`{"a":[{"b":"x"}],"@this":1.50,"#":null}`)
	for text, want := range map[string]string{"a.0.b": "x", "$.a[0].b": "x", "@this": "1.50", "#": "", "?": ""} {
		path, err := expr.ParsePath(text)
		if got, found := path.Text(data); err != nil || got != want || found != (want != "") {
			t.Errorf("%s: got %q, %v, %v", text, got, found, err)
		}
	}
}
