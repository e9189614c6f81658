#!/usr/bin/env bash
# usage: release-image.sh VERSION BINARIES_FOLDER OUT.tar
#
# Writes the image sandq:VERSION, for this machine's architecture, as an archive that `docker load` and
# `ctr images import` read. It has what the Dockerfile's image has, but is made from Debian's packages, so it needs
# neither a registry nor Docker. BINARIES_FOLDER has static builds of sandq, enqueue and worker.
#
# SANDQ_LAYER_CACHE may name a folder in which to keep the Debian layer. Without it, the packages are today's.
set -euo pipefail
scripts=$(dirname "$0")

fail() {
	echo "release-image.sh: $*" >&2
	exit 2
}

[ $# = 3 ] || fail "usage: release-image.sh VERSION BINARIES_FOLDER OUT.tar"
version=$1 binaries=$2 out=$3
[[ $version =~ ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$ ]] || fail "$version cannot be an image's tag"
[ -d "$(dirname "$out")" ] || fail "there is no folder for $out"
for program in sandq enqueue worker; do
	[ -x "$binaries/$program" ] || fail "$binaries has no program $program"
	! ldd "$binaries/$program" >/dev/null 2>&1 || fail "$binaries/$program is not static: build it with CGO_ENABLED=0"
done

# dockerfile WORDS prints the rest of the Dockerfile's last line that begins with them.
dockerfile() { sed -n "s/^$1//p" "$scripts/../Dockerfile" | tail -n 1; }
digest() { sha256sum | cut -c 1-64; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

suite=$(dockerfile 'ARG BASE_IMAGE=debian:') packages="ca-certificates $(dockerfile 'ARG PACKAGES=' | tr -d '"')"
base=${SANDQ_LAYER_CACHE:-$work}/debian-$(digest <<<"$suite $packages" | cut -c 1-12).tar
if [ ! -e "$base" ]; then
	"$scripts/need.sh" mmdebstrap debian-archive-keyring # Ubuntu lacks the keys
	mkdir -p "$(dirname "$base")"
	# The hook removes what mmdebstrap copies from the machine that it runs on.
	# shellcheck disable=SC2016
	mmdebstrap --quiet --variant=essential --format=tar --include="$packages" --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
		--customize-hook='rm -rf "$1"/etc/hostname "$1"/etc/resolv.conf "$1"/etc/apt/sources.list*' \
		"${suite%-slim}" "$base.new" >&2
	mv "$base.new" "$base"
fi

umask 022
mkdir -p "$work/root/usr/local/bin" "$work/root$(dockerfile 'WORKDIR ')" "$work/image"
install -m 755 "$binaries"/{sandq,enqueue,worker} "$work/root/usr/local/bin"
tar -cf "$work/image/sandq.tar" -C "$work/root" --owner=0 --group=0 --numeric-owner --sort=name etc usr
ln -s "$(realpath "$base")" "$work/image/debian.tar"

cat >"$work/image/config.json" <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "created": "$(date -u +%FT%TZ)",
 "config": {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
  "User": "$(dockerfile 'USER ')", "WorkingDir": "$(dockerfile 'WORKDIR ')", "Cmd": $(dockerfile 'CMD '),
  "Labels": {"org.opencontainers.image.version": "$version"}},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest <"$base")", "sha256:$(digest <"$work/image/sandq.tar")"]}}
END
cat >"$work/image/manifest.json" <<END
[{"Config": "config.json", "RepoTags": ["sandq:$version"], "Layers": ["debian.tar", "sandq.tar"]}]
END
tar -chf "$out" -C "$work/image" --owner=0 --group=0 --numeric-owner manifest.json config.json debian.tar sandq.tar
