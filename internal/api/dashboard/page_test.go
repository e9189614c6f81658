//go:build browser

package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

const (
	operatorToken = "an-operator-token-of-some-length"
	tenantToken   = "a-tenant-token-of-some-length"
	portDomain    = "ports.localhost"
	tenantName    = "<marquee>acme"
	markup        = `<img src=x onerror=alert(1)>"'&?#/..`
)

const sandboxes = `
sandboxes:
  default: {image: %[1]q, spares: 0}
  plots: {image: %[2]q, scope: session, spares: 0}
  tight: {image: %[1]q, scope: session, spares: 0, max_scopes: 1}
  app:
    image: %[1]q
    scope: session
    spares: 0
    services:
      - {name: talker, image: %[1]q, command: [sh, -c, "echo '<script>alert(2)</script>'; exec sleep 600"]}
`

// scene is a real server and worker, and a browser on their dashboard.
type scene struct {
	*browser
	instance         string
	redis            *testenv.Redis
	store            *store.Store
	operator, tenant testenv.Client
}

func TestTheDashboardInABrowser(t *testing.T) {
	s := &scene{instance: testenv.Instance(t), redis: testenv.StartRedis(t)}
	address := testenv.FreeAddr(t)
	s.operator, s.tenant = testenv.Client{URL: "http://" + address, Token: operatorToken}, testenv.Client{URL: "http://" + address, Token: tenantToken}
	settings := []string{"SANDQ_REDIS=" + s.redis.URL, "SANDQ_INSTANCE=" + s.instance, "SANDQ_TOKEN=" + operatorToken, "SANDQ_DRAIN_SECONDS=0", "SANDQ_ENGINE=docker"}
	testenv.Start(t, settings, testenv.Binary(t, "worker"), "--concurrency", "2",
		"--config", testenv.File(t, "sandq.yaml", fmt.Sprintf(sandboxes, testenv.Image(t, "python"), testenv.Image(t, "tools"))))
	testenv.Start(t, settings, testenv.Binary(t, "enqueue"), "serve", "--listen", address,
		"--port-domain", strings.Replace(address, "127.0.0.1", portDomain, 1),
		"--tokens-file", testenv.File(t, "tokens.yaml", fmt.Sprintf("tokens: [{token: %s, tenant: %q}]", tenantToken, tenantName)))
	var err error
	s.store, err = store.Open(t.Context(), store.Options{URL: s.redis.URL, Instance: s.instance})
	require.NoError(t, err)
	defer func() { _ = s.store.Close() }()
	s.operator.Await(t, "/readyz", http.StatusOK)
	s.browser = openBrowser(t, s.operator.URL)

	// In order: each starts from the page that the one before leaves.
	_ = t.Run("only an operator's token opens it", s.onlyAnOperatorGetsIn) &&
		t.Run("workers show their engine", s.workersShowTheirEngine) &&
		t.Run("a job's every string stays text", s.jobStringsStayText) &&
		t.Run("a job's cases and long output are shown", s.casesAndLongOutput) &&
		t.Run("a running job is followed and cancelled", s.jobIsCancelled) &&
		t.Run("a batch shows progress and is cancelled", s.batchIsCancelled) &&
		t.Run("the charts draw what ran", s.chartsDraw) &&
		t.Run("a service's log is shown and a container stopped", s.containersAreManaged) &&
		t.Run("a session is closed", s.sessionIsClosed) &&
		t.Run("a rollout is followed", s.rolloutIsFollowed) &&
		t.Run("sessions are found and closed by label", s.labelsSelect) &&
		t.Run("usage is shown by tenant", s.usageIsShown) &&
		t.Run("a dev server is opened from its link", s.devServerIsOpened) &&
		t.Run("a hostile page keeps to its port", s.hostilePageIsConfined) &&
		t.Run("an eviction is in plain sight", s.evictionIsShown) &&
		t.Run("a figure is drawn", s.figureIsDrawn) &&
		t.Run("an outage is reported until it ends", s.outageIsReported) &&
		t.Run("signing out leaves no data", s.signOut)
}

