//go:build browser

package dashboard_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/testenv"
)

const greeting = "Hello from the session. re: ping re: again"

// devServer starts one in a new session, and returns that session's path.
func (s *scene) devServer(t *testing.T, name string) string {
	path := "/v1/sessions/agent/user/" + name
	process, err := json.Marshal(map[string]any{"id": "dev", "command": []string{
		"python3", "-c", testenv.RepositoryFile(t, "internal/api/dashboard/testdata/dev_server.py"),
	}})
	require.NoError(t, err)
	for _, request := range [][3]string{{http.MethodPut, path, ""}, {http.MethodPost, path + "/processes", string(process)}} {
		status, answer := s.tenant.Call(request[0], request[1], request[2])
		require.Equal(t, http.StatusCreated, status, answer)
	}
	t.Cleanup(func() { s.tenant.Call(http.MethodDelete, path, "") })
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, s.tenant.Await(t, path+"/ports", http.StatusOK), `"port":3000`)
	})
	return path
}

// requestsTo is all that a session's dev server has been sent.
func (s *scene) requestsTo(t *testing.T, path string) string {
	return s.tenant.Await(t, path+"/processes/dev/output", http.StatusOK)
}

// newTab is in the same browser, with its cookies. Its console is not checked.
func (s *scene) newTab(t *testing.T, address string) *browser {
	ctx, closeTab := chromedp.NewContext(s.ctx)
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Do(ctx, chromedp.Navigate(address)))
	return &browser{ctx: ctx}
}

func (b *browser) awaitText(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, evaluate[string](c, b, "document.body.innerText"), text) })
}

func (s *scene) devServerIsOpened(t *testing.T) {
	path := s.devServer(t, "site")
	s.visit(t, "sessions")
	s.shows(t, "site")
	s.click(t, "td a")
	s.shows(t, "Listening ports\n3000")
	s.keep(t, "ports")
	link := evaluate[string](t, s.browser, `document.querySelector("dd a[target=_blank]").href`)
	parsed, err := url.Parse(link)
	require.NoError(t, err)
	token := parsed.Query().Get("sandq_port_token")

	tab := s.newTab(t, s.page) // so that the link is followed from the dashboard's origin
	evaluate[string](t, tab, fmt.Sprintf("location = %q", link))
	tab.awaitText(t, greeting)
	visible := evaluate[string](t, tab, `JSON.stringify([location, document.cookie, document.referrer, sessionStorage,
		performance.getEntries(), navigation.entries().map((entry) => entry.url), navigation.activation.from?.url])`)
	assert.Contains(t, visible, parsed.Host)
	tab.do(t, chromedp.Reload())
	tab.awaitText(t, greeting)
	visible += s.requestsTo(t, path)
	assert.Contains(t, visible, "/socket")
	assert.NotRegexp(t, token+"|"+operatorToken, visible)
}

// tryAll has a page try each way to another origin, and says which of them got a response that it could use.
const tryAll = `(async (other, api) => {
	const loads = (tag, src) => new Promise((done) => {
		document.body.append(Object.assign(document.createElement(tag), { src, onload: () => done(tag), onerror: () => done() }));
	});
	const won = await Promise.all([
		fetch(other + "/forged", { credentials: "include" }).then(() => "fetch", () => {}),
		fetch(other + "/forged", { credentials: "include", mode: "no-cors" }).then(() => {}, () => {}),
		fetch(api + "/openapi.json").then(() => "api", () => {}),
		loads("script", other + "/forged.js"),
		loads("iframe", other + "/forged").then(() => {}),
		navigator.serviceWorker.register("/worker.js").then(() => "service worker", () => {}),
		new Promise((done) => Object.assign(new WebSocket(other.replace("http", "ws") + "/forged"), {
			onopen: () => done("socket"), onerror: () => done(),
		})),
	]);
	for (const name of ["sandq-port-token", "__Host-sandq-port-token"]) {
		document.cookie = name + "=tossed; Secure; Path=/; Domain=" + location.hostname.replace(/^[^.]*\./, "");
	}
	document.body.append(" tried: [" + won.filter(Boolean) + "]");
})(%q, %q), ""`

func (s *scene) hostilePageIsConfined(t *testing.T) {
	hostile, victim := s.devServer(t, "hostile"), s.devServer(t, "victim")
	// Under a domain, unlike under localhost, the two ports are one site.
	for _, domain := range []string{".localhost", "." + portDomain} {
		open := func(path string) (*browser, string) {
			var link ports.Link
			require.NoError(t, json.Unmarshal([]byte(s.tenant.Await(t, path+"/ports/3000", http.StatusOK)), &link))
			under := strings.NewReplacer("."+portDomain, domain)
			tab := s.newTab(t, under.Replace(link.Link))
			tab.awaitText(t, greeting)
			return tab, under.Replace(link.URL)
		}
		victimsTab, other := open(victim)
		tab, _ := open(hostile)
		evaluate[string](t, tab, fmt.Sprintf(tryAll, other, s.operator.URL))
		tab.awaitText(t, "tried: []")
		evaluate[string](t, tab, fmt.Sprintf("location = %q", other+"/forged"))
		tab.awaitText(t, "another page cannot use or open this port")
		victimsTab.do(t, chromedp.Reload())
		victimsTab.awaitText(t, greeting)
	}
	assert.Empty(t, regexp.MustCompile(".{0,80}(forged|tossed)").FindAllString(s.requestsTo(t, victim), -1))
}
