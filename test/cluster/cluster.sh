#!/usr/bin/env bash
# A Kubernetes cluster of one node, in a container that has no network interface. It needs root on x86-64 Debian,
# and Docker, but no registry.
#
#   cluster.sh test [FLAGS]   build, up, check and down
#   cluster.sh build          make the cluster's programs and images; only sandq's are made again
#   cluster.sh up             start the node, and wait until it works
#   cluster.sh check [FLAGS]  run this folder's tests on the node, with flags such as -test.run=Policies
#   cluster.sh run COMMAND    run a command on the node, which has kubectl and helm, and this checkout at /src
#   cluster.sh down           remove the node
#
# CLUSTER_CACHE is where the builds are kept (~/.cache/sandq-cluster), CLUSTER_NAME names the container,
# and CLUSTER_RUN_FLAGS go to docker run.
set -euo pipefail
cd "$(dirname "$0")/../.."
cache=${CLUSTER_CACHE:-$HOME/.cache/sandq-cluster} name=${CLUSTER_NAME:-sandq-cluster}
export CGO_ENABLED=0

build_programs() {
	local version link
	version=$(printf -- '-X k8s.io/%s ' {component-base,client-go/pkg}/version.git{Version=v1.37.2,Major=1,Minor=37})
	# Kubernetes and Helm go unoptimised, which compiles much faster.
	GOGC=400 go build -C test/cluster/programs -o "$cache/bin/" -buildvcs=false -tags no_btrfs,no_devmapper,no_zfs \
		-gcflags=all=-dwarf=false -gcflags={k8s.io,helm.sh}/...='-N -l -dwarf=false' -ldflags="-s -w $version" ./... tool
	for link in kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl; do ln -sf kube "$cache/bin/$link"; done
	ln -sf containerd "$cache/bin/ctr"
}

# One Debian serves as the node, and as the stand-in for the images of Docker and Redis.
build_node() {
	[ ! -d "$cache/root" ] || return 0
	scripts/need.sh mmdebstrap debian-archive-keyring
	local packages=tini,etcd-server,runc,containernetworking-plugins,iptables,ipset,iproute2,mount,procps,openssl,curl,jq
	packages+=,docker-registry,docker.io,docker-cli,redis-server,busybox-static
	unshare --mount mmdebstrap --quiet --variant=essential --include=$packages --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' trixie "$cache/layers/debian.tar"
	mkdir -p "$cache/root.new"
	tar -xf "$cache/layers/debian.tar" -C "$cache/root.new" --exclude=./dev
	mv "$cache/root.new" "$cache/root"
}

build_sandbox_layer() {
	[ ! -e "$cache/layers/python.tar" ] || return 0
	local container
	container=$(docker create --network none "$(scripts/image.sh python)" true)
	docker export --output "$cache/layers/python.tar" "$container"
	docker rm "$container" >/dev/null
}

build_sandq() {
	go build -o "$cache/sandq/" ./cmd/...
	SANDQ_LAYER_CACHE=$cache/layers scripts/release-image.sh test "$cache/sandq" "$cache/layers/sandq.tar"
}

build() {
	mkdir -p "$cache"/{bin,layers}
	build_node
	build_sandbox_layer
	build_sandq
	build_programs
}

up() {
	# /usr is mounted instead of imported, since Docker's storage driver may be FUSE, and slow.
	tar -c -C "$cache/root" --exclude=./usr . | docker import - "$name:local" >/dev/null
	local flags
	read -ra flags <<<"${CLUSTER_RUN_FLAGS:-}"
	# --privileged fails on a host that lacks one capability, such as SYS_RESOURCE.
	docker run --detach --name "$name" --hostname node --network none --cgroupns private "${flags[@]}" \
		--cap-add={SYS_ADMIN,NET_ADMIN,SYS_PTRACE,SYS_NICE,DAC_READ_SEARCH,WAKE_ALARM} --device-cgroup-rule 'a *:* rwm' \
		--security-opt={seccomp,apparmor,systempaths}=unconfined \
		--tmpfs /run:exec --tmpfs /tmp:exec --volume /var/lib --volume /var/log \
		--volume "$cache/root/usr:/usr:ro" --volume "$cache:/cache:ro" --volume "$PWD:/src:ro" --workdir /src/test/cluster \
		--env PATH=/cache/bin:/usr/sbin:/usr/bin --env KUBECONFIG=/run/cluster/admin.yaml \
		--env CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1 "$name:local" tini -- ./node.sh >/dev/null
	local deadline=$((SECONDS + 600))
	until docker exec "$name" ls /run/cluster/ready >/dev/null 2>&1; do
		if [ "$(docker inspect --format '{{.State.Running}}' "$name")" != true ] || ((SECONDS > deadline)); then
			docker logs "$name" >&2
			run sh -c 'tail -n 5 /var/log/*.log' </dev/null >&2 || true
			echo "The cluster did not start." >&2
			return 1
		fi
		sleep 2
	done
	docker logs "$name"
}

check() {
	go test -c -vet=off -tags cluster -o "$cache/bin/cluster.test" ./test/cluster
	run cluster.test -test.v -test.timeout=2h "$@" </dev/null
}

run() { docker exec --interactive "$name" "$@"; }

# On cgroup v1, the processes of a paused session do not die until they are thawed.
thaw() {
	docker exec "$name" find /sys/fs/cgroup/freezer/ -name freezer.state -exec sh -c 'echo THAWED >"$1"' - {} ';' 2>/dev/null || true
}

down() {
	thaw
	docker rm --force --volumes "$name" >/dev/null
	docker rmi "$name:local" >/dev/null
}

case ${1:-} in
build | up | check | run | down) "$@" ;;
test)
	if docker container inspect "$name" >/dev/null 2>&1; then
		echo "There is a cluster already: remove it with $0 down, or set CLUSTER_NAME." >&2
		exit 1
	fi
	build
	trap down EXIT
	up
	check "${@:2}"
	;;
*)
	echo "usage: $0 test|build|up|check|run|down" >&2
	exit 2
	;;
esac
