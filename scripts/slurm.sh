#!/usr/bin/env bash
# Runs examples/slurm as an ordinary user, on a Slurm of two nodes that lasts only as long as this script.
# The cluster has a network and processes of its own, so it reaches nothing and leaves nothing. It needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" != --inside ]; then
	scripts/need.sh slurmctld slurmd slurm-client munge redis-server runc iproute2
	work=$(mktemp -d)
	trap 'rm -rf --one-file-system "$work"' EXIT
	chmod 755 "$work"
	go build -o "$work/bin/" ./cmd/sandq
	SANDQ_IMAGE=$(SANDQ_ENGINE=docker scripts/image.sh python)
	docker save "$SANDQ_IMAGE" >"$work/image.tar"
	cp examples/slurm/score.sbatch examples/eval/*.jsonl "$work"
	chmod -R a+rX "$work"
	export SANDQ_IMAGE
	unshare --net --uts --pid --fork --kill-child --mount-proc "$0" --inside "$work"
	exit
fi

work=$2
cd "$work"
hostname localhost
ip link set lo up
# Slurm looks addresses up only if the host has one besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
mkdir state munge node1 node2
install -d -o nobody home disk
mungekey --create --keyfile munge/key
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$work/munge/socket
StateSaveLocation=$work/state
SlurmctldPidFile=$work/state/pid
SlurmdSpoolDir=$work/%n
SlurmdPidFile=$work/%n/pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MpiDefault=none
NodeName=node[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=1 RealMemory=2048
PartitionName=all Nodes=ALL Default=YES
END
export SLURM_CONF=$work/slurm.conf
munged --key-file="$work/munge/key" --socket="$work/munge/socket" --pid-file="$work/munge/pid" \
	--log-file="$work/munge/log" --seed-file="$work/munge/seed"
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D -N node1 >node1.log 2>&1 &
slurmd -D -N node2 >node2.log 2>&1 &

fail() {
	tail -n 20 ./*.log >&2
	echo "FAIL: $*" >&2
	exit 1
}

# No subordinate ids, no cgroup and no Docker: the least that a cluster gives.
status=0
timeout 600 setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups \
	env -i PATH="$work/bin:/usr/bin:/usr/sbin" HOME="$work/home" SLURM_CONF="$SLURM_CONF" \
	SANDQ_IMAGE="$SANDQ_IMAGE" IMAGE_ARCHIVE="$work/image.tar" NODE_DISK="$work/disk" \
	sbatch --wait --cpus-per-task=1 --mem=2G --output=home/output \
	score.sbatch samples.jsonl --problems problems.jsonl -o home/results.jsonl || status=$?
cat home/output || true
[ "$status" = 0 ] || fail "the job ended with $status"
[ "$(grep -c 'taking jobs' home/output)" = 2 ] || fail "each node should have had a worker"
[ "$(grep -c 'msg=stopped' home/output)" = 2 ] || fail "each worker should have stopped cleanly"
verdicts=$(python3 -c 'import json, sys; print(*(json.loads(line)["passed"] for line in sys.stdin))' <home/results.jsonl)
[ "$verdicts" = "True False False False True True" ] || fail "wrong verdicts: $verdicts"
echo ok
