#!/usr/bin/env bash
# The node's first process. Every address is in its container's own network namespace, which has no way out.
set -euo pipefail
here=$PWD ip=10.244.0.1
mkdir -p /run/cluster
cd /run/cluster

start() { "$@" >>"/var/log/$1.log" 2>&1 & }

# await WHAT COMMAND...
await() {
	until "${@:2}" >/dev/null 2>&1; do sleep 1; done
	echo "${SECONDS}s: $1"
}

prepare_kernel() {
	local setting file hierarchy pid
	# The kubelet writes these unless they are as it likes, and they are the whole host's. It is shown files instead.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		file=$(mktemp -p .)
		echo "${setting#*=}" >"$file"
		mount --bind "$file" "/proc/sys/${setting%=*}"
	done
	mount --make-rshared /
	# The container sees only its own part of each.
	for hierarchy in $(findmnt -nl -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,rw "$hierarchy"; done
	# The kubelet must open this, and need not read the host's log.
	mkfifo /dev/kmsg
	exec 9<>/dev/kmsg
	if [ -e /sys/fs/cgroup/cgroup.controllers ]; then # cgroup v2 delegates only from a group with no process
		mkdir /sys/fs/cgroup/init
		for pid in $(</sys/fs/cgroup/cgroup.procs); do echo "$pid" >/sys/fs/cgroup/init/cgroup.procs || true; done
		sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
	fi
	# As on the nodes that mount all of /var so.
	mkdir /var/lib/sandq-pods
	mount --bind -o noexec /var/lib/sandq-pods /var/lib/sandq-pods
}

prepare_network() {
	ip link add cni0 address 02:00:00:00:00:01 type bridge
	ip address add $ip/24 dev cni0
	ip link set cni0 up
	ip route add 10.96.0.0/16 dev cni0
	sysctl -q net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1 # both belong to this namespace
	echo "$ip node" >>/etc/hosts
	echo "nameserver $ip" >/etc/resolv.conf
	mkdir -p /etc/cni/net.d
	cat >/etc/cni/net.d/pods.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "hairpinMode": true,
		 "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "gateway": "$ip", "routes": [{"dst": "0.0.0.0/0"}]}}]}
	END
}

write_settings() {
	# One certificate is the authority, every server and the administrator.
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -days 30 \
		-subj /O=system:masters/CN=admin -addext "subjectAltName=IP:$ip,IP:10.96.0.1,DNS:node,DNS:kubernetes.default.svc" 2>/dev/null
	openssl pkey -in key -pubout -out public
	install -m 600 /dev/stdin admin.yaml <<-END
		{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
		 clusters: [{name: c, cluster: {server: "https://$ip:6443", certificate-authority: $PWD/cert}}],
		 users: [{name: c, user: {client-certificate: $PWD/cert, client-key: $PWD/key}}]}
	END
	cat >containerd.toml <<-END
		version = 2
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "localhost/pause:1"
		restrict_oom_score_adj = true # without CAP_SYS_RESOURCE, no score can be lowered
		disable_apparmor = true
		cni = {bin_dir = "/usr/lib/cni"}
		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
		runtime_type = "io.containerd.runc.v2"
	END
	# The short periods let the tests see a changed Secret, and a full volume, sooner.
	cat >kubelet.yaml <<-END
		---
		{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, failCgroupV1: false, failSwapOn: false,
		 oomScoreAdj: 0, containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock", clusterDNS: [$ip],
		 clusterDomain: cluster.local, resolvConf: "", tlsCertFile: $PWD/cert, tlsPrivateKeyFile: $PWD/key,
		 authentication: {x509: {clientCAFile: $PWD/cert}}, evictionHard: {memory.available: 100Mi},
		 imageGCHighThresholdPercent: 100, syncFrequency: 15s, volumeStatsAggPeriod: 10s}
	END
	printf '.:53 {\nkubernetes cluster.local {\nkubeconfig %s\n}\n}\n' "$PWD/admin.yaml" >Corefile
	cat >registry.yaml <<-END
		{version: 0.1, storage: {filesystem: {rootdirectory: /var/lib/registry}},
		 http: {addr: "$ip:5000", tls: {certificate: $PWD/cert, key: $PWD/key}}}
	END
}

import_images() {
	local applet
	mkdir -p busybox/bin docker/usr/local/bin
	cp /usr/bin/busybox busybox/bin
	busybox --list | grep -vx busybox | xargs -I {} ln -s busybox busybox/bin/{}
	tar -cf busybox.tar -C busybox .
	# Docker's own image has BusyBox's tools, and starts the daemon through this script.
	for applet in $(busybox --list | grep -xE 'sh|ls|seq|sleep|find|flock|mount|unshare|hostname|ln|readlink'); do
		ln -s /usr/bin/busybox "docker/usr/local/bin/$applet"
	done
	printf '#!/bin/sh\nexec tini -- "$@"\n' | install /dev/stdin docker/usr/local/bin/dockerd-entrypoint.sh
	tar -cf docker.tar -C docker .

	"$here/import-image.sh" localhost/pause:1 '{"Entrypoint": ["sleep", "infinity"], "User": "65535"}' busybox.tar
	"$here/import-image.sh" localhost/tools:1 '{}' /cache/layers/debian.tar docker.tar
	"$here/import-image.sh" $ip:5000/python:1 '{}' /cache/layers/python.tar
	ctr -n k8s.io images import --local /cache/layers/sandq.tar >/dev/null
	echo "${SECONDS}s: images"
}

prepare_kernel
prepare_network
write_settings
start etcd --data-dir /var/lib/etcd-data --unsafe-no-fsync
start containerd --config containerd.toml
start docker-registry serve registry.yaml
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$ip --service-cluster-ip-range=10.96.0.0/16 \
	--tls-cert-file=cert --tls-private-key-file=key --client-ca-file=cert --authorization-mode=Node,RBAC --allow-privileged \
	--kubelet-client-certificate=cert --kubelet-client-key=key --service-account-issuer=https://kubernetes.default.svc \
	--service-account-key-file=public --service-account-signing-key-file=key
await containerd ctr version
await registry curl -sf --cacert cert https://$ip:5000/v2/
import_images
await "API server" curl -sf --cacert cert --cert cert --key key https://$ip:6443/readyz
start kube-controller-manager --kubeconfig=admin.yaml --leader-elect=false --secure-port=0 --root-ca-file=cert \
	--service-account-private-key-file=key --node-monitor-grace-period=5m
start kube-scheduler --kubeconfig=admin.yaml --leader-elect=false --secure-port=0
start kubelet --kubeconfig=admin.yaml --config=kubelet.yaml --node-ip=$ip
start coredns -conf Corefile
await node kubectl wait --for=condition=Ready node/node
# With any other value it would resize the whole host's connection table.
start kube-proxy --kubeconfig=admin.yaml --cluster-cidr=10.244.0.0/24 --conntrack-max-per-core=0
await Services curl -sf -m 1 --cacert cert https://10.96.0.1/readyz
start netpol # only now: it rewrites the filter table, and would wipe out chains that kube-proxy is still making
await "service accounts" kubectl get serviceaccount default
touch ready
wait
