package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

// errUnanswered is for a request that a fault caught. It may or may not have been carried out.
var errUnanswered = errors.New("no answer")

// agent uses one leased session through the HTTP API, and keeps a model of what that must hold. Any error
// but errUnanswered means that sandq has broken a promise.
type agent struct {
	name, sandbox, session string
	drains                 *atomic.Int64
	client                 testenv.Client
	random                 *rand.Rand
	counts                 map[string]int
	// sequence numbers the operations. A write makes a file that is named after its number.
	sequence int

	// container is empty while the model has no session.
	container string
	// written has the acknowledged writes to this container, and gone those to its predecessors.
	written, gone map[string]bool
	// expires is the earliest end that the acknowledged lease allows.
	expires time.Time
	// destroyed is set once the test itself has removed the container: the one excuse for a loss.
	destroyed bool

	// paused is set while the session should be. mayPause is set once a pause has had no answer: it may yet happen.
	paused, mayPause bool
	// drainsSeen is the count from before the latest job that was answered, and saved is set by a pause without memory
	// since then: the two excuses for a new container. A job with no answer may have been the one to be told of that.
	drainsSeen       int64
	saved, mayBeTold bool
	// snapshot is the id of the agent's latest, and inSnapshot the writes that it must have.
	snapshot   string
	inSnapshot map[string]bool
}

// step makes one operation, chosen at random.
func (a *agent) step() error {
	a.sequence++
	name, operation := "job", a.runJob
	switch n := a.random.IntN(200); {
	case a.container == "":
		name, operation = "create", a.create
	case a.paused && n < 120:
		name, operation = "stay paused", a.stayPaused
	case a.paused:
		name, operation = "resume", a.resume
	case n >= 194:
		name, operation = "pause", a.pause
	case n >= 186 && a.sandbox == "machine" && (a.snapshot == "" || n%2 == 0):
		name, operation = "snapshot", a.takeSnapshot
	case n >= 186 && a.sandbox == "machine":
		name, operation = "fork", a.fork
	case n < 4:
		name, operation = "close", a.close
	case n < 5:
		name, operation = "destroy", a.destroy
	case n < 10:
		name, operation = "renew", a.renew
	case n < 40:
		name, operation = "extend", a.extend
	case n < 110:
		name, operation = "write", a.write
	}
	a.counts[name]++
	err := operation()
	if errors.Is(err, errUnanswered) {
		a.counts["unanswered"]++
		time.Sleep(100 * time.Millisecond)
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s, operation %d (%s), container %.12s: %w", a.name, a.sequence, name, a.container, err)
	}
	return nil
}

// insist repeats an operation until it is answered.
func insist(operation func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		err := operation()
		if !errors.Is(err, errUnanswered) {
			return err
		}
		if time.Now().After(deadline) {
			return errors.New("it never came back: " + err.Error())
		}
	}
}

// call sends a request, and decodes a successful answer into the value, if there is one.
func (a *agent) call(method, path, body string, into any) (status int, _ error) {
	status, answer := a.client.Call(method, path, body)
	switch {
	case status == 0 || status == http.StatusBadGateway || status == http.StatusServiceUnavailable ||
		status == http.StatusGatewayTimeout:
		return status, fmt.Errorf("%w: %d %s", errUnanswered, status, answer)
	case status == http.StatusConflict && a.mayPause:
		a.paused = true
		return status, fmt.Errorf("%w: %d %s", errUnanswered, status, answer)
	case status >= 300:
		return status, fmt.Errorf("%s %s: %d %s", method, path, status, answer)
	case into != nil:
		return status, json.Unmarshal([]byte(answer), into)
	}
	return status, nil
}

// path names the session's route. Both tenants use the same names.
func (a *agent) path(route string) string {
	return "/v1/sessions/agent/user/" + a.session + route + "?sandbox=" + a.sandbox
}

// lifetime grows with each operation, so that a lease that may have been extended is never shorter.
func (a *agent) lifetime() (body string, expires time.Time) {
	seconds := 7200 + a.sequence
	body = fmt.Sprintf(`{"lifetime_seconds": %d}`, seconds)
	return body, time.Now().Add(time.Duration(seconds)*time.Second - time.Millisecond)
}

func (a *agent) create() error {
	body, expires := a.lifetime()
	err := insist(func() error {
		_, err := a.call(http.MethodPut, a.path(""), body, nil)
		return err
	})
	if err != nil {
		return err
	}
	a.expires = expires
	return insist(a.runJob) // which tells the model its container
}

func (a *agent) renew() error {
	if a.destroyed { // this would start another
		return a.runJob()
	}
	body, expires := a.lifetime()
	status, err := a.call(http.MethodPut, a.path(""), body, nil)
	if err != nil {
		return err
	}
	if status != http.StatusOK {
		return a.lose("renewing it made a new session")
	}
	a.expires = expires
	return nil
}

