#!/usr/bin/env bash
# usage: image.sh KIND, or image.sh NAME FOLDER to have Docker build that
#
# Prints the name of a local image, making it first if need be. With no registry, images are built from
# Debian's packages. With SANDQ_ENGINE=oci, that engine gets the image too, and a KIND needs no Docker.
set -euo pipefail

kind=${1:-python} context=${2:-}
name=sandq-$kind:local upstream=
case $kind in
python) packages=python3 upstream=python:3.13-slim ;;
plain) packages= ;; # a shell, but no Python
redis) packages=redis-server upstream=redis:7 ;;
empty) packages=busybox-static ;; # /busybox and nothing else: no shell, libc, /tmp or /etc
tools) packages=python3,python3-pip,python3-numpy,python3-matplotlib,git,curl,ca-certificates,redis-server,procps,python3-psutil ;;
admin) packages=apt,sudo,curl,ca-certificates ;; # a machine's tools, and no Python
server) packages=sudo,openssh-server,openssh-client,iputils-ping,libcap2-bin,git ;; # what terminal tasks administer
testbed) packages=python3,python-is-python3,python3-distutils,python3-pytest,python3-mpmath,git,patch ;; # a stand-in for SWE-bench's
repository) packages=python3,git,passwd,tmux ;; # the base of a coding task's image
languages) packages=python3,gcc,g++,libc6-dev,nodejs,golang-go,default-jdk-headless,rustc,node-typescript,ruby,php-cli,perl,lua5.4,libjavatuples-java,libtest-deep-perl,lua-unit,bc ;;
*)
	if [ -z "$context" ]; then
		echo "usage: $0 python|plain|redis|empty|tools|admin|server|testbed|repository|languages" >&2
		exit 2
	fi
	name=$kind
	;;
esac
scripts=$(dirname "$0") path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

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

# build_root FILE writes the image's one layer.
build_root() {
	echo "Building $name from Debian's packages"
	"$scripts/need.sh" mmdebstrap debian-archive-keyring # Ubuntu lacks the keys
	if [ "$kind" = empty ]; then lone_busybox; else debian essential; fi >"$1"
}

sandq() {
	if [ -n "${SANDQ_TEST_BINARIES:-}" ]; then
		"$SANDQ_TEST_BINARIES/sandq" "$@"
	else
		go run -C "$scripts/.." ./cmd/sandq "$@"
	fi
}

on_docker() { docker image inspect "$name" >/dev/null 2>&1; }

make_on_docker() {
	if [ -n "$context" ]; then
		docker build --quiet --network none --tag "$name" "$context"
	elif [ "$kind" = plain ]; then # much quicker than a second root from packages
		docker build --quiet --network none --tag "$name" - <<-END
			FROM $("$scripts/image.sh" python)
			RUN rm -rf /usr/bin/python* /usr/lib/python3* /usr/local/bin/python* /usr/local/lib/python3*
		END
	elif [ -n "$upstream" ] && docker pull "$upstream"; then
		docker tag "$upstream" "$name"
	else
		build_root "$work/layer.tar"
		docker import --change "ENV PATH=$path" "$work/layer.tar" "$name"
	fi
}

on_oci() {
	local usual=${XDG_DATA_HOME:-${HOME:-}/.local/share}/sandq/engine
	[ "$(id -u)" != 0 ] || usual=/var/lib/sandq-engine
	[ -e "${SANDQ_ENGINE_DIR:-$usual}/images/names/$(printf %s "$name" | sha256sum | cut -c 1-64).json" ]
}

copy_to_oci() { docker save "$name" | sandq images import -; }

make_on_oci() {
	if [ -n "$upstream" ] && sandq build --config /dev/null --image "$upstream"; then
		name=$upstream
		return
	fi
	build_root "$work/layer.tar"
	cat >"$work/config.json" <<-END
		{"os": "linux", "architecture": "$(dpkg --print-architecture)", "config": {"Env": ["PATH=$path"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -c 1-64)"]}}
	END
	echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
	tar -c -C "$work" manifest.json config.json layer.tar | sandq images import -
}

# ensure PRESENT MAKE calls the second function, unless the first succeeds.
ensure() {
	! "$1" || return 0
	if command -v flock >/dev/null; then
		exec 9>"${TMPDIR:-/tmp}/sandq-image-$kind-$UID.lock" # test packages ask at the same time
		flock 9
	fi
	"$1" || "$2" >&2
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if on_docker || docker version >/dev/null 2>&1; then
	ensure on_docker make_on_docker
	[ "${SANDQ_ENGINE:-}" != oci ] || ensure on_oci copy_to_oci
elif [ "${SANDQ_ENGINE:-}" = oci ] && { [ -z "$context" ] || on_oci; }; then
	ensure on_oci make_on_oci
else
	echo "Docker is not reachable: start it, or point DOCKER_HOST at it. SANDQ_ENGINE=oci needs none for a KIND." >&2
	exit 1
fi
echo "$name"
