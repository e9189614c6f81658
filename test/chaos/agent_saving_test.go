package chaos

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"
)

// The agent's operations that pause its session, or take and use a snapshot of it.

type snapshot struct{ ID string }

func (a *agent) pause() error {
	memory := a.random.IntN(2) == 0
	a.paused, a.saved = true, a.saved || !memory
	status, err := a.call(http.MethodPost, a.path("/pause"), fmt.Sprintf(`{"memory": %t}`, memory), nil)
	switch {
	case status == http.StatusNotFound:
		return a.lose(err.Error())
	case err != nil && a.destroyed:
		return a.lose(err.Error())
	case err != nil:
		a.mayPause = true
	}
	return err
}

func (a *agent) stayPaused() error {
	time.Sleep(20 * time.Millisecond)
	return nil
}

func (a *agent) resume() error {
	body, expires := a.lifetime()
	status, err := a.call(http.MethodPost, a.path("/resume"), body, nil)
	if status == http.StatusNotFound {
		return a.lose(err.Error())
	}
	if err == nil {
		a.paused, a.expires = false, expires
	}
	return err
}

func (a *agent) resumeAndRun() error {
	if a.paused {
		if err := a.resume(); err != nil || a.container == "" {
			return err
		}
	}
	return a.runJob()
}

// takeSnapshot replaces the agent's last one.
func (a *agent) takeSnapshot() error {
	var taken snapshot
	status, err := a.call(http.MethodPost, a.path("/snapshots"), `{"lifetime_seconds": 7200}`, &taken)
	if status == http.StatusNotFound || (err != nil && a.destroyed) {
		return a.lose(err.Error())
	} else if err != nil {
		return err
	}
	former := a.snapshot
	a.snapshot, a.inSnapshot = taken.ID, maps.Clone(a.written)
	if former != "" {
		_, _ = a.call(http.MethodDelete, "/v1/snapshots/"+former, "", nil) // or else finish does
	}
	return nil
}

// fork starts a session from the snapshot, which must have all that had been written by then. Until a worker is
// back on an engine that has it, it is refused.
func (a *agent) fork() error {
	child := &agent{
		sandbox: a.sandbox, session: "fork", client: a.client, drains: a.drains, sequence: a.sequence,
		counts: map[string]int{}, written: maps.Clone(a.inSnapshot), gone: map[string]bool{},
	}
	err := insist(func() error {
		body := fmt.Sprintf(`{"snapshot": %q, "lifetime_seconds": 7200}`, a.snapshot)
		status, err := child.call(http.MethodPut, child.path(""), body, nil)
		if status == http.StatusUnprocessableEntity {
			return fmt.Errorf("%w: %w", errUnanswered, err)
		}
		return err
	})
	if err == nil {
		err = insist(child.runJob)
	}
	return errors.Join(err, child.close())
}

// finish shows that the last snapshot has lasted, and then leaves nothing.
func (a *agent) finish() error {
	if a.snapshot != "" {
		if err := a.fork(); err != nil {
			return err
		}
	}
	if err := a.close(); err != nil || a.sandbox != "machine" {
		return err
	}
	var listed struct{ Snapshots []snapshot }
	if _, err := a.call(http.MethodGet, "/v1/snapshots", "", &listed); err != nil {
		return err
	}
	for _, left := range listed.Snapshots {
		if _, err := a.call(http.MethodDelete, "/v1/snapshots/"+left.ID, "", nil); err != nil {
			return err
		}
	}
	return nil
}
