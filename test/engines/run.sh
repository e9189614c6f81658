#!/usr/bin/env bash
# usage: run.sh ROOT short|full [SETUP...]
#
# scripts/engines.sh runs this in the virtual machine, in a folder with the tests
# and images. ROOT is where the tests were built, and so where they look for files.
set -euo pipefail
shopt -s nullglob

root=$1 length=$2 parcel=$PWD
shift 2
setups=(docker oci oci-user rootless podman gvisor)
[ "$length" = short ] || setups+=(oci-crun oci-gvisor gvisor-network lax-docker compose deb)
[ $# = 0 ] || setups=("$@")

# Package pool's differential and verdict tests, and those of the isolation between jobs in one container.
verdict_tests='BehavesAsPython3|GetsItsVerdictInEveryScope|GivesTheSameVerdicts|LimitsAreTheSame'
reuse_tests='NextJobFindsNothing|LeavesNothingToTheNext|OnlyJobsOfOneScope'

# configure_docker FILTER restarts Docker with its settings passed through jq.
configure_docker() {
	[ -e /etc/docker/usual.json ] || cp /etc/docker/daemon.json /etc/docker/usual.json
	jq "$1" /etc/docker/usual.json >/etc/docker/wanted.json
	if [ "$(jq -c . /etc/docker/daemon.json)" != "$(jq -c . /etc/docker/wanted.json)" ]; then
		mv /etc/docker/wanted.json /etc/docker/daemon.json
		systemctl restart docker
	fi
}

# use SETUP starts its engine, and sets the variables that choose it, and the command that runs the tests.
use() {
	export DOCKER_HOST=unix:///run/docker.sock SANDQ_ENGINE=docker SANDQ_RUNTIME=''
	[[ $1 != oci* ]] || SANDQ_ENGINE=oci
	runner=()
	case $1 in
	docker | compose | deb) configure_docker . ;;
	oci) SANDQ_RUNTIME=runc ;;
	oci-crun) SANDQ_RUNTIME=crun ;;
	oci-gvisor) SANDQ_RUNTIME=runsc ;;
	oci-user)
		usermod --append --groups docker tester # which has the images
		systemctl start systemd-user-sessions user@1000
		runner=(runuser -u tester -- env XDG_RUNTIME_DIR=/run/user/1000
			systemd-run --user --quiet --scope -p Delegate=yes -p TasksMax=infinity)
		;;
	rootless) DOCKER_HOST=$(engine rootless) runner=(runuser -u tester --) ;;
	podman)
		iptables --policy FORWARD ACCEPT # Docker's policy would cut Podman's bridges
		DOCKER_HOST=$(engine podman)
		;;
	gvisor) configure_docker '."default-runtime" = "runsc"' ;;
	# This runsc cannot start its own network stack on this kernel, but can use the container's.
	# The other flag allows machines.
	gvisor-network) configure_docker '."default-runtime" = "runsc" | .runtimes.runsc.runtimeArgs = ["--network=host", "--overlay2=none"]' ;;
	# The first is how some versions of Docker Desktop are set up.
	lax-docker) configure_docker '."seccomp-profile" = "unconfined" | ."default-cgroupns-mode" = "host"' ;;
	*)
		echo "unknown setup $1" >&2
		exit 2
		;;
	esac
	for image in "$parcel"/*.image; do
		docker image inspect "sandq-$(basename "$image" .image):local" >/dev/null 2>&1 || docker load --quiet --input "$image" >/dev/null
	done
}

# run_tests SETUP PACKAGE [PATTERN]
run_tests() {
	local began=$SECONDS outcome=ok
	"${runner[@]}" env -C "$root/$2" SANDQ_TEST_SETUP="$1" SANDQ_SUPERVISOR_DIST="$root/internal/supervisor/dist" \
		SANDQ_TEST_BINARIES="$parcel" "$parcel/${2##*/}.test" -test.parallel 1 -test.timeout 3h -test.run "${TESTS:-${3:-}}" || outcome=FAIL failed=1
	echo "$outcome: $2 on $1, in $((SECONDS - began)) s"
}

mkdir -p "$root"
tar -xf source.tar -C "$root"
chmod -R a+rX "$root"
folder=$root
until [ "$folder" = / ]; do # the rootless engine's user must get in, even below /root
	folder=$(dirname "$folder")
	chmod a+x "$folder"
done
failed=0
for setup in "${setups[@]}"; do
	use "$setup"
	if [ "$setup" = compose ]; then
		docker compose version
		run_tests "$setup" test/deploy Compose
		continue
	fi
	if [ "$setup" = deb ]; then
		outcome=ok
		env --unset SANDQ_ENGINE python3 "$root/test/engines/deb.py" "$parcel/sandq.deb" || outcome=FAIL failed=1
		echo "$outcome: the .deb under systemd"
		continue
	fi
	run_tests "$setup" test/engines
	case $length/$setup in
	full/docker | full/rootless | full/podman | full/oci | full/oci-crun | full/oci-user) run_tests "$setup" pool "$verdict_tests|$reuse_tests" ;;
	full/gvisor | full/oci-gvisor) run_tests "$setup" pool "$verdict_tests" ;; # which reuses no container
	esac
done
exit $failed
