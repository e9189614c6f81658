#!/usr/bin/env bash
# Builds the public packages as a program would whose other dependencies select docker/cli 29.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cp go.mod go.sum "$folder"
go mod edit -require github.com/docker/cli@v29.10.2+incompatible "$folder/go.mod"
go build -mod=mod -modfile "$folder/go.mod" ./pool ./sandbox ./queue
