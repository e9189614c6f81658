//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

// serveDemand does what Prometheus and its adapter would: it gives Kubernetes' autoscaler the
// highest sandq_fleet_demand_slots that the workers report.
func (r *release) serveDemand(t *testing.T) {
	const group, metric = "external.metrics.k8s.io/v1beta1", "sandq_fleet_demand_slots"
	answer := func(w http.ResponseWriter, object map[string]any) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /apis/"+group, func(w http.ResponseWriter, _ *http.Request) {
		answer(w, map[string]any{
			"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group,
			"resources": []any{map[string]any{
				"name": metric, "namespaced": true, "kind": "ExternalMetricValueList", "verbs": []string{"get"},
			}},
		})
	})
	mux.HandleFunc("GET /apis/"+group+"/namespaces/"+r.namespace+"/"+metric, func(w http.ResponseWriter, req *http.Request) {
		service := strings.TrimPrefix(req.URL.Query().Get("labelSelector"), "job=")
		demand, found := r.scrape(service, metric)
		if !found {
			http.Error(w, "no worker reports it", http.StatusServiceUnavailable)
			return
		}
		answer(w, map[string]any{"kind": "ExternalMetricValueList", "apiVersion": group, "items": []any{
			map[string]any{"metricName": metric, "timestamp": time.Now(), "value": fmt.Sprintf("%.0fm", 1000*demand)},
		}})
	})
	listener, err := net.Listen("tcp", nodeIP+":6444")
	require.NoError(t, err)
	server := &http.Server{Handler: mux}
	go func() { _ = server.ServeTLS(listener, certificate, privateKey) }()
	t.Cleanup(func() { _ = server.Close() })
	apply(t, `{apiVersion: v1, kind: Service, metadata: {name: demand, namespace: default},
 spec: {type: ExternalName, externalName: node}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.external.metrics.k8s.io},
 spec: {group: external.metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
  insecureSkipTLSVerify: true, service: {name: demand, namespace: default, port: 6444}}}`)
}

// scrape finds the pods of a Service by the cluster's DNS.
func (r *release) scrape(service, metric string) (highest float64, found bool) {
	addresses, _ := net.LookupHost(service + "." + r.namespace + ".svc.cluster.local")
	for _, address := range addresses {
		_, text := caller{url: "http://" + address + ":8080"}.callWithin(3*time.Second, http.MethodGet, "/metrics", nil)
		_, rest, _ := strings.Cut(text, "\n"+metric+" ")
		var value float64
		if _, err := fmt.Sscan(rest, &value); err == nil {
			highest, found = max(highest, value), true
		}
	}
	return highest, found
}

func (r *release) awaitWorkers(t *testing.T, count int) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " workers"), func(c *assert.CollectT) {
		pods := r.pods(c, "worker")
		require.Len(c, pods, count)
		for i := range pods {
			assert.Equal(c, "True", pods[i].condition("Ready"))
			assert.Empty(c, pods[i].Metadata.DeletionTimestamp)
		}
	})
}

// A worker has eight slots and room for four sessions of the default sandbox, and the autoscaler aims at 80% of either.
func TestTheAutoscalerFollowsJobsAndSessions(t *testing.T) {
	s := newScenario(t, `{worker: {concurrency: 8}, serve: {replicas: 1}, sandboxes: {machine: {max_scopes: 8}},
		autoscaling: {mode: hpa, maxReplicas: 3, scaleDownSeconds: 0}}`)
	s.serveDemand(t)
	s.awaitWorkers(t, 1)

	idle := []session{{"default", "1"}, {"default", "2"}, {"default", "3"}}
	for _, each := range idle {
		s.create(t, each, "")
	}
	s.awaitWorkers(t, 2) // with no job at all
	for _, each := range idle {
		s.close(t, each)
	}

	s.step(t, "a backlog adds a worker, and its end removes two", func(t *testing.T) {
		backlog := make([]jobs.Job, 200)
		for i := range backlog {
			backlog[i] = shell("default", fmt.Sprint("sleep 20; echo ", i))
		}
		ask[any](t, s.caller, http.MethodPost, "/v1/batches?id=backlog", backlog)
		s.awaitWorkers(t, 3)
		eventually(t, "each worker has a part of the backlog", func(c *assert.CollectT) {
			for _, worker := range s.workers(c) {
				assert.Greater(c, worker.Busy, 3)
			}
		})
		ask[any](t, s.caller, http.MethodPost, "/v1/batches/backlog/cancel", nil)
		s.awaitWorkers(t, 1)
	})
}
