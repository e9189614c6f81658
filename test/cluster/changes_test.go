//go:build cluster

package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

const workerPods = "app.kubernetes.io/component=worker"

// scenario is one release, which each step leaves as the next expects it.
type scenario struct {
	*release
	held *holdings
}

func newScenario(t *testing.T, values string) *scenario {
	r := install(t, values)
	require.NotZero(t, downloads(t, r.pods(t, "worker")), "the first pods have nothing on the node")
	return &scenario{r, hold(t, r.caller)}
}

func (s *scenario) step(t *testing.T, name string, change func(t *testing.T)) {
	passed := t.Run(name, func(t *testing.T) { s.held.underLoad(t, func() { change(t) }) })
	require.True(t, passed)
}

func TestWorkersOnOCILoseNothingWhateverChanges(t *testing.T) {
	s := newScenario(t, "")
	s.step(t, "an upgrade", s.replaceAll("logFormat: text"))
	s.step(t, "a drain of the node", s.drainWorkers)
	s.step(t, "a scale-down", s.scaleDown)
	s.step(t, "an upgrade of the only worker", s.replaceAll(`{worker: {rollout: {maxSurge: 0}},
		oci: {resources: {requests: {memory: 513Mi}}}}`))
	s.step(t, "an upgrade with no room for a second worker", s.upgradeWithNoRoom("oci: {resources: %s}"))
	t.Run("a drain of every pod at once", s.drainEverything)
}

func TestWorkersWithADockerSidecarLoseNothingWhateverChanges(t *testing.T) {
	s := newScenario(t, "{engine: docker, worker: {replicas: 1}, serve: {replicas: 1}}")
	s.step(t, "an upgrade of the only worker", s.replaceAll("logFormat: text"))
	s.step(t, "an upgrade with no room for a second worker", s.upgradeWithNoRoom("docker: {sidecar: {resources: %s}}"))
	s.step(t, "a change of engine", s.replaceAll("{engine: oci, worker: {successorSeconds: 180}}"))
}

func (s *scenario) replaceAll(values string) func(*testing.T) {
	return func(t *testing.T) {
		before := names(s.pods(t, "worker"))
		s.upgrade(t, values)
		s.settle(t)
		for _, name := range names(s.pods(t, "worker")) {
			assert.NotContains(t, before, name)
		}
	}
}

// drainWorkers uncordons the node in place of having a second one.
func (s *scenario) drainWorkers(t *testing.T) {
	before := names(s.pods(t, "worker"))
	drained := make(chan error, 1)
	go func() {
		output, err := try("", "kubectl", "drain", "node", "--pod-selector", workerPods, "--delete-emptydir-data")
		if err != nil {
			err = fmt.Errorf("%w: %s", err, output)
		}
		drained <- err
	}()
	eventually(t, "one worker has gone, and the disruption budget keeps the other", func(c *assert.CollectT) {
		pods := s.pods(c, "worker")
		require.Len(c, pods, 2)
		assert.Equal(c, "True", pods[0].condition("Ready"))
		assert.Empty(c, pods[0].Metadata.DeletionTimestamp)
		assert.Equal(c, "False Unschedulable", pods[1].condition("PodScheduled"))
	})
	s.kubectl(t, "uncordon", "node")
	require.NoError(t, <-drained)
	s.settle(t)
	for _, name := range names(s.pods(t, "worker")) {
		assert.NotContains(t, before, name)
	}
	assert.Zero(t, downloads(t, s.pods(t, "worker")), "the new pods found their images on the node")
}

// scaleDown gives the most sessions to the newer worker, which Kubernetes would remove if it knew no better.
func (s *scenario) scaleDown(t *testing.T) {
	pods := names(s.pods(t, "worker"))
	older, newer := pods[0], pods[1]
	ask[any](t, s.caller, http.MethodPost, "/v1/workers/"+older+"/cordon", nil)
	var extra []session
	for i := 0; s.sessionsOn(t, newer) <= s.sessionsOn(t, older); i++ {
		extra = append(extra, session{[]string{"default", "machine"}[i%2], fmt.Sprint("extra-", i)})
		s.create(t, extra[i], "")
	}
	ask[any](t, s.caller, http.MethodPost, "/v1/workers/"+older+"/uncordon", nil)
	eventually(t, "the pods are ranked", func(c *assert.CollectT) {
		for _, p := range s.pods(c, "worker") {
			sessions := s.sessionsOn(c, p.Metadata.Name)
			assert.Contains(c, []string{fmt.Sprint(2 * sessions), fmt.Sprint(2*sessions + 1)},
				p.Metadata.Annotations["controller.kubernetes.io/pod-deletion-cost"])
			assert.Equal(c, "True", p.condition("Ready"))
		}
	})
	s.upgrade(t, "worker: {replicas: 1}")
	s.settle(t)
	assert.Equal(t, []string{newer}, names(s.pods(t, "worker")))
	for _, each := range extra {
		s.close(t, each)
	}
}

func (r *release) sessionsOn(t require.TestingT, host string) int {
	workers := r.workers(t)
	found := slices.IndexFunc(workers, func(w fleet.Worker) bool { return w.Host == host })
	require.NotEqual(t, -1, found, host)
	return workers[found].Scopes
}

// upgradeWithNoRoom first has the worker ask for over half of the node's memory. The next pod can then start only once
// this one has gone, and must find the sessions in its folder.
func (s *scenario) upgradeWithNoRoom(resources string) func(*testing.T) {
	return func(t *testing.T) {
		node := read[struct {
			Status struct{ Allocatable struct{ Memory string } }
		}](t, "/api/v1/nodes/node")
		var kibibytes int
		_, err := fmt.Sscanf(node.Status.Allocatable.Memory, "%dKi", &kibibytes)
		require.NoError(t, err)
		large := fmt.Sprintf(resources, fmt.Sprintf("{requests: {memory: %dKi}}", kibibytes/2+1))
		s.replaceAll("{worker: {successorSeconds: 20, rollout: {maxSurge: 25%}}, " + large + "}")(t)

		s.upgrade(t, "worker: {drainSeconds: 100}")
		eventually(t, "the new pod waits for room", func(c *assert.CollectT) {
			pods := s.pods(c, "worker")
			require.Len(c, pods, 2)
			assert.Equal(c, "False Unschedulable", pods[1].condition("PodScheduled"))
		})
		s.settle(t)
		assert.Zero(t, downloads(t, s.pods(t, "worker")), "the new pod found its images on the node")
	}
}

// drainEverything stops Redis along with the worker, which can then tell nobody what it has saved.
func (s *scenario) drainEverything(t *testing.T) {
	ask[any](t, s.caller, http.MethodPost, "/v1/workers/"+s.workers(t)[0].ID+"/cordon", nil)
	ask[any](t, s.caller, http.MethodPost, "/v1/jobs", jobs.Job{ID: "queued", Code: "print(42)"})
	run(t, "kubectl", "drain", "node", "--disable-eviction", "--delete-emptydir-data")
	s.kubectl(t, "uncordon", "node")
	s.settle(t)
	s.held.underLoad(t, func() {})
	queued := ask[struct{ Result jobs.Result }](t, s.caller, http.MethodGet, "/v1/jobs/queued?wait=true", nil)
	assert.Equal(t, "42\n", queued.Result.Stdout)
}
