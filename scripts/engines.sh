#!/usr/bin/env bash
# usage: engines.sh short|full [SETUP...]
#
# Runs tests on other engines, in a virtual machine. test/engines/run.sh has the setups and their tests.
# TESTS, a regular expression, chooses among those by name. The setup "deb" installs the package that DEB names, or
# else builds a release.
set -euo pipefail
cd "$(dirname "$0")/.."

length=${1:-} tests=${TESTS:-}
case $length in
short) packages=(test/engines) commands=(sandq) images=(empty) seconds=2100 ;;
full) packages=(test/engines pool test/deploy) commands=(sandq worker enqueue) images=(empty plain redis) seconds=14400 ;;
*)
	echo "usage: $0 short|full [SETUP...]" >&2
	exit 2
	;;
esac
shift
[ "$*" != deb ] || packages=() commands=() images=()

# The machine has no Go and no network, so it gets everything ready-made.
parcel=$(mktemp -d)
trap 'rm -rf "$parcel"' EXIT
for package in "${packages[@]}"; do
	CGO_ENABLED=0 go test -c -vet=off -tags engines -o "$parcel/" "./$package"
done
for command in "${commands[@]}"; do
	CGO_ENABLED=0 go build -o "$parcel/" "./cmd/$command"
done
for kind in "${images[@]}"; do
	image=$(SANDQ_ENGINE=docker scripts/image.sh "$kind")
	docker save "$image" >"$parcel/$kind.image"
done
if [[ " $* " = *" deb "* || $length/$# = full/0 ]]; then
	[ -n "${DEB:-}" ] || scripts/dist.sh
	cp "${DEB:-$(echo dist/sandq_*_amd64.deb)}" "$parcel/sandq.deb"
fi
tar -cf "$parcel/source.tar" scripts internal/testenv pool/testdata test/engines test/deploy internal/supervisor/dist \
	Dockerfile docker-compose.yml deploy/compose go.mod go.sum
cp test/engines/run.sh "$parcel"
chmod -R a+rX "$parcel"

GUEST_MEMORY=${GUEST_MEMORY:-4G} GUEST_TIMEOUT=${GUEST_TIMEOUT:-$seconds} \
	scripts/guest.sh "$parcel" "TESTS=${tests@Q} bash run.sh ${PWD@Q} $length ${*@Q}"
