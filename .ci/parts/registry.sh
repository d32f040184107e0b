#!/usr/bin/env bash
# Installs Python's confluent-kafka and Apache Avro's Java library, the peers in the integration tests of serde/registry.
set -euo pipefail

venv=.cache/registry-venv
pins=serde/registry/testdata/requirements.txt

if ! cmp -s "$pins" "$venv/installed.txt"; then
	python3 -m venv --clear "$venv"
	"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins"
	cp "$pins" "$venv/installed.txt"
fi

jars=.cache/registry-jars
pom=serde/registry/testdata/pom.xml

if ! cmp -s "$pom" "$jars/pom.xml"; then
	rm -rf "$jars"
	mvn --quiet --batch-mode -f "$pom" \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$PWD/$jars"
	cp "$pom" "$jars/"
fi
