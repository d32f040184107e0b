#!/usr/bin/env bash
# Installs what the manager's integration tests need: PostgreSQL, Chromium, and the jars of Kafka
# Connect, Kafka Streams and Spring Kafka.
set -euo pipefail

missing=()
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
command -v chromium >/dev/null || missing+=(chromium fonts-dejavu-core)
if ((${#missing[@]})); then
	# The policy keeps the packages from starting a server: the tests start their own.
	policy=/usr/sbin/policy-rc.d
	if [[ ! -e $policy ]]; then
		printf '#!/bin/sh\nexit 101\n' >"$policy"
		chmod +x "$policy"
		trap 'rm -f "$policy"' EXIT
	fi
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
fi

cache=$PWD/.cache/manager
pom=internal/manager/e2e/testdata/peers/pom.xml
if ! cmp -s "$pom" "$cache/installed.xml"; then
	rm -rf "$cache/jars"
	mvn --quiet --batch-mode --file "$pom" org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DoutputDirectory="$cache/jars"
	cp "$pom" "$cache/installed.xml"
fi
