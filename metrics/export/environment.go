package export

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
)

const (
	protocolGRPC = "grpc"
	protocolHTTP = "http/protobuf"
)

// environment is what the variables choose.
type environment struct {
	disabled bool
	// otlp is the protocol, and prometheus the address to listen on. Each is empty if it is off.
	otlp, prometheus string
	mistakes         []string
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// otlpVariable returns the setting for metrics, or else the one for all signals, and its name.
func otlpVariable(suffix string) (name, value string) {
	if name = "OTEL_EXPORTER_OTLP_METRICS_" + suffix; variable(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + suffix
	}
	return name, variable(name)
}

func readEnvironment() (*environment, error) {
	env := &environment{disabled: strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true")}
	exporters := strings.ToLower(variable("OTEL_METRICS_EXPORTER"))
	if _, endpoint := otlpVariable("ENDPOINT"); exporters == "" && endpoint != "" {
		exporters = "otlp"
	}
	if env.disabled {
		return env, nil
	}
	for name := range strings.SplitSeq(exporters, ",") {
		switch name = strings.TrimSpace(name); name {
		case "", "none":
		case "otlp":
			env.readOTLP()
		case "prometheus":
			env.readPrometheus()
		default:
			env.mistake("OTEL_METRICS_EXPORTER has %q; use otlp, prometheus or none", name)
		}
	}
	if len(env.mistakes) > 0 {
		return nil, errors.New("invalid OpenTelemetry settings:\n  - " + strings.Join(env.mistakes, "\n  - "))
	}
	return env, nil
}

func (env *environment) mistake(format string, args ...any) {
	env.mistakes = append(env.mistakes, fmt.Sprintf(format, args...))
}

// readOTLP checks what the exporters would otherwise replace with a default, sending to the wrong place.
func (env *environment) readOTLP() {
	name, protocol := otlpVariable("PROTOCOL")
	if env.otlp = cmp.Or(strings.ToLower(protocol), protocolHTTP); env.otlp != protocolHTTP && env.otlp != protocolGRPC {
		env.mistake("%s is %q; use %s or %s", name, protocol, protocolHTTP, protocolGRPC)
	}
	if name, endpoint := otlpVariable("ENDPOINT"); endpoint != "" {
		u, err := url.Parse(endpoint)
		web := err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
		if socket := err == nil && u.Scheme == "unix" && env.otlp == protocolGRPC; !web && !socket {
			env.mistake("%s is not a URL such as http://collector:4318", name) // It may hold a password.
		}
	}
	for _, name := range []string{"OTEL_METRIC_EXPORT_INTERVAL", "OTEL_METRIC_EXPORT_TIMEOUT"} {
		if n, err := strconv.Atoi(os.Getenv(name)); os.Getenv(name) != "" && (err != nil || n <= 0) {
			env.mistake("%s is %q; use a number of milliseconds", name, os.Getenv(name))
		}
	}
}

func (env *environment) readPrometheus() {
	port := cmp.Or(variable("OTEL_EXPORTER_PROMETHEUS_PORT"), "9464")
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		env.mistake("OTEL_EXPORTER_PROMETHEUS_PORT is %q; use a port number", port)
	}
	env.prometheus = net.JoinHostPort(cmp.Or(strings.Trim(variable("OTEL_EXPORTER_PROMETHEUS_HOST"), "[]"), "localhost"), port)
}
