package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway-streams/spillway/internal/manager/cluster"
	"github.com/spillway-streams/spillway/internal/manager/guard"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

const maxFileSize = 1 << 20

// Load reads the file at path. getenv gives the value of each ${NAME}.
func Load(path string, getenv func(string) string) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: it is larger than 1 MiB", path)
	}

	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var document, second yaml.Node
	if err = decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: it is empty", path)
	} else if err == nil {
		err = decoder.Decode(&second)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		text := strings.TrimPrefix(err.Error(), "yaml: ")
		if rest, hasLine := strings.CutPrefix(text, "line "); hasLine {
			return nil, fmt.Errorf("%s:%s", path, rest)
		}
		return nil, fmt.Errorf("%s: %s", path, text)
	}

	r := &reader{file: path, getenv: getenv}
	if len(second.Content) > 0 && !isNull(second.Content[0]) {
		r.fail(&second, "the file must be one YAML document")
	}
	config := r.config(document.Content[0])
	slices.SortStableFunc(r.mistakes, func(a, b mistake) int { return cmp.Compare(a.line, b.line) })
	var all []error
	for _, m := range slices.Compact(r.mistakes) {
		all = append(all, fmt.Errorf("%s:%d: %s", path, m.line, m.text))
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
			if r.expanded(&c.Listen)(node); c.Listen != "" {
				r.check(node, CheckAddress(c.Listen))
			}
		},
		"tls": func(node *yaml.Node) {
			before := len(r.mistakes)
			if r.tls(&c.TLS)(node); c.TLS != nil && len(c.TLS.Certificates) == 0 && len(r.mistakes) == before {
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

func child(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}

func (r *reader) require(node *yaml.Node, what string, keys ...string) {
	for _, key := range keys {
		if child(node, key) == nil && (node.Kind == yaml.MappingNode || isNull(node)) {
			r.fail(node, "%s needs %s", what, key)
		}
	}
}

// requireOne reports a mapping that does not have exactly one of keys.
func (r *reader) requireOne(node *yaml.Node, what string, keys ...string) {
	present := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return child(node, key) == nil })
	if len(present) != 1 {
		r.fail(node, "%s needs exactly one of %s", what, strings.Join(keys, ", "))
	}
}

func name(text string) (string, error) {
	if store.CheckName(text) != nil {
		return text, errors.New("a name has 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'")
	}
	return text, nil
}

// CheckAddress says why text is not host:port.
func CheckAddress(text string) error {
	if _, port, err := net.SplitHostPort(text); err != nil || port == "" || strings.Trim(port, "0123456789") != "" {
		return fmt.Errorf("%q is no address; write host:port", text)
	}
	return nil
}

// address reads a URL, whose password must be a variable.
func (r *reader) address(into *string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		if u, err := url.Parse(variable.ReplaceAllString(node.Value, "")); err == nil {
			if password, _ := u.User.Password(); password != "" || u.Query().Get("password") != "" {
				r.fail(node, "a secret comes from the environment: write ${NAME} for the password, or for the whole address")
			}
		}
		r.expanded(into)(node)
	}
}

func (r *reader) tls(into **tls.Config) func(*yaml.Node) {
	return func(node *yaml.Node) {
		config := &tls.Config{MinVersion: tls.VersionTLS12}
		if node.Kind == yaml.ScalarNode {
			var on bool
			if r.boolean(&on)(node); on {
				*into = config
			}
			return
		}
		var ca, cert, key string
		r.mapping(node, "tls", fields{"ca_file": r.path(&ca), "cert_file": r.path(&cert), "key_file": r.path(&key), "server_name": r.expanded(&config.ServerName)})
		if ca != "" {
			config.RootCAs = x509.NewCertPool()
			if pem, err := os.ReadFile(ca); r.check(child(node, "ca_file"), err) && !config.RootCAs.AppendCertsFromPEM(pem) {
				r.fail(child(node, "ca_file"), "%s holds no PEM certificate", ca)
			}
		}
		if (cert == "") != (key == "") {
			r.fail(node, "cert_file and key_file go together")
		} else if cert != "" {
			if pair, err := tls.LoadX509KeyPair(cert, key); r.check(child(node, "cert_file"), err) {
				config.Certificates = []tls.Certificate{pair}
			}
		}
		*into = config
	}
}

func (r *reader) sasl(into *cluster.SASL) func(*yaml.Node) {
	return func(node *yaml.Node) {
		r.mapping(node, "sasl", fields{
			"mechanism": parsed(r, &into.Mechanism, cluster.ParseMechanism),
			"username":  r.expanded(&into.Username), "password": r.secret(&into.Password),
		})
		r.require(node, "sasl", "mechanism", "username", "password")
	}
}

func (r *reader) auth(node *yaml.Node, into *guard.Config) {
	token := func(node *yaml.Node) {
		var t guard.Token
		before := len(r.mistakes)
		r.mapping(node, "a token", fields{"name": r.text(&t.Name), "role": parsed(r, &t.Role, guard.ParseRole), "token": r.secret(&t.Secret)})
		if r.require(node, "a token", "name", "role", "token"); len(r.mistakes) == before {
			r.check(node, into.AddToken(t))
		}
	}
	network := func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil || prefix.Bits() == 0 {
			return fmt.Errorf("%q: write the proxy's address or network, such as 10.0.4.0/24", text)
		}
		into.Proxy.Networks = append(into.Proxy.Networks, prefix)
		return nil
	}
	r.mapping(node, "auth", fields{
		"tokens": func(node *yaml.Node) { r.each(node, token) },
		"hosts":  r.list(&into.Hosts, guard.CheckHost),
		"proxy": func(node *yaml.Node) {
			r.mapping(node, "proxy", fields{
				"networks": r.list(new([]string), network), "user_header": r.text(&into.Proxy.UserHeader), "operators": r.list(&into.Proxy.Operators, nil),
			})
			r.require(node, "proxy", "networks", "user_header")
		},
	})
}
