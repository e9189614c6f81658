//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

const chart = "../../deploy/helm/sandq"

// release is the chart, installed as "sandq" in a namespace of its own.
type release struct {
	namespace string
	// values are YAML documents that go on top of values.yaml, in order.
	values []string
	caller
}

func newRelease(t *testing.T) *release {
	r := &release{namespace: fmt.Sprint("test-", time.Now().UnixMilli())}
	volume := "/var/lib/" + r.namespace
	require.NoError(t, os.Mkdir(volume, 0o755))
	apply(t, `{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local},
 provisioner: kubernetes.io/no-provisioner, allowVolumeExpansion: true}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {storageClassName: local,
 capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: %[2]s},
 claimRef: {namespace: %[1]s, name: data-sandq-redis-0}, nodeAffinity: {required: {nodeSelectorTerms: [
  {matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}`, r.namespace, volume)
	t.Cleanup(func() {
		if t.Failed() {
			r.describe(t)
		}
		_, _ = try("", "kubectl", "uncordon", "node")
		_, _ = try("", "kubectl", "-n", r.namespace, "delete", "hpa,deployments,replicasets,statefulsets", "--all", "--cascade=orphan")
		// On cgroup v1, the processes of a paused session do not die until they are thawed.
		_, _ = try("", "find", "/sys/fs/cgroup/freezer/", "-name", "freezer.state",
			"-exec", "sh", "-c", `echo THAWED >"$1"`, "-", "{}", ";")
		_, _ = try("", "kubectl", "-n", r.namespace, "delete", "pods", "--all", "--grace-period=1")
	})
	return r
}

func install(t *testing.T, values string) *release {
	r := newRelease(t)
	r.upgrade(t, values)
	service := read[struct{ Spec struct{ ClusterIP string } }](t, r.path("services/sandq-serve"))
	secret := read[struct{ Data map[string][]byte }](t, r.path("secrets/sandq"))
	r.caller = caller{"http://" + service.Spec.ClusterIP + ":8080", string(secret.Data["token"])}
	r.settle(t)
	return r
}

func (r *release) path(object string) string {
	return "/api/v1/namespaces/" + r.namespace + "/" + object
}

func (r *release) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, append([]string{"kubectl", "-n", r.namespace}, args...)...)
}

func (r *release) describe(t *testing.T) {
	for _, args := range []string{
		"get pods,hpa,pvc", "get events --field-selector type=Warning",
		"logs -l app.kubernetes.io/name=sandq --all-containers --prefix --tail 15 --ignore-errors",
	} {
		output, _ := try("", append([]string{"kubectl", "-n", r.namespace}, strings.Fields(args)...)...)
		t.Log(output)
	}
}

func (r *release) tryUpgrade(t *testing.T, values string) (output string, _ error) {
	argv := []string{"helm", "upgrade", "--install", "sandq", chart, "-n", r.namespace, "--values", "values.yaml"}
	for _, document := range slices.Concat(r.values, []string{values}) {
		argv = append(argv, "--values", testenv.File(t, "values.yaml", "---\n"+strings.ReplaceAll(document, "\t", " ")))
	}
	output, err := try("", argv...)
	if err == nil {
		r.values = append(r.values, values)
	}
	return output, err
}

// upgrade returns Helm's notes, without waiting for the pods.
func (r *release) upgrade(t *testing.T, values string) string {
	t.Helper()
	output, err := r.tryUpgrade(t, values)
	require.NoError(t, err, output)
	return output
}

// pods lists a component's, those that are stopping included, from the oldest.
func (r *release) pods(t require.TestingT, component string) []pod {
	pods := read[struct{ Items []pod }](t, r.path("pods?labelSelector=app.kubernetes.io/component="+component)).Items
	slices.SortStableFunc(pods, func(a, b pod) int {
		return a.Metadata.CreationTimestamp.Compare(b.Metadata.CreationTimestamp)
	})
	return pods
}