func (s *scene) onlyAnOperatorGetsIn(t *testing.T) {
	assert.NotContains(t, s.shows(t, "An operator's token"), "Queues")
	for token, refusal := range map[string]string{"a-wrong-token": "does not know", tenantToken: "not an operator's"} {
		s.signIn(t, token)
		s.shows(t, refusal)
		assert.Zero(t, evaluate[int](t, s.browser, "sessionStorage.length"))
	}
	s.keep(t, "sign-in")
	s.signIn(t, " "+operatorToken+" ")
	s.shows(t, "Queues", "Sign out")
	s.do(t, chromedp.Reload())
	s.shows(t, "Queues")
	assert.Equal(t, s.page, evaluate[string](t, s.browser, "location.href + document.cookie"))
}

func (s *scene) workersShowTheirEngine(t *testing.T) {
	s.click(t, `nav a[href="#workers"]`)
	s.shows(t, "ready", "0 of 2", "Docker "+testenv.Output(t, "docker", "info", "--format", "{{.ServerVersion}}\n{{.NCPU}} CPUs"))
	s.keep(t, "workers")
}

func (s *scene) jobStringsStayText(t *testing.T) {
	result := s.tenant.Run(t, jobs.Job{
		ID: markup, Stdin: "</pre><script>alert(3)</script>", Env: map[string]string{"API_KEY": "not-for-the-page"},
		Files: map[string]string{"<marquee>.txt": "<marquee>in a file"}, Collect: []string{"*.txt"},
		Code: `import sys; print(input() + "!"); sys.stderr.buffer.write(b"\x1b[31m\xe2\x80\xaeabc\xff"); sys.exit(3)`,
	})
	require.Equal(t, jobs.Failed, result.Status, result.Error)
	s.visit(t, "jobs")
	s.shows(t, markup, tenantName)
	s.keep(t, "jobs")
	s.click(t, "td a")
	text := s.shows(t, markup, "Exit code\n3", "</pre><script>alert(3)</script>!", `\u001b[31m\u202eabc`+"\uFFFD", "<marquee>.txt", "<marquee>in a file", "API_KEY")
	assert.NotContains(t, text, "not-for-the-page")
	s.keep(t, "job")

	s.visit(t, "jobs")
	s.do(t, chromedp.SendKeys("input[name=id]", markup+"\r"))
	s.shows(t, "No such job") // it is the tenant's
	s.visit(t, "job?"+url.Values{"id": {markup}, "tenant": {tenantName}}.Encode())
	s.shows(t, "Exit code\n3")
}

func (s *scene) casesAndLongOutput(t *testing.T) {
	batch := jobs.Job{Scope: jobs.ScopeBatch, Batch: "shared"}
	cases, long := batch, batch
	cases.ID, cases.Code, cases.Tests = "cases", "print(6 * 7)", []jobs.Test{{ExpectedStdout: "42"}, {ExpectedStdout: "41"}}
	long.ID, long.Code = "long", `print("fir" + "st", "x" * 900_000, "la" + "st")`
	s.operator.Run(t, cases)
	s.operator.Run(t, long)
	s.visit(t, "job?id=cases")
	s.shows(t, "not passed", "1\tpassed", "2\twrong answer", "42")
	s.visit(t, "job?id=long")
	s.shows(t, "first", "last", "characters are not shown")
}

func (s *scene) jobIsCancelled(t *testing.T) {
	_, answer := s.operator.Call(http.MethodPost, "/v1/jobs", `{"id": "sleeper", "code": "import time; time.sleep(200)"}`)
	require.Contains(t, answer, `"sleeper"`)
	s.visit(t, "job?id=sleeper")
	s.shows(t, "running")
	s.confirm(t, "main button")
	s.shows(t, "cancelled")
}

