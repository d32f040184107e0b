package config

import (
	"errors"
	"net/url"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/spillway-streams/spillway/internal/manager/store"
)

func (r *reader) filter(node *yaml.Node) store.Filter {
	all := url.Values{}
	r.entries(node, "a filter", func(key, value *yaml.Node) {
		var list []string
		if key.Value == "trait" && value.Kind == yaml.MappingNode {
			r.entries(value, "trait", func(name, values *yaml.Node) {
				r.each(values, func(item *yaml.Node) {
					text, _ := r.scalar(item)
					list = append(list, name.Value+"="+text)
				})
			})
		} else {
			r.each(value, func(item *yaml.Node) {
				text, _ := r.scalar(item)
				list = append(list, text)
			})
		}
		if len(list) == 0 {
			r.fail(key, "%s is empty, and would match every letter", key.Value)
		} else if _, err := store.ParseFilter(url.Values{key.Value: list}); r.check(key, err) {
			all[key.Value] = list
		}
	})
	f, err := store.ParseFilter(all)
	r.check(node, err)
	return f
}

func (r *reader) rule(node *yaml.Node, w *Workflow, c *Config) {
	rule := store.RuleSpec{Workflow: w.Name}
	var ruleName string
	var inline *store.Filter
	before := len(r.mistakes)
	r.mapping(node, "a rule", fields{
		"name": parsed(r, &ruleName, name),
		"filter": func(node *yaml.Node) {
			if node.Kind == yaml.MappingNode {
				inline = new(r.filter(node))
				return
			}
			r.text(&rule.Filter)(node)
			if _, exists := c.Filters[rule.Filter]; !exists && rule.Filter != "" {
				r.fail(node, "there is no filter %q under filters", rule.Filter)
			}
		},
		"action": parsed(r, &rule.Action, func(text string) (store.Action, error) {
			if action := store.Action(text); action.Result() != "" && action != store.Reopen {
				return action, nil
			}
			return "", errors.New("write resend, dismiss or mark_handled")
		}),
		"delay": parsed(r, &rule.Delay, func(text string) (string, error) {
			_, err := store.ParseAge(text)
			return text, err
		}),
		"rate": parsed(r, &rule.Rate, func(text string) (float64, error) {
			rate, err := strconv.ParseFloat(text, 64)
			if err != nil {
				return 0, errors.New("write the number of letters a second")
			}
			return rate, store.Work{Action: store.Resend, Rate: rate}.Check()
		}),
		"max_resends": parsed(r, &rule.MaxResends, count), "to": r.text(&rule.To), "to_source": r.boolean(&rule.ToSource),
		"fetch_missing": r.boolean(&rule.FetchMissing),
	})
	r.require(node, "a rule", "name", "filter", "action")
	if len(r.mistakes) > before {
		return
	}
	if _, taken := c.Rules[ruleName]; taken {
		r.fail(child(node, "name"), "two rules are named %s", ruleName)
	} else if _, taken := c.Filters[ruleName]; taken && inline != nil {
		r.fail(child(node, "name"), "this rule's filter takes its name, and there is already a filter %s", ruleName)
	} else if inline != nil {
		c.Filters[ruleName], rule.Filter = *inline, ruleName
	}
	if w.Name != "" && rule.Filter != "" {
		r.check(node, rule.Check())
	}
	c.Rules[ruleName] = rule
}
