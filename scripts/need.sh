#!/usr/bin/env bash
# Installs the Debian packages that are missing. Each argument is a package; one
# that is also the name of a command on the PATH counts as present.
set -euo pipefail

missing=()
for package in "$@"; do
	command -v "$package" >/dev/null ||
		dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
		missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "Install these with your system's package manager, then try again: ${missing[*]}" >&2
	exit 1
fi
exec 9>"${TMPDIR:-/tmp}/sandq-apt.lock" # test packages ask at the same time, and apt-get update waits for nobody
flock 9
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq >&2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >&2