func (s *scene) batchIsCancelled(t *testing.T) {
	upload, err := s.store.CreateBatch(t.Context(), store.NewBatch{Tenant: tenantName, ID: markup})
	require.NoError(t, err)
	for i, code := range []string{"pass", "pass", "1/0", "import time; time.sleep(200)"} {
		require.NoError(t, upload.Add(t.Context(), jobs.Job{ID: fmt.Sprint(i), Tenant: tenantName, Code: code, Scope: jobs.ScopeBatch, Batch: markup}))
	}
	require.NoError(t, upload.Seal(t.Context()))
	s.visit(t, "batches")
	s.shows(t, markup, "3 of 4", "2 succeeded", "1 failed")
	s.keep(t, "batches")
	s.confirm(t, "main button")
	s.shows(t, "4 of 4", "1 cancelled")
}

func (s *scene) chartsDraw(t *testing.T) {
	s.visit(t, "overview?span=15m")
	s.shows(t, "in 8 jobs over 15 minutes")
	for _, mark := range []string{".bar.good", ".bar.warn", ".bar.plain", ".line.p50", ".line.p99"} {
		assert.Positive(t, evaluate[float64](t, s.browser, fmt.Sprintf("document.querySelector(%q).getBBox().width", mark)), mark)
	}
	assert.Empty(t, evaluate[[]string](t, s.browser,
		`performance.getEntriesByType("resource").map((entry) => entry.name).filter((name) => !name.startsWith(location.origin))`))
}

func (s *scene) startSession(t *testing.T) jobs.Result {
	result := s.tenant.Run(t, jobs.Job{Sandbox: "app", Code: "pass", Identity: jobs.Identity{Agent: "agent", User: "user", Session: markup}})
	require.Equal(t, jobs.Succeeded, result.Status, result.Error)
	return result
}

func (s *scene) awaitRemoval(t *testing.T, container string) {
	testenv.Eventually(t, func(collect *assert.CollectT) {
		assert.NotContains(collect, strings.Join(testenv.Containers(t, s.instance), " "), container)
	})
}

func (s *scene) containersAreManaged(t *testing.T) {
	container := s.startSession(t).Sandbox.Container
	s.visit(t, "containers")
	s.shows(t, container[:12], markup, "service", "MiB of 512 MiB", "%")
	s.keep(t, "containers")
	s.click(t, "td a.button")
	s.shows(t, "<script>alert(2)</script>")

	s.visit(t, "containers")
	stop := fmt.Sprintf(`button[data-target*=%q]`, container)
	s.click(t, stop)
	s.click(t, "#confirm [autofocus]")
	require.True(t, s.startSession(t).Sandbox.Reused, "going back must stop nothing")
	s.confirm(t, stop)
	s.awaitRemoval(t, container)
}

func (s *scene) sessionIsClosed(t *testing.T) {
	container := s.startSession(t).Sandbox.Container
	s.visit(t, "sessions")
	s.shows(t, markup, tenantName)
	s.keep(t, "sessions")
	s.confirm(t, "main button")
	s.shows(t, "No worker holds a session")
	s.awaitRemoval(t, container)
}

func (s *scene) rolloutIsFollowed(t *testing.T) {
	const path = "/v1/sessions/agent/user/rollout"
	job := func(id, code string) string {
		return fmt.Sprintf(`{"id": %q, "code": %q, "scope": "session", "identity": {"agent": "agent", "user": "user", "session": "rollout"}}`, id, code)
	}
	for _, request := range [][3]string{
		{http.MethodPut, path, `{"lifetime_seconds": 9000, "labels": {"task": "<marquee>"}}`},
		{http.MethodPost, path + "/processes", `{"id": "server", "command": ["sleep", "600"]}`},
		{http.MethodPost, "/v1/jobs?wait=true", job("first-step", "1 / 0")},
		{http.MethodPost, "/v1/jobs", job("second-step", "import time; time.sleep(200)")},
	} {
		status, answer := s.tenant.Call(request[0], request[1], request[2])
		require.Less(t, status, 300, answer)
	}
	s.visit(t, "sessions")
	s.shows(t, "rollout", "ends in 2 h")
	s.click(t, "td a")
	s.shows(t, "Session rollout", testenv.Image(t, "python"), "ends in 2 h", "task=<marquee>", "MiB of 512 MiB",
		"server\tsleep 600\trunning", "second-step\trunning", "first-step\tfailed")
	s.keep(t, "session")
	s.tenant.Call(http.MethodPost, "/v1/jobs/second-step/cancel", "")
	s.confirm(t, "main button")
	s.shows(t, "It was closed", "second-step\tcancelled")
	s.click(t, "td a")
	s.shows(t, "Job second-step", "Session\nrollout")
}

