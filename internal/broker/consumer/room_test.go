package consumer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

func twoOrdinarySessions(d *sandbox.Definition) { d.Profile, d.Budget.Disk, d.MaxScopes = "", 0, 2 }

func of(tenant string, job jobs.Job) jobs.Job {
	job.Tenant = tenant
	return job
}

func TestWaitingForRoomTakesNoSlotAndRoomGoesToTheTenantWithTheFewest(t *testing.T) {
	r := newMachineRig(t)
	r.machineWorker(0, twoOrdinarySessions)
	lease := func(name string) jobs.Job { return of("a", leasing(inShell(name, "true"))) }
	closeJob := func(job jobs.Job) { require.NoError(t, r.producer.CloseScope(r.ctx, job.ScopeKey())) }
	ordinary := of("b", inShell("s", "echo b"))
	r.run(lease("1"))
	r.run(ordinary)
	second, third := r.submit(lease("2")), r.submit(lease("3"))
	r.eventually("they wait", func() bool { return r.awaitingRoom() == 2 })
	r.kept(ordinary, "b\n")

	closeJob(ordinary)
	kept, waiting := lease("2"), third
	select {
	case <-second.Done():
	case <-third.Done():
		kept, waiting = lease("3"), second
	}
	later := r.submit(ordinary)
	r.eventually("both tenants wait", func() bool { return r.awaitingRoom() == 2 })
	closeJob(lease("1"))
	assert.Equal(t, jobs.Succeeded, r.wait(later).Status)
	closeJob(kept)
	assert.Equal(t, jobs.Succeeded, r.wait(waiting).Status)
}

func TestAnAttendedJobWhoseCallerWasKilledIsCancelledBeforeItsSessionStarts(t *testing.T) {
	r, p := newRig(t), &fleettest.Pool{}
	network := r.proxy()
	caller, job := r.newProducer(r.open("redis://"+network.Addr)), inSession("s", "x")
	job.ID = "create"
	must(caller.Submit(r.ctx, job, producer.Options{Attended: true}))(t)
	alive := must(r.producer.Submit(r.ctx, inSession("other", "x"), producer.Options{Attended: true}))(t)
	network.Partition()
	r.worker(p, consumer.Config{Interval: quick})
	r.eventually("it ends", func() bool { return must(r.store.Job(r.ctx, fleet.JobRef("", job.ID)))(t).Status != "" })
	assert.Equal(t, jobs.Cancelled, must(r.store.Job(r.ctx, fleet.JobRef("", job.ID)))(t).Status)
	assert.Equal(t, jobs.Succeeded, r.wait(alive).Status)
	assert.Equal(t, []string{keyOf("other")}, p.Keys(true))
}

func TestADrainingWorkersJobsDoNotKeepANewWorkerIdle(t *testing.T) {
	r, s := newRig(t), newStage()
	old := r.worker(&fleettest.Pool{Slots: 2, During: s.play}, consumer.Config{DrainTime: never})
	for _, tenant := range []string{"a", "b"} {
		r.submit(jobs.Job{Code: "hold", Tenant: tenant})
		testenv.Receive(t, s.held)
	}
	old.drain()
	r.eventually("it offers no slots", func() bool { return must(r.producer.Slots(r.ctx, ""))(t) == 0 })
	a, b := r.submit(jobs.Job{Code: "x", Tenant: "a"}), r.submit(jobs.Job{Code: "x", Tenant: "b"})
	r.worker(&fleettest.Pool{Slots: 2}, consumer.Config{})
	assert.Equal(t, []jobs.Status{jobs.Succeeded, jobs.Succeeded}, []jobs.Status{r.wait(a).Status, r.wait(b).Status})
}

func TestASessionIsNotEvictedWhileItsNextJobWaits(t *testing.T) {
	notShort(t)
	r := newMachineRig(t)
	r.machineWorker(0, twoOrdinarySessions)
	r.run(inShell("waiting", "echo kept > /tmp/note"))
	r.run(inShell("idle", "true"))
	var blockers []*producer.Ticket
	for range must(r.producer.Slots(r.ctx, ""))(t) {
		blockers = append(blockers, r.submit(jobs.Job{Language: "sh", Code: "sleep 3", Priority: jobs.PriorityHigh}))
	}
	next, newcomer := inShell("waiting", "cat /tmp/note"), inShell("new", "true")
	next.Priority = jobs.PriorityLow
	crowding := []*producer.Ticket{r.submit(newcomer)}
	newcomer.Identity.Session = "newer"
	crowding = append(crowding, r.submit(newcomer))

	assert.Equal(t, "kept\n", r.run(next).Stdout)
	for _, ticket := range append(blockers, crowding...) {
		assert.Equal(t, jobs.Succeeded, r.wait(ticket).Status)
	}
}
