//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

func TestSandboxesAndPodsAreConfined(t *testing.T) {
	r := install(t, `
worker: {replicas: 1}
serve: {replicas: 1}
oci: {resources: {limits: {memory: 3Gi}}}
sandboxes:
  default: {budget: {memory_bytes: 64MiB, pids: 16}}
  open: {image: "`+registry+`/python:1", network_policy: unrestricted, spares: 0}
  listed: {image: "`+registry+`/python:1", network_policy: allowlist, allowed_hosts: ["`+registry+`"], spares: 0}
`)
	t.Run("budgets hold, inside the pod's own limit", r.checkBudgets)
	t.Run("a machine's root can administer it", r.checkMachine)
	t.Run("the network policies admit only whom they name", r.checkIngress)
	t.Run("sandboxes reach what their policy and the pod's allow", r.checkEgress)
}

func (r *release) checkBudgets(t *testing.T) {
	assert.Equal(t, jobs.OutOfMemory, r.run(t, jobs.Job{Code: "x = b'x' * (128 << 20)"}).Status)
	forks := r.run(t, shell("default", "for i in $(seq 64); do sleep 5 & done"))
	assert.Contains(t, strings.ToLower(forks.Stderr), "fork")
	assert.Equal(t, "CapEff:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n",
		r.output(t, shell("default", "grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status")))

	s := session{"default", "seen"}
	r.create(t, s, "")
	defer r.close(t, s)
	r.output(t, s.job("sleep 54321 >/dev/null 2>&1 &"))
	cgroups := run(t, "sh", "-c", `cat /proc/$(pgrep -xf 'sleep 54321')/cgroup`)
	assert.Regexp(t, `(?m)(memory|^0:):/kubepods/.*pod`+r.pods(t, "worker")[0].Metadata.UID+`/.*/sandq/`, cgroups)
}

func (r *release) checkMachine(t *testing.T) {
	job := shell("machine", `set -e
		touch /file; chown 1000:1000 /file; chmod 2750 /file; stat -c '%u %a' /file
		setpriv --reuid 1000 id -u
		chroot / python3 -c 'import socket; socket.socket().bind(("", 80)); socket.socket(2, socket.SOCK_RAW, 1)'
		mount -t tmpfs none /mnt 2>/dev/null || echo no mounts`)
	assert.Equal(t, "1000 2750\n1000\nno mounts\n", r.output(t, job))
}

func (r *release) checkIngress(t *testing.T) {
	const client = `{apiVersion: v1, kind: Pod, metadata: {name: client, namespace: %s}, spec: {
 terminationGracePeriodSeconds: 0, containers: [{name: client, image: "localhost/tools:1", args: [sleep, infinity]}]}}`
	address := func(component string) string { return r.pods(t, component)[0].Status.PodIP }
	probe := fmt.Sprintf(`for to in serve=%s/8080 metrics=%s/8080 redis=%s/6379; do
		if timeout 3 bash -c "</dev/tcp/${to#*=}" 2>/dev/null; then echo ${to%%=*}; fi
	done`, address("serve"), address("worker"), address("redis"))
	for namespace, want := range map[string]string{r.namespace: "serve\nmetrics\n", "default": "metrics\n"} {
		apply(t, client, namespace)
		eventually(t, "a pod in "+namespace+" reaches only what it may", func(c *assert.CollectT) {
			reached, err := try("", "kubectl", "-n", namespace, "exec", "client", "--", "bash", "-c", probe)
			require.NoError(c, err, reached)
			assert.Equal(c, want, reached)
		})
	}
}

func (r *release) checkEgress(t *testing.T) {
	reaches := func(sandbox, host string, port int) bool {
		code := fmt.Sprintf("import socket; socket.create_connection((%q, %d), 5)", host, port)
		result := r.run(t, jobs.Job{Sandbox: sandbox, Code: code})
		require.True(t, result.Status.IsVerdict(), result.Error)
		return result.Status == jobs.Succeeded
	}
	server := "sandq-serve." + r.namespace + ".svc.cluster.local"
	assert.False(t, reaches("default", nodeIP, 5000))
	assert.False(t, reaches("listed", server, 8080))
	assert.True(t, reaches("open", server, 8080))
	assert.Equal(t, "200\n", r.output(t, jobs.Job{Sandbox: "listed", Code: `import ssl, urllib.request
print(urllib.request.urlopen("https://` + registry + `/v2/", context=ssl._create_unverified_context()).status)`}))

	r.upgrade(t, "networkPolicy: {restrictWorkerEgress: true, workerEgress: [{to: [{ipBlock: {cidr: "+nodeIP+"/32}}], "+
		"ports: [{port: 5000}]}]}")
	eventually(t, "the policy holds", func(c *assert.CollectT) { assert.False(c, reaches("open", server, 8080)) })
	assert.True(t, reaches("open", nodeIP, 5000))
}

func TestANamespaceThatWouldAdmitNoWorkerIsRefusedAtOnce(t *testing.T) {
	r := newRelease(t)
	run(t, "kubectl", "label", "namespace", r.namespace, "pod-security.kubernetes.io/enforce=restricted")
	for _, engine := range []string{"oci", "docker"} {
		output, err := r.tryUpgrade(t, "engine: "+engine)
		require.Error(t, err)
		assert.Contains(t, output, "enforces the Pod Security level restricted")
	}
	r.upgrade(t, `{engine: docker, docker: {mode: remote, remote: {host: "tcp://127.0.0.1:2376"}},
		worker: {replicas: 1, volumes: [], volumeMounts: []}, serve: {replicas: 1}}`)
	eventually(t, "with a remote engine, every pod is admitted", func(c *assert.CollectT) {
		for _, component := range []string{"worker", "serve", "ranker", "redis"} {
			assert.Len(c, r.pods(c, component), 1, component)
		}
	})
}