// settle waits until every pod is ready and up to date, and those that were stopping have gone.
func (r *release) settle(t *testing.T) {
	t.Helper()
	type deployment struct {
		Metadata struct{ Generation int }
		Spec     struct{ Replicas int }
		Status   struct{ ObservedGeneration, UpdatedReplicas, ReadyReplicas int }
	}
	eventually(t, "the pods settle", func(c *assert.CollectT) {
		for _, component := range []string{"worker", "serve", "ranker"} {
			d := read[deployment](c, "/apis/apps/v1/namespaces/"+r.namespace+"/deployments/sandq-"+component)
			require.Equal(c, d.Metadata.Generation, d.Status.ObservedGeneration, component)
			pods := r.pods(c, component)
			require.Equal(c, slices.Repeat([]int{d.Spec.Replicas}, 3),
				[]int{d.Status.UpdatedReplicas, d.Status.ReadyReplicas, len(pods)}, component)
			for i := range pods {
				require.Empty(c, pods[i].Metadata.DeletionTimestamp)
			}
		}
		status, _ := r.callWithin(5*time.Second, http.MethodGet, "/readyz", nil)
		require.Equal(c, http.StatusOK, status)
	})
}

// caller uses the API through its Service.
type caller struct{ url, token string }

func (c caller) call(method, path string, body any) (status int, answer string) {
	return c.callWithin(patience, method, path, body)
}

// callWithin returns the status 0, and the error's text, if no server answers.
func (c caller) callWithin(limit time.Duration, method, path string, body any) (status int, answer string) {
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body)
	}
	request, err := http.NewRequest(method, c.url+path, strings.NewReader(string(encoded)))
	if err != nil {
		return 0, err.Error()
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := (&http.Client{Timeout: limit}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}

// ask makes a request that must succeed.
func ask[T any](t require.TestingT, c caller, method, path string, body any) (reply T) {
	status, answer := c.call(method, path, body)
	require.Equal(t, 2, status/100, "%s %s: %d %s", method, path, status, answer)
	require.NoError(t, json.Unmarshal([]byte(answer), &reply), answer)
	return reply
}

func (c caller) run(t *testing.T, job jobs.Job) jobs.Result {
	t.Helper()
	return ask[jobs.Result](t, c, http.MethodPost, "/v1/jobs?wait=true", job)
}

// output is that of a job that must succeed.
func (c caller) output(t *testing.T, job jobs.Job) string {
	t.Helper()
	result := c.run(t, job)
	require.Equal(t, jobs.Succeeded, result.Status, "%s%s", result.Error, result.Stderr)
	return result.Stdout
}

func (c caller) workers(t require.TestingT) []fleet.Worker {
	return ask[[]fleet.Worker](t, c, http.MethodGet, "/dashboard/api/workers", nil)
}

func shell(sandbox, code string) jobs.Job {
	return jobs.Job{Sandbox: sandbox, Language: "sh", Code: code}
}

// session is a leased one, of the agent "a" and the user "u".
type session struct{ sandbox, name string }

func (s session) path(rest string) string {
	return "/v1/sessions/a/u/" + s.name + rest + "?sandbox=" + s.sandbox
}

func (s session) job(code string) jobs.Job {
	job := shell(s.sandbox, code)
	job.Scope, job.Identity = jobs.ScopeSession, jobs.Identity{Agent: "a", User: "u", Session: s.name}
	return job
}

func (c caller) create(t *testing.T, s session, snapshot string) {
	t.Helper()
	ask[any](t, c, http.MethodPut, s.path(""), jobs.Lease{LifetimeSeconds: 7200, Snapshot: snapshot})
}

func (c caller) close(t *testing.T, s session) {
	t.Helper()
	status, answer := c.call(http.MethodDelete, s.path(""), nil)
	require.Equal(t, 2, status/100, answer)
}
