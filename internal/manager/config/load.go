package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/spillway-streams/spillway/internal/manager/store"
)

// Load reads the file at path. getenv gives the value of each ${NAME}.
func Load(path string, getenv func(string) string) (*Config, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	r := &reader{file: path, getenv: getenv}
	var config *Config
	switch roots, err := documents(text); {
	case err != nil:
		r.mistakes = append(r.mistakes, syntaxMistake(text))
	case len(roots) == 0:
		return nil, fmt.Errorf("%s: it is empty", path)
	default:
		// What prepare refuses would only bring on other mistakes, which mislead.
		r.prepare(roots[0])
		if len(r.mistakes) == 0 {
			config = r.config(roots[0])
		}
		if len(roots) > 1 {
			r.fail(roots[1], "the file must be one YAML document")
		}
	}
	slices.SortStableFunc(r.mistakes, func(a, b mistake) int { return cmp.Compare(a.line, b.line) })
	var all []error
	for _, m := range slices.Compact(r.mistakes) {
		all = append(all, m.in(path))
	}
	if len(all) > 0 {
		return nil, errors.Join(all...)
	}
	return config, nil
}

func (r *reader) config(root *yaml.Node) *Config {
	c := &Config{Filters: map[string]store.Filter{}, Rules: map[string]store.RuleSpec{}}
	var workflows *yaml.Node
	r.mapping(root, "the file", fields{
		"version": func(node *yaml.Node) {
			if node.Value != "1" {
				r.fail(node, "this Spillway reads version 1")
			}
		},
		"listen": func(node *yaml.Node) {
			r.expanded(&c.Listen)(node)
			if c.Listen != "" {
				r.check(node, CheckAddress(c.Listen))
			}
		},
		"tls": func(node *yaml.Node) {
			before := len(r.mistakes)
			r.tls(&c.TLS)(node)
			if c.TLS != nil && len(c.TLS.Certificates) == 0 && len(r.mistakes) == before {
				r.fail(node, "the server's tls needs cert_file and key_file")
			} else if c.TLS != nil && (c.TLS.RootCAs != nil || c.TLS.ServerName != "") {
				r.fail(node, "the server's tls takes only cert_file and key_file")
			}
		},
		"data":     r.path(&c.Data),
		"database": r.address(&c.Database),
		"kafka": func(node *yaml.Node) {
			r.mapping(node, "kafka", fields{
				"brokers": r.list(&c.Kafka.Brokers, CheckAddress), "tls": r.tls(&c.Kafka.TLS), "sasl": r.sasl(&c.Kafka.SASL),
				"app_id": parsed(r, &c.AppID, name),
			})
		},
		"registry": func(node *yaml.Node) {
			to := &c.Registry
			r.mapping(node, "registry", fields{
				"url": r.address(&to.URL), "username": r.expanded(&to.Username), "password": r.secret(&to.Password),
				"token": r.secret(&to.Token), "tls": r.tls(&to.TLS),
			})
			r.require(node, "registry", "url")
		},
		"auth": func(node *yaml.Node) { r.auth(node, &c.Auth) },
		"filters": func(node *yaml.Node) {
			r.entries(node, "filters", func(key, value *yaml.Node) {
				r.check(key, store.CheckName(key.Value))
				c.Filters[key.Value] = r.filter(value)
			})
		},
		"workflows": func(node *yaml.Node) { workflows = node },
	})
	if c.Data != "" && c.Database != "" {
		r.fail(child(root, "database"), "set data or database, not both")
	}
	if workflows != nil { // They come last, since their rules name filters.
		r.each(workflows, func(node *yaml.Node) { r.workflow(node, c) })
	}
	return c
}

func name(text string) (string, error) {
	if store.CheckName(text) != nil {
		return text, errors.New("a name has 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'")
	}
	return text, nil
}
