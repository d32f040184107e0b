#!/usr/bin/env bash
# Installs the peers in the tests of metrics and the tour: Prometheus with promtool, the OpenTelemetry
# Collector's OTLP receiver, and Chromium.
set -euo pipefail

# Unpacked and not installed, since installing it starts a server.
prometheus=.cache/prometheus
version='2.42.0+ds-5*'

if [ ! -x "$prometheus/usr/bin/prometheus" ]; then
	apt-get update -qq
	mkdir -p "$prometheus"
	(
		cd "$prometheus"
		apt-get download -qq -o APT::Sandbox::User=root "prometheus=$version"
		dpkg-deb --extract prometheus_*.deb .
		rm prometheus_*.deb
	)
fi

go build -C internal/dev/interop/collector/testdata/receiver -buildvcs=false -o "$PWD/.cache/otlp-receiver" .

if ! command -v chromium >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
fi
