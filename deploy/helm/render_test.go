// Package helm tests the chart without a cluster. It is a module of its own, so
// that the product does not depend on Kubernetes.
package helm

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apps "k8s.io/api/apps/v1"
	autoscaling "k8s.io/api/autoscaling/v2"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	policy "k8s.io/api/policy/v1"
	rbac "k8s.io/api/rbac/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/sandq/sandq/internal/testenv"
)

// The two custom resources, as far as the chart uses them.
type (
	serviceMonitor struct {
		meta.TypeMeta   `json:",inline"`
		meta.ObjectMeta `json:"metadata"`
		Spec            struct {
			Selector  meta.LabelSelector `json:"selector"`
			Endpoints []struct {
				Port     string `json:"port"`
				Interval string `json:"interval"`
			} `json:"endpoints"`
		} `json:"spec"`
	}
	scaledObject struct {
		meta.TypeMeta   `json:",inline"`
		meta.ObjectMeta `json:"metadata"`
		Spec            struct {
			Target   autoscaling.CrossVersionObjectReference `json:"scaleTargetRef"`
			Min      int                                     `json:"minReplicaCount"`
			Max      int                                     `json:"maxReplicaCount"`
			Advanced struct {
				Config struct {
					Behavior autoscaling.HorizontalPodAutoscalerBehavior `json:"behavior"`
				} `json:"horizontalPodAutoscalerConfig"`
			} `json:"advanced"`
			Triggers []struct {
				Type       string            `json:"type"`
				MetricType string            `json:"metricType"`
				Metadata   map[string]string `json:"metadata"`
			} `json:"triggers"`
		} `json:"spec"`
	}
)

func emptyObject(kind meta.TypeMeta) meta.Object {
	return map[string]meta.Object{
		"v1 ConfigMap": &core.ConfigMap{}, "v1 Secret": &core.Secret{}, "v1 Service": &core.Service{},
		"v1 ServiceAccount": &core.ServiceAccount{}, "v1 PersistentVolumeClaim": &core.PersistentVolumeClaim{},
		"rbac.authorization.k8s.io/v1 Role": &rbac.Role{}, "rbac.authorization.k8s.io/v1 RoleBinding": &rbac.RoleBinding{},
		"apps/v1 Deployment": &apps.Deployment{}, "apps/v1 StatefulSet": &apps.StatefulSet{},
		"policy/v1 PodDisruptionBudget":           &policy.PodDisruptionBudget{},
		"networking.k8s.io/v1 NetworkPolicy":      &networking.NetworkPolicy{},
		"autoscaling/v2 HorizontalPodAutoscaler":  &autoscaling.HorizontalPodAutoscaler{},
		"monitoring.coreos.com/v1 ServiceMonitor": &serviceMonitor{},
		"keda.sh/v1alpha1 ScaledObject":           &scaledObject{},
	}[kind.APIVersion+" "+kind.Kind]
}

func helm(t *testing.T, args ...string) (string, error) {
	program := testenv.Output(t, filepath.Join(testenv.Root(), "scripts", "tool.sh"), "helm")
	output, err := exec.Command(program, slices.Insert(args, 1, "--kube-version", "1.29.0", "--namespace", "jobs")...).CombinedOutput()
	return string(output), err
}

type release []meta.Object

// render refuses unknown and repeated fields, as an API server does.
func render(t *testing.T, name string, args ...string) (objects release) {
	t.Helper()
	output, err := helm(t, append([]string{"template", name, "sandq"}, args...)...)
	require.NoError(t, err, output)
	for _, document := range regexp.MustCompile(`(?m)^---$`).Split(output, -1)[1:] {
		text, err := yaml.YAMLToJSONStrict([]byte(document))
		require.NoError(t, err, document)
		var kind meta.TypeMeta
		require.NoError(t, yaml.Unmarshal(text, &kind))
		object := emptyObject(kind)
		require.NotNil(t, object, document)
		faults, err := json.UnmarshalStrict(text, object)
		require.NoError(t, err, document)
		require.Empty(t, faults, document)
		objects = append(objects, object)
	}
	return objects
}

func variant(t *testing.T, name string) release {
	return render(t, "sandq", "--values", "testdata/"+name+".yaml")
}

func eachVariant(t *testing.T, test func(t *testing.T, name string)) {
	files, err := filepath.Glob("testdata/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// find returns nil if the release has no such object.
func find[T any](r release, name string) *T {
	for _, object := range r {
		if found, ok := any(object).(*T); ok && object.GetName() == name {
			return found
		}
	}
	return nil
}

func (r release) pod(component string) *core.PodTemplateSpec {
	if set := find[apps.StatefulSet](r, "sandq-"+component); set != nil {
		return &set.Spec.Template
	}
	if deployment := find[apps.Deployment](r, "sandq-"+component); deployment != nil {
		return &deployment.Spec.Template
	}
	return nil
}