func (a *agent) close() error {
	err := insist(func() error {
		_, err := a.call(http.MethodDelete, a.path(""), "", nil)
		return err
	})
	for name := range a.written {
		a.gone[name] = true
	}
	a.container, a.written, a.destroyed = "", map[string]bool{}, false
	a.paused, a.saved = false, false
	return err
}

func (a *agent) destroy() error {
	a.destroyed = true
	_ = testenv.RemoveContainers(a.container) // it may have been destroyed before
	return nil
}

// lose takes sandq's word that the session has gone.
func (a *agent) lose(how string) error {
	if a.destroyed {
		a.counts["loss reported"]++
		return a.close()
	}
	state, _ := testenv.Top(a.container).CombinedOutput()
	return fmt.Errorf("the session was lost, and nobody had harmed its container, whose processes are %q: %s", state, how)
}

func (a *agent) extend() error {
	var session fleet.Session
	status, err := a.call(http.MethodGet, a.path(""), "", &session)
	if err == nil && !a.destroyed && (session.Lease == nil || session.Lease.Expires.Before(a.expires)) {
		return fmt.Errorf("a lease until %v was acknowledged, and the session has %+v", a.expires, session.Lease)
	}
	body, expires := a.lifetime()
	if err == nil {
		status, err = a.call(http.MethodPost, a.path("/extend"), body, nil)
	}
	if status == http.StatusNotFound {
		return a.lose(err.Error())
	}
	if err == nil {
		a.expires = expires
	}
	return err
}

func (a *agent) write() error {
	name := strconv.Itoa(a.sequence)
	path := a.path("/files") + "&require_state=true&path=/tmp/kept/" + name
	status, err := a.call(http.MethodPut, path, name+"\n", nil)
	if status == http.StatusNotFound || status == http.StatusUnprocessableEntity {
		return a.lose(err.Error())
	}
	if err == nil {
		a.written[name] = true
	}
	return err
}

// runJob writes a file, and reads them all. It does not ask for the session's state: a leased session that is
// lost must say so by itself.
func (a *agent) runJob() error {
	name := strconv.Itoa(a.sequence)
	job, err := json.Marshal(jobs.Job{
		Sandbox: a.sandbox, Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "agent", User: "user", Session: a.session},
		Language: "sh", Code: fmt.Sprintf("mkdir -p /tmp/kept && cd /tmp/kept && echo %[1]s >%[1]s && cat *", name),
	})
	if err != nil {
		return err
	}
	var result jobs.Result
	drains, mayBeTold := a.drains.Load(), a.mayBeTold
	a.mayBeTold = true
	if _, err := a.call(http.MethodPost, "/v1/jobs?wait=true", string(job), &result); err != nil {
		return err
	}
	switch {
	case result.ErrorField == "require_state":
		return a.lose(result.Error)
	case result.ErrorField == "session" && a.mayPause:
		a.paused = true
		return fmt.Errorf("%w: %s", errUnanswered, result.Error)
	case result.StateLost:
		return a.lose(fmt.Sprintf("state_lost, with %s: %s", result.Status, result.Error))
	case result.Status == jobs.Lost || result.Status == jobs.Error || result.Status == jobs.Expired ||
		result.Status == jobs.Cancelled:
		return fmt.Errorf("%w: %s: %s", errUnanswered, result.Status, result.Error)
	case result.Status != jobs.Succeeded && a.destroyed: // the engine's kill may have reached the program first
		return errUnanswered
	case result.Status != jobs.Succeeded:
		return fmt.Errorf("a fault became the verdict %s: %s %s", result.Status, result.Error, result.Stderr)
	case a.container == "" || a.container == result.Sandbox.Container:
	case !result.Sandbox.Restored && !mayBeTold:
		return fmt.Errorf("the job ran in container %.12s, in silence", result.Sandbox.Container)
	case !a.saved && !a.mayPause && a.drainsSeen%2 == 0 && a.drainsSeen == a.drains.Load():
		return fmt.Errorf("the session was restored in container %.12s, for no reason", result.Sandbox.Container)
	default:
		a.counts["restored"]++
		a.destroyed = false // whatever was destroyed, it was not this one
	}
	a.drainsSeen, a.saved, a.mayBeTold = drains, false, false
	a.container, a.written[name] = result.Sandbox.Container, true
	return a.compare(strings.Fields(result.Stdout))
}

func (a *agent) compare(files []string) error {
	present := map[string]bool{}
	for _, name := range files {
		if a.gone[name] {
			return fmt.Errorf("write %s has outlived the close of its session", name)
		}
		present[name] = true
	}
	for name := range a.written {
		if !present[name] {
			return fmt.Errorf("write %s was acknowledged, and has gone in silence", name)
		}
	}
	return nil
}
