package helm

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apps "k8s.io/api/apps/v1"
	autoscaling "k8s.io/api/autoscaling/v2"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestEachVariantLintsAndItsPartsReferToEachOther(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		output, err := helm(t, "lint", "--strict", "sandq", "--values", "testdata/"+name+".yaml")
		require.NoError(t, err, output)
		r := variant(t, name)
		for _, object := range r {
			pod := r.pod(strings.TrimPrefix(object.GetName(), "sandq-"))
			switch object := object.(type) {
			case *apps.Deployment:
				assert.Equal(t, pod.Labels, object.Spec.Selector.MatchLabels)
				checkVolumes(t, &pod.Spec)
			case *apps.StatefulSet:
				assert.Equal(t, pod.Labels, object.Spec.Selector.MatchLabels)
			case *core.Service:
				assert.Equal(t, pod.Labels, object.Spec.Selector)
				assert.Equal(t, pod.Spec.Containers[0].Ports[0].Name, object.Spec.Ports[0].TargetPort.StrVal)
			case *policy.PodDisruptionBudget:
				assert.Equal(t, pod.Labels, object.Spec.Selector.MatchLabels)
			case *networking.NetworkPolicy:
				assert.Equal(t, pod.Labels, object.Spec.PodSelector.MatchLabels)
				for _, rule := range object.Spec.Ingress {
					assert.NotEmpty(t, rule.From, "a rule with no peers admits everybody")
					assert.Equal(t, pod.Spec.Containers[0].Ports[0].ContainerPort, rule.Ports[0].Port.IntVal)
				}
			case *serviceMonitor:
				service := find[core.Service](r, object.Name)
				assert.Subset(t, service.Labels, object.Spec.Selector.MatchLabels)
				assert.Equal(t, service.Spec.Ports[0].Name, object.Spec.Endpoints[0].Port)
			}
		}
	})
}

func checkVolumes(t *testing.T, pod *core.PodSpec) {
	declared, mounted := map[string]bool{}, map[string]bool{}
	for _, volume := range pod.Volumes {
		declared[volume.Name] = true
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, mount := range container.VolumeMounts {
			mounted[mount.Name] = true
		}
	}
	assert.Equal(t, declared, mounted)
}

func TestTheSidecarOutlivesTheDrainAndOpensNoPort(t *testing.T) {
	pod := variant(t, "sidecar").pod("worker").Spec
	assert.Contains(t, pod.Containers[0].Args, "--drain-seconds=600")
	assert.Contains(t, pod.Containers[0].Args, "--move-seconds=300")
	assert.Contains(t, pod.Containers[0].Args, "--successor-seconds=180")
	assert.EqualValues(t, 1110, *pod.TerminationGracePeriodSeconds)
	assert.True(t, *pod.Containers[0].SecurityContext.RunAsNonRoot)
	engine := pod.InitContainers[0]
	assert.Equal(t, core.ContainerRestartPolicyAlways, *engine.RestartPolicy)
	assert.Equal(t, []string{"dockerd", "--host=unix:///run/engine/docker.sock", "--group=65532", "--mtu=1450"}, engine.Args)
	assert.Contains(t, pod.Containers[0].Env, core.EnvVar{Name: "DOCKER_HOST", Value: "unix:///run/engine/docker.sock"})
}

func TestOtherEnginesAndAnExternalRedisAddNothingOfTheirOwn(t *testing.T) {
	socket, remote := variant(t, "socket"), variant(t, "remote")
	for _, r := range []release{socket, remote} {
		assert.Empty(t, r.pod("worker").Spec.InitContainers)
		assert.Nil(t, r.pod("redis"))
	}
	assert.Nil(t, socket.pod("serve"))
	assert.Nil(t, find[policy.PodDisruptionBudget](socket, "sandq-worker"))
	assert.Nil(t, find[core.Secret](remote, "sandq"))
	assert.Contains(t, remote.pod("worker").Spec.Containers[0].Env, core.EnvVar{Name: "DOCKER_TLS_VERIFY", Value: "1"})
}

func TestAnAutoscalerOwnsTheReplicasAndAimsAtAShareOfTheSlots(t *testing.T) {
	keda, hpa := variant(t, "sidecar"), variant(t, "socket")
	assert.Nil(t, find[apps.Deployment](keda, "sandq-worker").Spec.Replicas)
	trigger := find[scaledObject](keda, "sandq-worker").Spec.Triggers[0].Metadata
	assert.Equal(t, `max(sandq_fleet_demand_slots{namespace="jobs", job="sandq-worker"})`, trigger["query"])
	assert.Equal(t, "2.4", trigger["threshold"])
	assert.Equal(t, "2", find[autoscaling.HorizontalPodAutoscaler](hpa, "sandq-worker").Spec.Metrics[0].External.Target.AverageValue.String())
}

