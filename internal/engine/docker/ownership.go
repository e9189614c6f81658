package docker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"

	"github.com/sandq/sandq/internal/text"
)

// Labels on every container and network.
const (
	labelManaged    = "sandq.managed"
	labelInstance   = "sandq.instance"
	labelDeployment = "sandq.deployment"
	labelWorker     = "sandq.worker"
	labelProcess    = "sandq.process"
	labelRole       = "sandq.role"
	labelSandbox    = "sandq.sandbox"
	labelTopology   = "sandq.topology"
	// labelHandover holds a sandbox container's handover, and is empty on any other.
	labelHandover = "sandq.handover"
	// labelOldHandover is where an earlier release put it, on leased containers only.
	labelOldHandover = "sandq.lasting"
)

// Values of labelRole.
const (
	roleSandbox  = "sandbox"
	roleCompiler = "compiler"
	roleService  = "service"
	roleNetwork  = "network"
	// roleStream brings a supervisor a new stream.
	roleStream = "stream"
	// roleFiles saves, stores or sends a layer.
	roleFiles = "files"
	// roleStaging is never started: files are only copied into it.
	roleStaging = "staging"
)

// strayAge is the age at which a topology with no running sandbox container counts as abandoned. No
// start takes that long.
const strayAge = 10 * time.Minute

func (t *topology) labels(role string) map[string]string {
	return map[string]string{
		labelManaged: "true", labelInstance: t.host.Instance, labelDeployment: t.host.Deployment,
		labelWorker: t.host.Worker, labelProcess: t.machine + ":" + strconv.Itoa(os.Getpid()),
		labelRole: role, labelSandbox: t.spec.Name, labelTopology: t.id, labelEngine: t.identity,
		labelHandover: "", labelOldHandover: "", // or they might be inherited from the image
	}
}

// machineID identifies the host and PID namespace, so that a process can tell whether it may check
// another's pid. It is empty if that cannot be determined.
func machineID(engineAddress string) string {
	hostname, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	if namespace == "" && !strings.HasPrefix(engineAddress, "unix://") {
		return "" // two laptops may share both a name and a remote engine
	}
	return text.Digest(hostname, string(boot), namespace)[:16]
}

// owns reports whether an object belongs to this instance of this deployment.
func (s *Sandbox) owns(labels map[string]string) bool {
	return labels[labelManaged] == "true" && labels[labelInstance] == s.host.Instance &&
		labels[labelDeployment] == s.host.Deployment
}

// Reap removes what dead workers left; sandbox.Sandbox.Reap has the rules.
//
// A worker that only seems dead may lease a container after it was listed, which renames it. So running
// containers go by name, and what belongs to them goes in a second pass, once they are seen to be gone.
func (s *Sandbox) Reap(ctx context.Context, alive func(worker string) bool) (int, error) {
	first, again, err := s.reapOnce(ctx, alive)
	if err != nil || !again {
		return first, err
	}
	second, _, err := s.reapOnce(ctx, alive)
	return first + second, err
}

func (s *Sandbox) reapOnce(ctx context.Context, alive func(worker string) bool) (removed int, again bool, _ error) {
	ours := filters.NewArgs(filters.Arg("label", labelInstance+"="+s.host.Instance))
	now, err := s.engine.Now(ctx)
	if err != nil {
		return 0, false, err
	}
	containers, err := s.engine.ContainerList(ctx, container.ListOptions{All: true, Filters: ours})
	if err != nil {
		return 0, false, s.engine.Failed("listing containers", err)
	}
	networks, err := s.engine.NetworkList(ctx, network.ListOptions{Filters: ours})
	if err != nil {
		return 0, false, s.engine.Failed("listing networks", err)
	}
	deadContainers, deadNetworks := s.abandoned(containers, networks, now, alive)
	var running []string
	for i := range containers {
		if c := &containers[i]; anchors(c) && slices.Contains(deadContainers, c.ID) {
			running = append(running, listedName(c))
		}
	}
	if len(running) > 0 {
		return len(running), true, s.engine.RemoveAll(ctx, running, nil)
	}
	return len(deadContainers) + len(deadNetworks), false, s.engine.RemoveAll(ctx, deadContainers, deadNetworks)
}

// anchors reports whether a container is the running one of its topology in which steps run, or a tool.
func anchors(c *container.Summary) bool {
	role := c.Labels[labelRole]
	return (role == roleSandbox || role == roleCompiler || role == roleFiles) &&
		(c.State == "running" || c.State == "paused")
}

func listedName(c *container.Summary) string { return strings.TrimPrefix(cmp.Or(c.Names...), "/") }

func (s *Sandbox) abandoned(
	containers []container.Summary, networks []network.Summary, now time.Time, alive func(string) bool,
) (containerIDs, networkIDs []string) {
	anchored, spared := map[string]bool{}, map[string]bool{}
	for _, c := range containers {
		if anchors(&c) {
			anchored[c.Labels[labelTopology]] = true
			// Another worker may have resumed it, and otherwise it ends by itself with its lease.
			spared[c.Labels[labelTopology]] = resumable(listedName(&c), c.Labels)
		}
	}
	living := map[string]bool{s.host.Worker: true}
	dead := func(labels map[string]string, created time.Time) bool {
		if !s.owns(labels) || spared[labels[labelTopology]] {
			return false
		}
		worker := labels[labelWorker]
		if _, asked := living[worker]; !asked {
			living[worker] = alive(worker)
		}
		return !living[worker] || s.processEnded(labels[labelProcess]) ||
			(!anchored[labels[labelTopology]] && now.Sub(created) > strayAge)
	}
	for _, c := range containers {
		if dead(c.Labels, time.Unix(c.Created, 0)) {
			containerIDs = append(containerIDs, c.ID)
		}
	}
	for _, n := range networks {
		if dead(n.Labels, n.Created) {
			networkIDs = append(networkIDs, n.ID)
		}
	}
	return containerIDs, networkIDs
}

func (s *Sandbox) processEnded(label string) bool {
	machine, number, _ := strings.Cut(label, ":")
	pid, err := strconv.Atoi(number)
	return err == nil && pid > 0 && machine != "" && machine == s.machine &&
		errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}
