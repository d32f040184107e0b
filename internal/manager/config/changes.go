package config

import (
	"go.yaml.in/yaml/v3"

	"github.com/spillway-streams/spillway/internal/manager/expr"
)

func (r *reader) resend(node *yaml.Node, w *Workflow) {
	r.mapping(node, "resend", fields{
		"to": r.text(&w.Target.To), "to_source": r.boolean(&w.Target.ToSource), "keep_timestamp": r.boolean(&w.KeepTimestamp),
		"changes": func(node *yaml.Node) {
			r.each(node, func(node *yaml.Node) { w.Changes = append(w.Changes, r.change(node)) })
		},
	})
	if to := child(node, "to"); to != nil {
		r.check(to, w.Target.Check())
	}
}

func (r *reader) change(node *yaml.Node) Change {
	var c Change
	known := fields{
		"cel":   parsed(r, &c.CEL, expr.Compile),
		"value": func(*yaml.Node) {}, // Its meaning depends on the operation.
	}
	var operations []string
	for _, operation := range []Operation{SetHeader, RemoveHeader, SetField, RemoveField, Replace} {
		operations = append(operations, string(operation))
		known[string(operation)] = func(node *yaml.Node) {
			c.Operation = operation
			r.text(&c.Name)(node)
			if operation == SetField || operation == RemoveField {
				parsed(r, &c.Field, expr.ParsePath)(node)
			} else if operation == Replace && c.Name != "key" && c.Name != "value" {
				r.fail(node, "%q: replace takes key or value", c.Name)
			}
		}
	}
	r.mapping(node, "a change", known)
	r.requireOne(node, "a change", operations...)
	value := child(node, "value")
	switch c.Operation {
	case SetHeader, SetField, Replace:
		r.requireOne(node, string(c.Operation), "value", "cel")
	case RemoveHeader, RemoveField:
		if value != nil || child(node, "cel") != nil {
			r.fail(node, "%s takes no value or cel", c.Operation)
		}
	}
	if value != nil {
		c.Value = r.fixedValue(resolved(value), c.Operation)
	}
	return c
}

func (r *reader) fixedValue(node *yaml.Node, operation Operation) (value any) {
	if node.Kind == yaml.ScalarNode && node.Value != "" && variable.FindString(node.Value) == node.Value {
		r.fail(node, takesNoVariable+", or give that text with cel")
	}
	if node.Kind == yaml.ScalarNode && !isNull(node) && operation != SetField {
		return node.Value // A header of 1.10 or 007 is that text, not the number that YAML reads.
	}
	r.literal(node, map[*yaml.Node]bool{})
	if r.check(node, node.Decode(&value)) {
		_, err := expr.JSON(value)
		r.check(node, err)
	}
	return value
}
