package e2b_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/pool"
)

// These tests write and read the bytes that E2B's SDKs do, with no Connect client.

const (
	alice, bob = "a11ce", "b0b"
	// narrow is alice's too, for the default sandbox only.
	narrow = "0a11ce"
)

type object = map[string]any

func definitions(t *testing.T) string {
	return testenv.File(t, "sandq.yaml", fmt.Sprintf(`sandboxes:
  default: {image: %[1]q, spares: 0}
  online: {image: %[1]q, spares: 0, network_policy: allowlist, allowed_hosts: [a.invalid, b.invalid]}
  base: {image: %[1]q, spares: 0, profile: machine, allowed_images: [%[2]q, %[3]q]}
  user: {image: %[1]q, spares: 0, profile: machine, user: nobody}
  small: {image: %[2]q, spares: 0, profile: machine, budget: {memory_bytes: 64MiB, disk_bytes: 4MiB}}`,
		testenv.Image(t, "python"), testenv.Image(t, "plain"), withOwnPath(t)))
}

// withOwnPath is an image with a program that only its PATH finds, and one that hides the system's.
func withOwnPath(t *testing.T) string {
	return testenv.BuildImage(t, "FROM "+testenv.Image(t, "python")+`
RUN mkdir /opt/own && cd /opt/own && echo 'echo own tool' > mytool && chmod +x mytool && cp mytool python3
ENV PATH=/opt/own:/usr/bin:/bin`)
}

// queued serves through Redis and a worker, and returns alice's client.
func queued(t *testing.T) caller {
	instance, redis := testenv.Instance(t), testenv.StartRedis(t)
	queue, err := service.OpenQueue(t.Context(), store.Options{URL: redis.URL, Instance: instance})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, queue.Close()) })
	testenv.Start(t, nil, testenv.Binary(t, "worker"),
		"--redis", redis.URL, "--instance", instance, "--config", definitions(t), "--concurrency", "4", "--drain-seconds", "0", "--session-grace-seconds", "0")
	testenv.Eventually(t, func(collect *assert.CollectT) {
		served, _ := queue.Capacities(t.Context())
		assert.Len(collect, served, 5)
	})
	return serve(t, queue, true)
}

func embedded(t *testing.T) service.Service {
	defined, err := config.Load(definitions(t), "")
	require.NoError(t, err)
	settings := pool.Config{Concurrency: 2}
	settings.Host.Instance = testenv.Instance(t)
	local, err := service.OpenEmbedded(t.Context(), defined, settings)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, local.Close()) })
	for _, name := range []string{"default", "base"} { // as serve does
		_, err := local.Policy(t.Context(), name)
		require.NoError(t, err)
	}
	return local
}

func serve(t *testing.T, backend service.Service, withTokens bool) caller {
	settings := httpapi.Config{Service: backend, Patience: testenv.Patience}
	if withTokens {
		require.NoError(t, settings.Tokens.Add(alice, tokens.Grant{Tenant: "alice"}))
		require.NoError(t, settings.Tokens.Add(narrow, tokens.Grant{Tenant: "alice", Sandboxes: []string{"default"}}))
		require.NoError(t, settings.Tokens.Add(bob, tokens.Grant{Tenant: "bob"}))
	}
	return serveWith(t, settings)
}

func serveWith(t *testing.T, settings httpapi.Config) caller {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, httpapi.New(settings).Serve(ctx, listener)) })
	t.Cleanup(func() { stop(); serving.Wait() })
	return caller{t: t, url: "http://" + listener.Addr().String(), header: http.Header{}}.as(alice)
}

// caller sends requests with a set of headers.
type caller struct {
	t      *testing.T
	url    string
	header http.Header
}

func (c caller) in(t *testing.T) caller {
	c.t = t
	return c
}

func (c caller) with(name, value string) caller {
	c.header = c.header.Clone()
	c.header.Set(name, value)
	return c
}

func (c caller) as(token string) caller { return c.with("X-API-KEY", "e2b_"+token) }

