#!/usr/bin/env bash
# Prints a folder with the first release's enqueue and worker, built from the git history.
# Tests of an upgrade and benchmarks compare against them.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=6eccae1
folder=$PWD/bin/$commit
if [ ! -x "$folder/worker" ]; then
	source=$(mktemp -d)
	trap 'rm -rf "$source"' EXIT
	git archive "$commit" | tar -x -C "$source"
	mkdir -p "$folder"
	go build -C "$source" -o "$folder/" ./cmd/enqueue ./cmd/worker
fi
echo "$folder"
