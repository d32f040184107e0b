#!/usr/bin/env bash
# Installs Python's confluent-kafka, the peer in the integration tests of serde/registry.
set -euo pipefail

venv=.cache/registry-venv
pins=serde/registry/testdata/requirements.txt

if ! cmp -s "$pins" "$venv/installed.txt"; then
	python3 -m venv --clear "$venv"
	"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins"
	cp "$pins" "$venv/installed.txt"
fi
