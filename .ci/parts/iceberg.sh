#!/usr/bin/env bash
# Installs the peers of the Iceberg integration tests under .cache/iceberg:
# pyiceberg and DuckDB, Apache Iceberg's Java library, Kafka Connect's JsonConverter, and SeaweedFS for S3 and a REST catalog.
set -euo pipefail

cache="$PWD/.cache/iceberg"
peers="$PWD/internal/iceberg/peers"
seaweedfs=4.18
mkdir -p "$cache"

# Each part keeps a copy of the list that it was installed from, written last.
if ! cmp -s "$peers/requirements.txt" "$cache/python/requirements.txt"; then
	rm -rf "$cache/python"
	python3 -m venv "$cache/python"
	"$cache/python/bin/pip" install --quiet --disable-pip-version-check -r "$peers/requirements.txt"
	cp "$peers/requirements.txt" "$cache/python/"
fi

if ! cmp -s "$peers/java/pom.xml" "$cache/jars/pom.xml"; then
	rm -rf "$cache/jars"
	mvn --quiet --batch-mode -f "$peers/java/pom.xml" \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$cache/jars"
	cp "$peers/java/pom.xml" "$cache/jars/"
fi

if [[ "$(cat "$cache/seaweedfs/version" 2>/dev/null)" != "$seaweedfs" ]]; then
	rm -rf "$cache/seaweedfs"
	micromamba create --quiet --yes --prefix "$cache/seaweedfs" --channel conda-forge "seaweedfs=$seaweedfs"
	echo "$seaweedfs" >"$cache/seaweedfs/version"
fi
