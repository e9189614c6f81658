//go:build cluster

package cluster

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// With no hostPath the storage is a volume whose limit the kubelet enforces, by eviction.
func TestAWorkerFreesImagesBeforeTheKubeletWouldEvictIt(t *testing.T) {
	const images, limit = 8, 100 << 20
	folder := t.TempDir()
	run(t, "./import-image.sh", registry+"/busybox:1", "{}", "/run/cluster/busybox.tar")
	for i := range images {
		run(t, "sh", "-ec", `cd "$0"; head -c 20M /dev/urandom > data; tar -cf layer.tar data`, folder)
		run(t, "./import-image.sh", fmt.Sprint(registry, "/task:", i), "{}", "/run/cluster/busybox.tar", folder+"/layer.tar")
	}
	for _, engine := range []string{"oci", "docker"} {
		t.Run(engine, func(t *testing.T) {
			r := install(t, `
engine: `+engine+`
worker: {replicas: 1, hostPath: ""}
serve: {replicas: 1}
oci: {storage: 100Mi}
docker: {sidecar: {storage: 100Mi}}
sandboxes:
  default: {image: &own "`+registry+`/busybox:1", allowed_images: ["`+registry+`/task:*"]}
  machine: {image: *own}
`)
			worker := r.pods(t, "worker")
			for i := range images {
				job := shell("default", "wc -c < /data")
				job.Image = fmt.Sprint(registry, "/task:", i)
				assert.Equal(t, "20971520\n", r.output(t, job))
			}
			ended := time.Now()
			eventually(t, "the kubelet has measured the volume since", func(c *assert.CollectT) {
				measured := r.folderVolume(c)
				require.True(c, measured.Time.After(ended))
				assert.Greater(c, measured.UsedBytes, 20<<20)
				assert.Less(c, measured.UsedBytes, limit)
			})
			assert.Equal(t, names(worker), names(r.pods(t, "worker")))
		})
	}
}

type volumeUse struct {
	Name      string
	Time      time.Time
	UsedBytes int
}

func (r *release) folderVolume(t require.TestingT) volumeUse {
	type podUse struct {
		PodRef struct{ Namespace string }
		Volume []volumeUse
	}
	for _, p := range read[struct{ Pods []podUse }](t, "/api/v1/nodes/node/proxy/stats/summary").Pods {
		for _, volume := range p.Volume {
			if p.PodRef.Namespace == r.namespace && volume.Name == "folders" {
				return volume
			}
		}
	}
	return volumeUse{}
}

func TestAPodTakesTheFolderWithSessionsAndEmptiesAStaleOne(t *testing.T) {
	r := newRelease(t)
	folders := "/var/lib/sandq-pods/" + r.namespace + "/sandq/oci/"
	run(t, "sh", "-ec", `mkdir -p "$0"; cd "$0"
		for n in 1 2 3 4 5; do mkdir -p $n/engine; touch -d '30 days ago' $n/lock $n/engine/file; done
		touch -d '9 days ago' 1/left; touch -d '6 days ago' 2/left; touch -d '1 day ago' 3/left; touch 5/left
		mkdir -p 3/state/sandq/journal-0; touch 3/state/sandq/journal-0/session.json`, folders)
	r.upgrade(t, "{worker: {replicas: 1}, serve: {enabled: false}}")
	eventually(t, "the worker has its folder, and the stale one is empty", func(c *assert.CollectT) {
		assert.DirExists(c, folders+"3/engine/containers")
		assert.NoFileExists(c, folders+"1/left")
	})
	assert.NoDirExists(t, folders+"1/engine")
	assert.FileExists(t, folders+"2/engine/file")
	assert.FileExists(t, folders+"4/engine/file", "its pod was killed, and nothing says when")
}

func TestRedisStorageCanGrow(t *testing.T) {
	const onlyRedis = "{worker: {replicas: 0}, serve: {enabled: false}, ranker: {enabled: false}}"
	type claim struct {
		Spec struct {
			Resources struct{ Requests struct{ Storage string } }
		}
		Status struct{ Phase string }
	}
	asked := func(t *testing.T, r *release) (size string) {
		eventually(t, "the claim is bound", func(c *assert.CollectT) {
			found := read[claim](c, r.path("persistentvolumeclaims/data-sandq-redis-0"))
			assert.Equal(c, "Bound", found.Status.Phase)
			size = found.Spec.Resources.Requests.Storage
		})
		return size
	}

	t.Run("the chart's claim", func(t *testing.T) {
		r := newRelease(t)
		r.upgrade(t, onlyRedis)
		require.Equal(t, "1Gi", asked(t, r))
		r.upgrade(t, "redis: {storage: 2Gi}")
		assert.Equal(t, "2Gi", asked(t, r))
		run(t, "helm", "uninstall", "sandq", "-n", r.namespace)
		r.upgrade(t, "") // it has outlived the release
		assert.Equal(t, "2Gi", asked(t, r))
	})
	t.Run("a claim that the StatefulSet made", func(t *testing.T) {
		r := newRelease(t)
		apply(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-sandq-redis-0, namespace: %s},
 spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, r.namespace)
		assert.NotContains(t, r.upgrade(t, onlyRedis), "patch pvc")
		require.Equal(t, "1Gi", asked(t, r))
		advice := regexp.MustCompile(`kubectl .* patch pvc .*`).FindString(r.upgrade(t, "redis: {storage: 2Gi}"))
		run(t, "sh", "-c", advice)
		assert.Equal(t, "2Gi", asked(t, r))
	})
}
