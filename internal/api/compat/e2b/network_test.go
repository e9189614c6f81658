package e2b_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

// echoHeaders is in the background once it listens.
const echoHeaders = `python3 -c '
import http.server, os
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path}\n{self.headers}".encode())
server = http.server.HTTPServer(("127.0.0.1", 8000), Echo)
os.fork() or server.serve_forever()' >/dev/null 2>&1 & wait; echo listening; sleep 600`

// port starts a server in a new sandbox, and returns a caller of the name that get_host gives.
func (c caller) port(body string) (created object, _ caller) {
	created = c.object(http.StatusCreated, "POST /sandboxes", body)
	_, events := c.inside(created).start(echoHeaders, "")
	assert.Contains(c.t, events.next(), "data")
	c.header = http.Header{}
	return created, c.with("Host", fmt.Sprintf("8000-%s.%s", created["sandboxID"], created["domain"]))
}

func testPorts(t *testing.T, c caller) {
	public, port := c.port(`{"templateID": "default"}`)
	seen := port.as(alice).with("X-Access-Token", public["envdAccessToken"].(string)).expect(http.StatusOK, "GET /sandboxes", "")
	assert.Contains(t, seen, "/sandboxes\n")
	assert.Contains(t, seen, "Host: "+port.header.Get("Host"))
	assert.NotRegexp(t, `(?i)api-key|access-token`, seen)
	port.with("Host", fmt.Sprintf("8001-%s.localhost", public["sandboxID"])).expect(http.StatusBadGateway, "GET /", "")
	c.expect(http.StatusNoContent, fmt.Sprint("DELETE /sandboxes/", public["sandboxID"]), "")
	port.expect(http.StatusBadGateway, "GET /", "")

	private, port := c.port(`{"templateID": "default", "network": {"allowPublicTraffic": false, "maskRequestHost": "app:${PORT}"}}`)
	const header = "E2b-Traffic-Access-Token"
	for _, wrong := range []any{"", public["trafficAccessToken"], private["envdAccessToken"]} {
		port.with(header, wrong.(string)).as(bob).expect(http.StatusForbidden, "GET /", "")
	}
	token := private["trafficAccessToken"].(string)
	seen = port.with(header, token).expect(http.StatusOK, "GET /", "")
	assert.Contains(t, seen, "Host: app:8000")
	assert.NotContains(t, seen, token)
	c.inside(private).with("X-Access-Token", token).expect(http.StatusUnauthorized, "GET /health", "")
	path := fmt.Sprint("/sandboxes/", private["sandboxID"])
	assert.Empty(t, c.object(http.StatusOK, "GET "+path, "")["metadata"])
	c.expect(http.StatusNoContent, "DELETE "+path, "")
}

func testNetworkRules(t *testing.T, c caller) {
	id, _ := c.create(`{"templateID": "online", "allow_internet_access": false}`)
	inForce := func() string {
		return c.with("Authorization", "Bearer "+alice).
			expect(http.StatusOK, "GET /v1/sessions/e2b/default/"+id+"/network?sandbox=online", "")
	}
	update := "PUT /sandboxes/" + id + "/network"
	assert.JSONEq(t, `{"policy": "none"}`, inForce())
	c.expect(http.StatusNoContent, update, `{"denyOut": ["0.0.0.0/0"], "allowOut": ["a.invalid"]}`)
	assert.Contains(t, c.expect(http.StatusBadRequest, update, `{"denyOut": ["0.0.0.0/0"], "allowOut": ["c.invalid"]}`), "allow_out[0]")
	c.as(bob).expect(http.StatusNotFound, update, `{}`)
	assert.JSONEq(t, `{"policy": "allowlist", "allowed_hosts": ["a.invalid"]}`, inForce())
	c.expect(http.StatusNoContent, update, `{}`)
	assert.JSONEq(t, `{"policy": "allowlist", "allowed_hosts": ["a.invalid", "b.invalid"]}`, inForce())
	c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")

	wider := `{"templateID": "default", "network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["a.invalid"]}}`
	assert.Contains(t, c.expect(http.StatusBadRequest, "POST /sandboxes", wider), "allow_out")
}
