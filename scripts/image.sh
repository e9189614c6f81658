#!/usr/bin/env bash
# Prints the name of a local image of the given kind, making it first if need be.
# With no registry, images are built from Debian's packages.
set -euo pipefail

kind=${1:-python} context=${2:-}
name=sandq-$kind:local upstream=
case $kind in
python) packages=python3 upstream=python:3.13-slim ;;
plain) packages= ;; # a shell, but no Python
redis) packages=redis-server upstream=redis:7 ;;
empty) packages=busybox-static ;; # /busybox and nothing else: no shell, libc, /tmp or /etc
tools) packages=python3,python3-pip,python3-numpy,python3-matplotlib,git,curl,ca-certificates,redis-server,procps,python3-psutil ;;
repository) packages=python3,git,passwd,tmux ;; # the base of a coding task's image
languages) packages=python3,gcc,g++,libc6-dev,nodejs,golang-go,default-jdk-headless,rustc,node-typescript,ruby,php-cli,perl,lua5.4,libjavatuples-java,libtest-deep-perl,lua-unit,bc ;;
*)
	if [ -z "$context" ]; then
		echo "usage: $0 python|plain|redis|empty|tools|repository|languages" >&2
		exit 2
	fi
	name=$kind
	;;
esac

present() { docker image inspect "$name" >/dev/null 2>&1; }

# debian VARIANT writes a Debian root with the kind's packages, as a tar file.
debian() {
	mmdebstrap --quiet --variant="$1" --format=tar ${packages:+--include="$packages"} \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt=force-unsafe-io bookworm -
}

lone_busybox() {
	local root
	root=$(mktemp -d)
	debian extract | tar -x -C "$root" ./bin/busybox
	tar -c --owner=0 --group=0 -C "$root/bin" busybox
	rm -r "$root"
}

if ! docker version >/dev/null; then
	echo "Docker is not reachable: start it, or point DOCKER_HOST at it." >&2
	exit 1
fi
if ! present && command -v flock >/dev/null; then
	exec 9>"${TMPDIR:-/tmp}/sandq-image-$kind.lock" # test packages ask at the same time
	flock 9
fi
if ! present; then
	if [ -n "$context" ]; then
		docker build --quiet --network none --tag "$name" "$context" >&2
	elif [ -n "$upstream" ] && docker pull "$upstream" >&2; then
		docker tag "$upstream" "$name"
	else
		echo "Building $name from Debian's packages" >&2
		"$(dirname "$0")/need.sh" mmdebstrap debian-archive-keyring # Ubuntu lacks the keys
		archive=$(mktemp)
		trap 'rm -f "$archive"' EXIT
		if [ "$kind" = empty ]; then lone_busybox; else debian essential; fi >"$archive"
		docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' "$archive" "$name" >&2
	fi
fi
echo "$name"
