#!/usr/bin/env bash
# Installs apidiff, which compares the Go API with api/go.txt.
set -euo pipefail

GOBIN=$PWD/.cache/bin go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261113113407-e3970619a1a4