func TestOnlyAChangeOfSettingsRestartsWorkers(t *testing.T) {
	annotations := func(args ...string) map[string]string { return render(t, "sandq", args...).pod("worker").Annotations }
	before := annotations()
	assert.Equal(t, before, annotations("--set", "serve.replicas=5"))
	assert.NotEqual(t, before, annotations("--set", "sandboxes.default.max_scopes=3"))
}

func TestAChangeOfTokensRestartsNoServer(t *testing.T) {
	server := func(token string) *core.PodTemplateSpec {
		return render(t, "sandq", "--set", "serve.tokens[0].tenant=acme,serve.tokens[0].token="+token).pod("serve")
	}
	assert.Equal(t, server("before"), server("after"))
}

func TestOCIIsOneContainerThatIsNotPrivileged(t *testing.T) {
	const annotation = "container.apparmor.security.beta.kubernetes.io/worker"
	pod := variant(t, "oci").pod("worker")
	require.Len(t, slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), 1)
	worker := pod.Spec.Containers[0]
	assert.Nil(t, worker.SecurityContext.Privileged)
	assert.False(t, *pod.Spec.AutomountServiceAccountToken)
	assert.Equal(t, "1536Mi", worker.Resources.Requests.StorageEphemeral().String())

	// Kubernetes 1.29 has only the annotation.
	assert.Equal(t, "unconfined", pod.Annotations[annotation])
	assert.Nil(t, worker.SecurityContext.AppArmorProfile)
	pod = render(t, "sandq", "--set", "engine=oci", "--kube-version", "1.30.0").pod("worker")
	assert.NotContains(t, pod.Annotations, annotation)
	assert.NotNil(t, pod.Spec.Containers[0].SecurityContext.AppArmorProfile)
}

func TestTheImagesLimitFollowsThePodsStorage(t *testing.T) {
	for values, want := range map[string][]string{
		"engine=docker":              {"--image-disk=19327352832"},
		"docker.sidecar.storage=10G": {"--image-disk=6000000000"},
		"engine=oci,oci.storage=1.5Ti,worker.imageDiskPercent=50": {"--image-disk=824633720832"},
		"worker.env[0].name=SANDQ_IMAGE_DISK":                     {},
		"docker.mode=socket":                                      {},
	} {
		args := render(t, "sandq", "--set", values).pod("worker").Spec.Containers[0].Args
		args = slices.DeleteFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "--image-disk") })
		assert.Equal(t, want, args, values)
	}
}

func TestTheLongestReleaseNameGivesValidNames(t *testing.T) {
	for _, object := range render(t, strings.Repeat("a", 53)) {
		if _, isClaim := object.(*core.PersistentVolumeClaim); isClaim { // its name is in no label, and may be longer
			continue
		}
		assert.Empty(t, validation.IsDNS1035Label(object.GetName()+"-0123456789"))
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"worker.replica=3":              "replica",
		"worker.concurrency=0":          "concurrency",
		"worker.memoryAllowance=lots":   "memoryAllowance",
		"docker.mode=podman":            "mode",
		"docker.mode=remote":            "docker.remote.host",
		"engine=oci,docker.mode=socket": "leave docker.mode out",
		"worker.rollout.maxSurge=0%,worker.rollout.maxUnavailable=0": "above 0",
		"worker.hostPath=images":                                     "hostPath",
		"redis.bundled=false":                                        "set redis.url or existingSecret",
		"redis.url=redis://redis.example.com":                        "set redis.bundled to false",
		"redis.password=a/b":                                         "password",
		"existingSecret=own,serve.token=secret":                      "leave those empty",
		"autoscaling.mode=keda":                                      "prometheusURL",
		"autoscaling.minReplicas=0":                                  "minReplicas",
		"autoscaling.minReplicas=11":                                 "above maxReplicas",
	} {
		output, err := helm(t, "template", "sandq", "--set", values)
		if assert.Error(t, err, values) {
			assert.Contains(t, output, want)
		}
	}
}

func TestEveryPodOfOursCanWriteToTmpAndOnlyRootKeepsCapabilities(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		r := variant(t, name)
		for _, component := range []string{"worker", "serve"} {
			if r.pod(component) == nil {
				continue
			}
			container := r.pod(component).Spec.Containers[0]
			assert.Contains(t, container.VolumeMounts, core.VolumeMount{Name: "tmp", MountPath: "/tmp"})
			var kept []core.Capability
			if *container.SecurityContext.RunAsUser == 0 {
				kept = []core.Capability{"CHOWN", "DAC_OVERRIDE"}
			}
			if name == "oci" && component == "worker" {
				continue // make test-cluster checks what it has
			}
			assert.Equal(t, kept, container.SecurityContext.Capabilities.Add)
		}
	})
}
