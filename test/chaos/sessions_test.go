package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/testenv"
)

// Each tenant has one agent in each sandbox.
const sessionSandboxes = `
x-small: &small {image: %[1]s, spares: 0, timeout_seconds: 60, budget: {memory_bytes: 64MiB}}
sandboxes:
  default: {<<: *small}
  second: {<<: *small}
  machine: {<<: *small, profile: machine, image: MACHINE}
`

const tokens = `
tokens:
  - {token: token-of-the-first-tenant-0123456789, tenant: first}
  - {token: token-of-the-other-tenant-0123456789, tenant: other}
`

func TestALeasedSessionKeepsEveryWriteWhileItsContainerLives(t *testing.T) {
	t.Parallel()
	d := deployOnTwoEngines(t, strings.Replace(sessionSandboxes, "MACHINE", testenv.TaskImage(t, ""), 1))
	agents, random := d.startAgents(), rand.New(rand.NewPCG(*seed, 0))
	faults := sessionFaults
	if *cycles > 1 && d.engines != nil {
		faults = slices.Concat(faults, moveFaults)
	}
	schedule := shuffled(faults, random)
	if testing.Short() {
		schedule = schedule[:(len(schedule)+1)/2]
	}
	share := (*operationCount-1)/(len(schedule)*len(agents)) + 1

	for _, fault := range schedule {
		t.Logf("%s, seed %d: %s", time.Now().Format(time.TimeOnly), *seed, fault.name)
		d.workThrough(fault, agents, share, random)
	}

	counts := map[string]int{}
	for _, a := range agents {
		require.NoError(t, a.finish(), a.name)
		counts["all"] += a.sequence
		for name, count := range a.counts {
			counts[name] += count
		}
	}
	t.Log(counts)
	assert.GreaterOrEqual(t, counts["all"]-counts["unanswered"], *operationCount/2, "operations that were answered")
	d.eventually("no closed session has a container", func(context.Context) bool { return len(d.owners()) == 0 })
}

// deployOnTwoEngines has two workers on one engine and, where oci can run, a third on another.
func deployOnTwoEngines(t *testing.T, sandboxes string) *deployment {
	if testenv.Engine() != "oci" {
		return deploy(t, 2, sandboxes)
	}
	folder := func() []string {
		return []string{"SANDQ_SHARED_IMAGES=" + os.Getenv("SANDQ_ENGINE_DIR"), "SANDQ_ENGINE_DIR=" + testenv.OtherEngine(t)}
	}
	first, second := folder(), []string{"SANDQ_ENGINE=docker"}
	if *secondEngine != "docker" {
		second = folder()
	}
	return deploy(t, 3, sandboxes, first, first, second)
}

func (d *deployment) startAgents() (agents []*agent) {
	address := testenv.FreeAddr(d.t)
	testenv.Start(d.t, d.settings(), testenv.Binary(d.t, "sandq"), "serve", "--listen", address, "--drain-seconds", "1",
		"--tokens-file", testenv.File(d.t, "tokens.yaml", tokens))
	testenv.Client{URL: "http://" + address}.Await(d.t, "/readyz", http.StatusOK)
	for _, tenant := range []string{"first", "other"} {
		client := testenv.Client{URL: "http://" + address, Token: "token-of-the-" + tenant + "-tenant-0123456789"}
		for _, sandbox := range []string{"default", "second", "machine"} {
			a := &agent{
				name: tenant + "'s " + sandbox, sandbox: sandbox, session: sandbox, client: client, drains: &d.drains,
				random: rand.New(rand.NewPCG(*seed, uint64(1+len(agents)))),
				counts: map[string]int{}, written: map[string]bool{}, gone: map[string]bool{},
			}
			agents = append(agents, a)
		}
	}
	return agents
}

// workThrough has each agent make its share of operations, and go on for as long as the fault lasts. Then each
// session must answer again, with all its files.
func (d *deployment) workThrough(fault fault, agents []*agent, share int, random *rand.Rand) {
	var over atomic.Bool
	var working errgroup.Group
	underWay := make(chan struct{}, len(agents))
	for _, a := range agents {
		working.Go(func() error { return a.work(share, underWay, &over) })
	}
	func() {
		defer over.Store(true) // also if the strike fails the test
		for range agents {
			<-underWay
		}
		fault.strike(d, random.IntN(len(d.workers)), random)
		d.settle()
	}()
	require.NoError(d.t, working.Wait(), fault.name)
}

func (a *agent) work(share int, underWay chan<- struct{}, over *atomic.Bool) (err error) {
	for done := 0; done <= share/4 && err == nil; done++ {
		err = a.step()
	}
	underWay <- struct{}{}
	for done := share/4 + 1; (done < share || !over.Load()) && err == nil; done++ {
		if done >= share {
			time.Sleep(300 * time.Millisecond)
		}
		err = a.step()
	}
	if err != nil || a.container == "" {
		return err
	}
	if err := insist(a.resumeAndRun); err != nil {
		return fmt.Errorf("%s, after the fault: %w", a.name, err)
	}
	return nil
}