func (c caller) asUser(name string) caller {
	return c.with("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(name+":")))
}

func (c caller) open(request, body string) *http.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	prepared, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
	require.NoError(c.t, err)
	prepared.Header, prepared.Close = c.header.Clone(), true
	prepared.Header.Set("Content-Type", cmp.Or(c.header.Get("Content-Type"), "application/json"))
	prepared.Host = cmp.Or(c.header.Get("Host"), prepared.Host)
	response, err := (&http.Client{Timeout: testenv.Patience}).Do(prepared)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// expect returns the body of an answer that must have the status.
func (c caller) expect(status int, request, body string) string {
	c.t.Helper()
	response := c.open(request, body) //nolint:bodyclose // at the test's end
	answer, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	require.Equal(c.t, status, response.StatusCode, "%s: %s", request, answer)
	return string(answer)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func (c caller) object(status int, request, body string) object {
	c.t.Helper()
	return decode[object](c.t, c.expect(status, request, body))
}

// listed returns one field of each item.
func (c caller) listed(request, field string) (values []any) {
	c.t.Helper()
	for _, item := range decode[[]object](c.t, c.expect(http.StatusOK, request, "")) {
		values = append(values, item[field])
	}
	return values
}

// inside has the headers that an SDK sends to a sandbox, which leave out the API key.
func (c caller) inside(created object) caller {
	c.header = http.Header{}
	return c.with("E2b-Sandbox-Id", created["sandboxID"].(string)).with("E2b-Sandbox-Port", "49983").
		with("X-Access-Token", created["envdAccessToken"].(string))
}

func (c caller) create(body string) (id string, inside caller) {
	c.t.Helper()
	created := c.object(http.StatusCreated, "POST /sandboxes", body)
	return created["sandboxID"].(string), c.inside(created)
}

// stream is the answer to a streaming call.
type stream struct {
	t    *testing.T
	body io.ReadCloser
}

func (c caller) stream(method, message string) stream {
	c.t.Helper()
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	response := c.with("Content-Type", "application/connect+json").open("POST "+method, string(frame)) //nolint:bodyclose // at the test's end
	require.Equal(c.t, http.StatusOK, response.StatusCode)
	return stream{c.t, response.Body}
}

func (s stream) nextFrame() (flags byte, _ string) {
	s.t.Helper()
	var head [5]byte
	_, err := io.ReadFull(s.body, head[:])
	require.NoError(s.t, err)
	message := make([]byte, binary.BigEndian.Uint32(head[1:]))
	_, err = io.ReadFull(s.body, message)
	require.NoError(s.t, err)
	return head[0], string(message)
}

func (s stream) nextMessage() string {
	s.t.Helper()
	flags, message := s.nextFrame()
	require.Zero(s.t, flags, message)
	return message
}

// next returns a frame's event or, from the last frame, {"last": its error's code}.
func (s stream) next() object {
	s.t.Helper()
	flags, message := s.nextFrame()
	frame := decode[struct {
		Event object
		Error struct{ Code string }
	}](s.t, message)
	if flags == 2 {
		return object{"last": frame.Error.Code}
	}
	require.Zero(s.t, flags)
	return frame.Event
}

// ran is the rest of a process's stream.
type ran struct {
	output map[string]string
	end    any
	code   any
}

func (s stream) rest() ran {
	s.t.Helper()
	all, streams := ran{output: map[string]string{}}, map[string]*bytes.Buffer{"stdout": {}, "stderr": {}, "pty": {}}
	for all.code == nil {
		event := s.next()
		data, _ := event["data"].(object)
		for name, encoded := range data {
			decoded, err := base64.StdEncoding.DecodeString(encoded.(string))
			require.NoError(s.t, err)
			streams[name].Write(decoded)
		}
		if event["end"] != nil {
			all.end = event["end"]
		}
		all.code = event["last"]
	}
	for name, text := range streams {
		if text.Len() > 0 {
			all.output[name] = text.String()
		}
	}
	return all
}

// start returns a selector for the process, as JSON. more has further members of the request.
func (c caller) start(script, more string) (selector string, events stream) {
	c.t.Helper()
	events = c.stream("/process.Process/Start", fmt.Sprintf(`{"process": {"cmd": "/bin/bash", "args": ["-c", %q]} %s}`, script, more))
	first := events.next()
	require.Contains(c.t, first, "start")
	return fmt.Sprintf(`"process": {"pid": %v}`, first["start"].(object)["pid"]), events
}

func (c caller) run(script string) string {
	c.t.Helper()
	_, events := c.start(script, `, "stdin": false`)
	return events.rest().output["stdout"]
}

// execute returns a cell's lines by type, with the text of each stream joined.
func (c caller) execute(body string) map[string]object {
	c.t.Helper()
	lines := map[string]object{}
	for text := range strings.Lines(c.with("E2b-Sandbox-Port", "49999").expect(http.StatusOK, "POST /execute", body)) {
		one := decode[object](c.t, text)
		kind := one["type"].(string)
		if earlier := lines[kind]; earlier != nil && (kind == "stdout" || kind == "stderr") {
			one["text"] = earlier["text"].(string) + one["text"].(string)
		}
		lines[kind] = one
	}
	return lines
}
