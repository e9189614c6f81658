#!/bin/sh
# usage: start-engine.sh oci|sidecar COMMAND...
#
# Gives a pod's engine a folder that outlives the pod, and then becomes COMMAND. Two engines cannot share one,
# so each pod on a node locks its own. It must also run under BusyBox, which is all that Docker's image has.
set -eu
# A container's first process ignores a signal that it has no handler for, and COMMAND would never hear of it.
trap 'exit 0' TERM
engine=$1
shift
folders=/var/lib/sandq-folders
# In a volume that lasts as long as the pod. When the pod begins to stop, its hook puts the file "left" there.
link=/run/engine/folder

take() { mkdir -p "$1" && exec 9>"$1/lock" && flock -n 9 && folder=$1; }

# First come the folders whose journal has sessions, which had nowhere to go. Then come those that were left last.
list_used() (
	cd "$folders"
	ls -t -- */state/sandq/journal-*/*.json || true
	ls -t -- */left || true
	ls -- */lock || true
)

take_used() {
	for number in $(list_used 2>/dev/null | cut -d / -f 1 | uniq); do
		if take "$folders/$number"; then return; fi
	done
	return 1
}

take_any() {
	if [ -d "$link" ] && take "$(readlink "$link")"; then return; fi # only the container has restarted
	# A pod that is stopping soon frees its folder, unless it is waiting for this one.
	for _ in $(seq 15); do
		if take_used; then return; fi
		ls "$folders"/*/left >/dev/null 2>&1 || break
		sleep 1
	done
	for number in $(seq 1000); do
		if take "$folders/$number"; then return; fi
	done
	echo "Cannot lock a folder in $folders: see worker.hostPath." >&2
	exit 1
}

# No lease or snapshot lasts for more than seven days.
remove_stale() {
	for file in "$folders"/*/left; do
		if [ -n "$(find "$file" -mtime +7 2>/dev/null)" ] && take "${file%/*}"; then
			rm -rf "$folder/engine" "$folder/state" "$file"
		fi
	done
}

# Some nodes mount /var with noexec.
mount_engine_at() { mkdir -p "$1" && mount -o bind "$folder/engine" "$1" && mount -o remount,bind,exec "$1"; }

take_any
rm -f "$folder/left"
mkdir -p "$folder/engine" "$folder/state"
ln -sfn "$folder" "$link"
# This holds the lock until the container ends, so that nothing else inherits it.
sleep 2147483647 &
exec 9>&-
remove_stale &

if [ "$engine" = sidecar ]; then
	chown 65532:65532 "$folder/state"
	mount_engine_at /var/lib/docker
	if command -v dockerd-entrypoint.sh >/dev/null; then set -- dockerd-entrypoint.sh "$@"; fi
	# sandq takes a Docker with another host name for a clone, whose saved sessions are not its own.
	exec unshare -u sh -c 'hostname sandq && exec "$@"' - "$@"
fi

mount_engine_at /run/engine/oci
# The container sees only its own part of each hierarchy, so jobs stay within the pod's limits.
awk '$3 ~ /^cgroup2?$/ { print $2 }' /proc/mounts | xargs -n 1 mount -o remount,bind,rw,nosuid,nodev,noexec
# For network_policy: unrestricted. If this fails, the worker says what is missing.
[ -e /dev/net/tun ] || { mkdir -p /dev/net && mknod -m 666 /dev/net/tun c 10 200; } || true
exec "$@"
