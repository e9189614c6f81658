package helm

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	core "k8s.io/api/core/v1"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

// ownSecrets are those that a variant expects its user to have made.
var ownSecrets = map[string]map[string][]byte{
	"own":     {"token": []byte("an-operator-token-of-some-length"), "redis-url": []byte("rediss://redis.example.com")},
	"tenants": {"tokens.yaml": []byte("tokens: [{token: a-tenant-token-of-some-length, tenant: acme}]")},
}

func (r release) secret(name, key string) string {
	if secret := find[core.Secret](r, name); secret != nil {
		return string(secret.Data[key])
	}
	return string(ownSecrets[name][key])
}

// files returns the content of a volume.
func (r release) files(volume core.Volume) map[string]string {
	if volume.ConfigMap != nil {
		return find[core.ConfigMap](r, volume.ConfigMap.Name).Data
	}
	files := map[string]string{}
	if volume.Secret != nil {
		for _, item := range volume.Secret.Items {
			files[item.Path] = r.secret(volume.Secret.SecretName, item.Key)
		}
	}
	return files
}

// start runs a pod's container as a process, with the chart's arguments, variables and
// files. Mounts move to temporary folders, ports to loopback, and the engine is the tests'.
func (r release) start(t *testing.T, component, redisAddr string, overrides ...string) testenv.Client {
	pod, address := r.pod(component).Spec, testenv.FreeAddr(t)
	container := pod.Containers[0]
	moves := []string{"=:8080", "=" + address, "sandq-redis:6379", redisAddr, "6379", strings.TrimPrefix(redisAddr, "127.0.0.1:")}
	folders := map[string]string{}
	for _, mount := range container.VolumeMounts {
		folders[mount.Name] = t.TempDir()
		moves = append(moves, mount.MountPath, folders[mount.Name])
	}
	for _, volume := range pod.Volumes {
		for name, text := range r.files(volume) {
			require.NoError(t, os.WriteFile(filepath.Join(folders[volume.Name], name), []byte(text), 0o600))
		}
	}
	var settings []string
	for _, variable := range container.Env {
		value := strings.NewReplacer(moves...).Replace(variable.Value)
		if from := variable.ValueFrom; from != nil {
			value = r.secret(from.SecretKeyRef.Name, from.SecretKeyRef.Key)
			require.NotEmpty(t, value, "no secret has %s", variable.Name)
		}
		moves = append(moves, "$("+variable.Name+")", value)
		if !strings.HasPrefix(variable.Name, "DOCKER_") && !strings.HasPrefix(variable.Name, "SANDQ_ENGINE") {
			settings = append(settings, variable.Name+"="+value)
		}
	}
	program, args := container.Command[0], container.Command[1:]
	if program == "sh" { // start-engine.sh needs a pod, so make test-cluster runs it
		program, args = args[len(args)-1], nil
	}
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(moves...).Replace(arg))
	}
	if component == "redis" {
		args = append(args, "--bind", "127.0.0.1")
	} else {
		program = testenv.Binary(t, program)
	}
	testenv.Start(t, append(settings, overrides...), program, args...)
	return testenv.Client{URL: "http://" + address}
}

func TestTheCommandsAcceptEachVariantsArgumentsAndFiles(t *testing.T) {
	redis := testenv.StartRedis(t)
	eachVariant(t, func(t *testing.T, name string) {
		r := variant(t, name)
		// With no Redis, a worker reads its settings and then waits, before it would pull anything.
		worker, probes := r.start(t, "worker", redis.Addr, "SANDQ_REDIS="+testenv.FreeAddr(t)), r.pod("worker").Spec.Containers[0]
		worker.Await(t, probes.StartupProbe.HTTPGet.Path, http.StatusOK)
		worker.Await(t, probes.LivenessProbe.HTTPGet.Path, http.StatusOK)
		worker.Await(t, probes.ReadinessProbe.HTTPGet.Path, http.StatusServiceUnavailable)
		if r.pod("serve") != nil {
			server := r.start(t, "serve", redis.Addr, "SANDQ_REDIS="+redis.URL)
			server.Token = cmp.Or(r.secret("sandq", "token"), r.secret("own", "token"))
			server.Await(t, "/dashboard/api/workers", http.StatusOK)
		}
	})
}

func TestTheDefaultPodsRunAJobTogether(t *testing.T) {
	r := render(t, "sandq", "--set", "worker.concurrency=1,instance="+testenv.Instance(t)+",sandboxes.default.image="+testenv.Image(t, "python"))
	redisAddr := testenv.FreeAddr(t)
	r.start(t, "redis", redisAddr)
	worker, server := r.start(t, "worker", redisAddr), r.start(t, "serve", redisAddr)
	worker.Await(t, "/readyz", http.StatusOK)
	server.Await(t, "/readyz", http.StatusOK)
	server.Token = r.secret("sandq", "token")
	assert.Equal(t, "42\n", server.Run(t, jobs.Job{Code: "print(6 * 7)"}).Stdout)
	assert.Contains(t, worker.Await(t, "/metrics", http.StatusOK), "\nsandq_fleet_demand_slots ")
}
