#!/usr/bin/env bash
# usage: as-user.sh COMMAND...
#
# Runs COMMAND as an ordinary user, on the oci engine with cgroups off. It suits go test -exec.
# Root becomes "nobody", with subordinate ids that only COMMAND sees: no account of this host changes.
set -euo pipefail

export SANDQ_ENGINE=oci SANDQ_CGROUPS=off
[ "$(id -u)" = 0 ] || exec "$@"

root=$(realpath "$(dirname "$0")/..")
if [ "$1" != --inside ]; then
	"$root/scripts/need.sh" runc uidmap slirp4netns
	exec unshare --mount "$0" --inside "$@"
fi
shift

# The user's images stay here from run to run. The folder is root's, so that the user can redirect nothing in it.
site=/var/lib/sandq-test-user
install -d "$site" "$site/run"
install -d -o nobody "$site/home"
mount -t tmpfs -o mode=755 none "$site/run"
echo nobody:200000:65536 >"$site/run/subids"
for file in /etc/subuid /etc/subgid; do
	mount --bind "$site/run/subids" "$file"
done

# Most hosts let any user open this device, which an unrestricted network needs.
mknod -m 666 "$site/run/tun" c 10 200
mount --bind "$site/run/tun" /dev/net/tun

# The checkout and a test's program may be in folders that only root can enter.
mkdir "$site/run/checkout"
mount --bind "$root" "$site/run/checkout"
program=$site/run/$(basename "$1")
install "$(command -v "$1")" "$program"
shift
folder=$(pwd -P)
cd "${folder/#"$root"/$site/run/checkout}"

# Tests have Docker build their images.
groups=--clear-groups
[ ! -S /run/docker.sock ] || groups=--groups=$(stat -c %g /run/docker.sock)
exec setpriv --reuid=nobody --regid="$(id -g nobody)" "$groups" \
	env -u SANDQ_ENGINE_DIR -u XDG_CACHE_HOME -u XDG_RUNTIME_DIR -u TMPDIR HOME="$site/home" USER=nobody \
	SANDQ_TEST_BINARIES="$site/run/checkout/bin" "$program" "$@"
