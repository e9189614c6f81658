#!/usr/bin/env bash
# Runs a few hundred jobs through a Redis and a worker of its own, then removes both.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d "${TMPDIR:-/tmp}/sandq-demo.XXXXXX")
redis='' worker=''

stop() {
	[ -n "$1" ] || return 0
	kill "$1" 2>/dev/null || true
	wait "$1" 2>/dev/null || true
}

clean_up() {
	trap '' INT TERM
	stop "$worker" # first: it needs Redis to leave, and removes its containers
	stop "$redis"
	rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

say() { printf '\n== %s\n' "$*"; }

# Starts a command in a process group of its own, where Ctrl-C does not reach it.
background() {
	local log=$1
	shift
	set -m
	"$@" </dev/null >"$log" 2>&1 &
	set +m
}

# Succeeds once the log has the text, and fails if the process ends first.
await() {
	until grep -qs "$3" "$2"; do
		kill -0 "$1" 2>/dev/null || return 1
		sleep 0.1
	done
}

start_redis() {
	local password port
	password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n') # whoever can write to the queue can run code
	for _ in 1 2 3 4 5; do
		port=$((20000 + RANDOM % 10000))
		printf '%s\n' "bind 127.0.0.1" "port $port" "requirepass $password" "dir \"$work\"" 'save ""' >"$work/redis.conf"
		background "$work/redis.log" redis-server "$work/redis.conf"
		redis=$!
		if await "$redis" "$work/redis.log" 'Ready to accept'; then
			export SANDQ_REDIS=redis://:$password@127.0.0.1:$port
			return
		fi
	done
	cat "$work/redis.log" >&2
	return 1
}

# Three kinds of small program, each with a hundred inputs and a check of its own.
generate_jobs() {
	local n
	for ((n = 1; n <= 100; n++)); do
		printf '{"id": "squares-%d", "code": "n = %d\\nassert sum(i * i for i in range(n + 1)) == n * (n + 1) * (2 * n + 1) // 6"}\n' "$n" "$((n * 37))"
		printf '{"id": "json-%d", "code": "import json\\nrows = [{str(i): i} for i in range(%d)]\\nassert json.loads(json.dumps(rows)) == rows"}\n' "$n" "$n"
		printf '{"id": "cube-%d", "code": "print(int(input()) ** 3)", "tests": [{"stdin": "%d", "expected_stdout": "%d"}]}\n' "$n" "$n" "$((n ** 3))"
	done
}

say "Getting Redis, the sandbox image and the commands ready"
scripts/need.sh redis-server
if [ -z "${SANDQ_ENGINE:-}" ] && [ "$(uname)" = Linux ] && ! docker version >/dev/null 2>&1; then
	echo "Docker does not answer, so this uses the engine with no daemon: SANDQ_ENGINE=oci"
	export SANDQ_ENGINE=oci
fi
[ "${SANDQ_ENGINE:-}" != oci ] || command -v crun >/dev/null || scripts/need.sh runc
SANDQ_IMAGE=$(scripts/image.sh python)
go build -o "$work/" ./cmd/sandq
export SANDQ_IMAGE SANDQ_INSTANCE=demo-$$ SANDQ_CONFIG=/dev/null PATH=$work:$PATH

start_redis
background "$work/worker.log" sandq worker --drain-seconds 2 --log-level info
worker=$!
await "$worker" "$work/worker.log" 'taking jobs' || {
	cat "$work/worker.log" >&2
	exit 1
}

say "sandq run -c 'print(6 * 7)'"
sandq run --no-stdin -c 'print(6 * 7)'

say "sandq batch jobs.jsonl -o results.jsonl"
{ cat examples/jobs.jsonl && generate_jobs; } >"$work/jobs.jsonl"
sandq batch "$work/jobs.jsonl" -o "$work/results.jsonl"

say "The jobs that fail on purpose, as read from the results by one more job"
sandq run -c '
import json, sys
for result in map(json.loads, sys.stdin):
    if result["status"] != "succeeded" or result.get("passed") is False:
        why = result.get("error") or result["stderr"] or "passed is false: it printed " + result["stdout"]
        print("%-15s %-22s %s" % (result["id"], result["status"], why.splitlines()[-1]))
' <"$work/results.jsonl"

say "sandq workers"
sandq workers
