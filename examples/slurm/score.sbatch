#!/usr/bin/env bash
#SBATCH --job-name=sandq
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=1:00:00
#
# usage: sbatch score.sbatch SAMPLES --problems PROBLEMS -o RESULTS
#
# Starts Redis on the first node and a worker on each, and runs "sandq eval" with these arguments.
# It needs no root and no Docker. docs/train/slurm.md says what the nodes need.
#
#   SANDQ_IMAGE     the image in which samples run
#   IMAGE_ARCHIVE   a file that holds it, for nodes that reach no registry
#   NODE_DISK       a folder on each node's own disk (/var/tmp); images stay there for the next job
set -euo pipefail

export SANDQ_ENGINE=oci SANDQ_CGROUPS=${SANDQ_CGROUPS:-off} SANDQ_INSTANCE=slurm-$SLURM_JOB_ID
export NODE_DISK=${NODE_DISK:-/var/tmp} SANDQ_CONCURRENCY=$SLURM_CPUS_PER_TASK
# The rest is for the worker and Redis.
[ -z "${SLURM_MEM_PER_NODE:-}" ] || export SANDQ_MEMORY_ALLOWANCE=$((SLURM_MEM_PER_NODE * 3 / 4))MiB

# on_each_node SCRIPT runs a line of bash there, with the node's own engine.
on_each_node() {
	# shellcheck disable=SC2016 # the nodes expand it
	srun --label --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -ec '
		own=$NODE_DISK/sandq-$UID
		mkdir -p -m 700 "$own"
		[ -O "$own" ] && [ ! -L "$own" ] || { echo "$own belongs to another user" >&2; exit 1; }
		export SANDQ_ENGINE_DIR=$own/$SLURMD_NODENAME
		'"$1"
}

# Whoever can write to the queue can run code. Other users can read a command line, so the password
# goes through a pipe and the environment.
start_redis() {
	local address password port
	address=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
	password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
	for _ in 1 2 3 4 5; do
		port=$((20000 + RANDOM % 10000))
		printf '%s\n' "port $port" "requirepass $password" 'save ""' 'maxmemory-policy noeviction' |
			redis-server - >"$work/redis.log" &
		redis=$!
		while kill -0 "$redis" 2>/dev/null; do
			if grep -qs 'Ready to accept' "$work/redis.log"; then
				export SANDQ_REDIS=redis://:$password@$address:$port
				return
			fi
			sleep 0.1
		done
	done
	cat "$work/redis.log" >&2
	return 1
}

await_workers() {
	local give_up=$((SECONDS + 120))
	until [ "$(sandq workers 2>/dev/null | grep -cw ready)" -ge "$SLURM_JOB_NUM_NODES" ]; do
		if ((SECONDS > give_up)) || ! kill -0 "$workers" 2>/dev/null; then
			echo "Not every node has a worker; their messages are above." >&2
			return 1
		fi
		sleep 1
	done
}

clean_up() {
	if [ -n "$workers" ]; then # first: they need Redis to leave
		scancel --signal=TERM "$SLURM_JOB_ID" || true
		wait "$workers" || true
	fi
	[ -z "$redis" ] || kill "$redis" 2>/dev/null || true
	rm -rf "$work"
}

work=$(mktemp -d) redis='' workers=''
trap clean_up EXIT

start_redis
# shellcheck disable=SC2016
on_each_node '[ -z "${IMAGE_ARCHIVE:-}" ] || sandq images import "$IMAGE_ARCHIVE"; sandq build; sandq doctor'
on_each_node 'exec sandq worker --drain-seconds 5 --session-grace-seconds 0' &
workers=$!
await_workers
sandq eval "$@"
sandq workers
