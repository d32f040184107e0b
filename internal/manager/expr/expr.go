// Package expr runs the CEL expressions and JSON paths of a configuration against letters.
// No expression can do I/O, or run past a fixed cost.
package expr

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/record"
)

// costLimit is in CEL's units: about one for each step, or each ten characters. It lets an
// expression read a 1 MiB value a few times.
const costLimit = 500_000

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("key", cel.StringType), cel.Variable("text", cel.StringType), cel.Variable("value", cel.DynType),
		cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)), cel.Variable("letter", cel.MapType(cel.StringType, cel.DynType)),
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), cel.ParserExpressionSizeLimit(4096), ext.Strings(),
	)
})

// Program is a compiled expression.
type Program struct{ program cel.Program }

// Compile checks source.
func Compile(source string) (*Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, errors.New(issues.Errors()[0].Message)
	}
	program, err := env.Program(ast, cel.CostLimit(costLimit), cel.InterruptCheckFrequency(100))
	return &Program{program}, err
}

// Input is what an expression sees.
type Input struct {
	Letter *letter.Letter
	Record record.Record
	// JSON returns the value as JSON, or nil. It is called only if the expression uses value.
	JSON func() []byte
}

// Eval returns nil, a bool, a number, a string, bytes, or a slice or a map of these.
func (p *Program) Eval(ctx context.Context, in Input) (any, error) {
	l := in.Letter
	result, _, err := p.program.ContextEval(ctx, map[string]any{
		"key":   func() any { return letter.Clean(string(in.Record.Key)) },
		"text":  func() any { return strings.ToValidUTF8(string(in.Record.Value), "\uFFFD") },
		"value": func() any { return parse(in.JSON()) },
		"headers": func() any {
			headers := map[string]string{}
			for _, h := range in.Record.Headers.All() {
				headers[h.Key] = letter.Clean(string(h.Value))
			}
			return headers
		},
		"letter": func() any {
			return map[string]any{
				"workflow": l.Workflow, "format": l.Format, "topic": l.Origin.Topic, "partition": l.Origin.Partition, "offset": l.Origin.Offset,
				"group": l.Group, "stage": l.Stage, "message_type": l.MessageType, "error_type": l.ErrorType, "error_message": l.ErrorMessage,
			}
		},
	})
	if err != nil {
		return nil, err
	}
	budget := costLimit
	return native(result, &budget)
}

// parse keeps whole numbers whole: an id above 2^53 must not be rounded.
func parse(data []byte) any {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil || value == nil {
		return types.NullValue
	}
	return withNumbers(value)
}

func withNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		if !strings.ContainsAny(v.String(), ".eE") {
			return types.NewErr("a number does not fit in 64 bits")
		}
		f, _ := v.Float64() // Out of range is infinite, which JSON then refuses.
		return f
	case []any:
		for i := range v {
			v[i] = withNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = withNumbers(v[key])
		}
	}
	return value
}

// native converts a result. A cheap expression can name one large value many times, so this has a budget too.
func native(value ref.Val, budget *int) (any, error) {
	if text, ok := value.(types.String); ok {
		*budget -= len(text) / 10
	}
	*budget--
	if *budget < 0 {
		return nil, errors.New("cost limit exceeded: the result is too large")
	}
	switch v := value.(type) {
	case *types.Err:
		return nil, v
	case types.Null:
		return nil, nil
	case *types.Optional:
		if !v.HasValue() {
			return nil, nil
		}
		return native(v.GetValue(), budget)
	case types.Bool, types.Int, types.Uint, types.Double, types.String, types.Bytes:
		return v.Value(), nil
	case types.Timestamp, types.Duration:
		return v.ConvertToType(types.StringType).Value(), nil
	case traits.Mapper:
		object := map[string]any{}
		for keys := v.Iterator(); keys.HasNext() == types.True; {
			key := keys.Next()
			item, err := native(v.Get(key), budget)
			if err != nil {
				return nil, err
			}
			object[fmt.Sprint(key.Value())] = item
		}
		return object, nil
	case traits.Lister:
		list := []any{}
		for items := v.Iterator(); items.HasNext() == types.True; {
			item, err := native(items.Next(), budget)
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		return list, nil
	}
	return nil, fmt.Errorf("a result cannot be a %s", value.Type().TypeName())
}

// Bytes returns a result as a key, a value or a header: text and bytes as they are, null as nil,
// and anything else as JSON.
func Bytes(result any) ([]byte, error) {
	switch v := result.(type) {
	case nil:
		return nil, nil
	case string:
		return []byte(v), nil
	case []byte:
		return append([]byte{}, v...), nil
	}
	return JSON(result)
}

// JSON encodes a result.
func JSON(result any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(result)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
