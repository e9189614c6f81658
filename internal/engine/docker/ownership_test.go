package docker

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

const victimVariable = "SANDQ_TEST_VICTIM_INSTANCE"

// leaveUnstarted creates a container as a process would that is killed before it starts it.
func leaveUnstarted(t *testing.T, s *Sandbox) string {
	image, err := s.images.Get(t.Context(), s.spec.Image)
	require.NoError(t, err)
	b := jobBlueprint(&s.spec, engine.Request{Budget: limits.DefaultBudget()}, image, engine.Nobody, &s.engine.System)
	b.runAttached([]string{supervisor.Program})
	id, err := s.newTopology().create(t.Context(), roleSandbox, roleSandbox, b)
	require.NoError(t, err)
	return id
}

func TestWhatAKilledProcessLeavesGoesByItselfOrWithTheNextRun(t *testing.T) {
	t.Parallel()
	spec := local(t, "python")
	spec.Services = []engine.Service{{Name: "db", Image: spec.Image, Command: []string{"sleep", "600"}}}
	if instance := os.Getenv(victimVariable); instance != "" {
		s := openAs(t, spec, engine.Host{Instance: instance})
		start(t, s, engine.Request{})
		leaveUnstarted(t, s)
		fmt.Println("ready")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}

	instance := testenv.Instance(t)
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimVariable+"="+instance)
	_, err := victim.StdinPipe()
	require.NoError(t, err)
	stdout, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	require.Equal(t, "ready\n", line)

	openAs(t, spec, engine.Host{Instance: instance})
	require.Len(t, testenv.Containers(t, instance), 3, "a living process keeps its own")
	require.NoError(t, victim.Process.Kill())
	_ = victim.Wait()
	assert.Eventually(t, func() bool { return len(testenv.Containers(t, instance)) == 2 }, time.Minute, 100*time.Millisecond)
	openAs(t, spec, engine.Host{Instance: instance})
	assert.Empty(t, testenv.Containers(t, instance))
}

func TestReapingTakesOnlyDeadWorkersOfItsOwnDeployment(t *testing.T) {
	t.Parallel()
	spec, instance := local(t, "python"), testenv.Instance(t)
	reaper := openAs(t, spec, engine.Host{Instance: instance, Deployment: "ours", Worker: "reaper"})
	leave := func(host engine.Host) string {
		id := leaveUnstarted(t, openAs(t, spec, host))
		t.Cleanup(func() { _ = exec.Command("docker", "rm", id).Run() })
		return id
	}
	leave(engine.Host{Instance: instance, Deployment: "ours", Worker: "dead"})
	spared := []string{
		leave(reaper.host),
		leave(engine.Host{Instance: instance, Deployment: "ours", Worker: "living"}),
		leave(engine.Host{Instance: instance, Deployment: "theirs", Worker: "dead"}),
		leave(engine.Host{Instance: instance, Worker: "dead"}),
	}
	other := testenv.Instance(t)
	foreign := leave(engine.Host{Instance: other, Deployment: "ours", Worker: "dead"})

	removed, err := reaper.Reap(t.Context(), func(worker string) bool { return worker == "living" })
	require.NoError(t, err)
	assert.Equal(t, 1, removed)
	assert.ElementsMatch(t, spared, testenv.Containers(t, instance))
	assert.ErrorIs(t, reaper.RemoveContainer(t.Context(), foreign), engine.ErrNoContainer)
	assert.Len(t, testenv.Containers(t, other), 1)
}

func TestOldObjectsWithoutTheirSandboxAreAbandonedWhoeverMadeThem(t *testing.T) {
	s, now := &Sandbox{host: engine.Host{Instance: "i"}}, time.Now()
	old := now.Add(-time.Hour)
	labels := func(id, role string) map[string]string { return (&topology{Sandbox: s, id: id}).labels(role) }
	containers, networks := s.abandoned([]container.Summary{
		{ID: "session", Labels: labels("a", roleSandbox), State: "running", Created: old.Unix()},
		{ID: "its service", Labels: labels("a", roleService), State: "running", Created: old.Unix()},
		{ID: "starting", Labels: labels("b", roleSandbox), State: "created", Created: now.Unix()},
		{ID: "never started", Labels: labels("c", roleSandbox), State: "created", Created: old.Unix()},
		{ID: "orphan", Labels: labels("d", roleService), State: "running", Created: old.Unix()},
	}, []network.Summary{
		{ID: "in use", Labels: labels("a", roleNetwork), Created: old},
		{ID: "orphan's", Labels: labels("d", roleNetwork), Created: old},
	}, now, func(string) bool { return true })
	assert.Equal(t, []string{"never started", "orphan"}, containers)
	assert.Equal(t, []string{"orphan's"}, networks)
}
