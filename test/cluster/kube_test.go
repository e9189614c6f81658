//go:build cluster

package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	nodeIP      = "10.244.0.1"
	registry    = nodeIP + ":5000"
	certificate = "/run/cluster/cert"
	privateKey  = "/run/cluster/key"
	// patience allows for a loaded host, on which a pod can take minutes to start.
	patience = 8 * time.Minute
)

func eventually(t *testing.T, what string, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, time.Second, what)
}

func try(input string, argv ...string) (output string, _ error) {
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdin = strings.NewReader(input)
	said, err := command.CombinedOutput()
	return string(said), err
}

func run(t *testing.T, argv ...string) string {
	t.Helper()
	output, err := try("", argv...)
	require.NoError(t, err, "%v: %s", argv, output)
	return output
}

// apply takes objects in YAML, and removes them when the test ends.
func apply(t *testing.T, format string, args ...any) {
	t.Helper()
	objects := "---\n" + fmt.Sprintf(format, args...)
	output, err := try(objects, "kubectl", "apply", "-f", "-")
	require.NoError(t, err, output)
	t.Cleanup(func() { _, _ = try(objects, "kubectl", "delete", "--wait=false", "-f", "-") })
}

// admin reads from the API server, which costs far less than a kubectl for each look.
var admin = sync.OnceValues(func() (*http.Client, error) {
	pair, err := tls.LoadX509KeyPair(certificate, privateKey)
	if err != nil {
		return nil, fmt.Errorf("these tests run on the node of cluster.sh: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(pair.Leaf)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config}, Timeout: time.Minute}, nil
})

func read[T any](t require.TestingT, path string) (object T) {
	client, err := admin()
	require.NoError(t, err)
	response, err := client.Get("https://" + nodeIP + ":6443" + path)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode, path)
	require.NoError(t, json.NewDecoder(response.Body).Decode(&object))
	return object
}

// pod has the fields that the tests read.
type pod struct {
	Metadata struct {
		Name, UID, DeletionTimestamp string
		CreationTimestamp            time.Time
		Annotations                  map[string]string
	}
	Status struct {
		Phase, PodIP      string
		Conditions        []struct{ Type, Status, Reason string }
		ContainerStatuses []struct{ RestartCount int }
	}
}

// condition is the status of one, followed by any reason.
func (p *pod) condition(name string) string {
	for _, condition := range p.Status.Conditions {
		if condition.Type == name {
			return strings.TrimSpace(condition.Status + " " + condition.Reason)
		}
	}
	return ""
}

func names(pods []pod) (all []string) {
	for i := range pods {
		all = append(all, pods[i].Metadata.Name)
	}
	return all
}

// downloads counts the layers that pods have had from the node's registry.
func downloads(t *testing.T, pods []pod) (count int) {
	log, err := os.ReadFile("/var/log/docker-registry.log")
	require.NoError(t, err)
	for line := range strings.Lines(string(log)) {
		asked := slices.ContainsFunc(pods, func(p pod) bool { return strings.HasPrefix(line, p.Status.PodIP+" ") })
		if asked && strings.Contains(line, `"GET /v2/`) && strings.Contains(line, "/blobs/") {
			count++
		}
	}
	return count
}
