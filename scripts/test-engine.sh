#!/usr/bin/env bash
# Prints the engine on which make test runs what is not about Docker itself: oci, whose containers cost
# a tenth as much, if this host has all that it can use; otherwise docker.
set -euo pipefail
cd "$(dirname "$0")/.."

export SANDQ_ENGINE=oci SANDQ_ENGINE_DIR=${SANDQ_ENGINE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/sandq-test}

has_everything() {
	local image report
	[ "$(uname)" = Linux ] && scripts/need.sh runc slirp4netns && image=$(scripts/image.sh python) || return 1
	report=$("${SANDQ_TEST_BINARIES:-bin}/sandq" doctor --redis= --config /dev/null --image "$image") || true
	! grep -E '^(warn|fail) +default:' <<<"$report" >&2 && grep -q '^ok .*trial job' <<<"$report"
}

if has_everything; then echo oci; else echo docker; fi