func (s *scene) labelsSelect(t *testing.T) {
	for name, run := range map[string]string{"first": "<marquee>", "second": "<marquee>", "spared": "other"} {
		status, answer := s.tenant.Call(http.MethodPut, "/v1/sessions/agent/user/"+name, fmt.Sprintf(`{"labels": {"run": %q, "e2b.public": "true"}}`, run))
		require.Equal(t, http.StatusCreated, status, answer)
	}
	s.visit(t, "sessions")
	assert.NotContains(t, s.shows(t, "run=<marquee>", "run=other"), "e2b.public")
	s.do(t, chromedp.SendKeys("input[name=label]", "run=<marquee>\r"))
	assert.NotContains(t, s.shows(t, "Close 2", "first", "second"), "spared")
	s.keep(t, "labels")
	s.confirm(t, ".heading button")
	s.shows(t, "No session matches")
	s.visit(t, "sessions?label=run")
	s.shows(t, "Close 1", "spared")
	s.confirm(t, ".heading button")
	s.shows(t, "No worker holds a session")
}

func (s *scene) usageIsShown(t *testing.T) {
	s.click(t, `nav a[href="#usage"]`)
	assert.Regexp(t, tenantName+`\t[1-9]`, s.shows(t, "CPU seconds", "Snapshots and tags", tenantName))
	s.keep(t, "usage")
}

func (s *scene) evictionIsShown(t *testing.T) {
	for _, name := range []string{"victim", "newcomer", "victim"} {
		s.operator.Run(t, jobs.Job{Sandbox: "tight", Code: "pass", Identity: jobs.Identity{Agent: "agent", User: "user", Session: name}})
	}
	s.visit(t, "overview")
	s.shows(t, "Sessions that lost their files", "victim", "newcomer", "evicted", "jobs found state gone")
	assert.Contains(t, evaluate[string](t, s.browser, `document.querySelector(".tile:last-child .bad").parentNode.innerText`), "Sessions lost")
	s.keep(t, "losses")
	victim := jobs.Job{Sandbox: "tight", Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "agent", User: "user", Session: "victim"}}
	s.visit(t, "session?key="+victim.ScopeKey())
	s.shows(t, "Session victim", "evicted", "state lost", "none: can be evicted")
}

func (s *scene) figureIsDrawn(t *testing.T) {
	result := s.operator.Run(t, jobs.Job{
		ID: "plot", Sandbox: "plots", Stateful: true, Identity: jobs.Identity{Agent: "agent", User: "user", Session: "session"},
		Code: "import matplotlib.pyplot as plt; plt.plot([1, 2]); 6 * 7",
	})
	require.Len(t, result.Figures, 1, result.Stderr)
	s.visit(t, "job?id=plot")
	s.shows(t, "Value\n42", "Figures")
	testenv.Eventually(t, func(collect *assert.CollectT) {
		assert.Positive(collect, evaluate[int](collect, s.browser, `document.querySelector("main img").naturalWidth`))
	})
}

func (s *scene) outageIsReported(t *testing.T) {
	s.visit(t, "workers")
	s.shows(t, "Busy slots")
	s.redis.Kill()
	s.shows(t, "Not up to date")
	s.redis.Start()
	s.do(t, chromedp.WaitNotVisible("#problem"))
}

func (s *scene) signOut(t *testing.T) {
	s.shows(t, "Busy slots")
	s.click(t, "#sign-out")
	assert.NotContains(t, s.shows(t, "An operator's token"), "Busy slots")
	assert.Zero(t, evaluate[int](t, s.browser, "sessionStorage.length"))
}
