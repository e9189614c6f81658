#!/usr/bin/env bash
# Runs every fuzz target for $FUZZ_TIME, since go test takes one at a time.
set -euo pipefail
cd "$(dirname "$0")/.."

git grep --only-matching --extended-regexp '^func Fuzz\w+' -- '*_test.go' | while IFS=' ' read -r place target; do
	go test "./$(dirname "$place")" -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZ_TIME:-5s}" </dev/null
done
